"""Recovery from expired certificates, on the full cluster."""

import json
from datetime import datetime, timezone

import pki
import pytest
from lab.system import LabError
from pki import KUBELET

SCHEDULER = "/etc/kubernetes/scheduler.conf"


def lease_renewed_since(lab, namespace, name, moment):
    lease = json.loads(lab.kubectl("get", "lease", "-n", namespace, name, "-o", "json"))
    return datetime.fromisoformat(lease["spec"]["renewTime"].replace("Z", "+00:00")) > moment


def untouched(lab):
    kubelets = [lab.pids(node, "kubelet") for node in ("cp1", "cp3", "w2")]
    return kubelets, [lab.pids(node, "kube-apiserver") for node in lab.control_plane]


def private_part(path):
    return path.read_text().partition("-----END CERTIFICATE-----")[2]


@pytest.mark.long
def test_expired_clients_come_back_while_the_rest_of_the_cluster_is_left_running(full):
    """On w1 the kubelet has exited. On cp2 so has the only program that could start the scheduler again."""
    config = full.path("w1", "/etc/kubernetes/kubelet.conf").read_bytes()
    pki.expire(full, "w1", KUBELET)
    key = private_part(pki.locate(full, "w1", KUBELET))
    for path in (KUBELET, SCHEDULER):
        pki.expire(full, "cp2", path)
    for node in ("w1", "cp2"):
        full.run(node, "systemctl", "restart", "kubelet")
    gave_up = "bootstrap-kubelet.conf: no such file"
    full.wait_for("the kubelet to give up", lambda: gave_up in full.journal("w1", "kubelet"))
    others, scheduler = untouched(full), full.pids("cp2", "kube-scheduler")

    began = datetime.now(timezone.utc)
    run = full.playbook("repair")
    assert run.rc == 0, run.output
    changes = [(change["host"], change["subject"]) for change in run.report["changes"]]
    assert changes == [("w1", KUBELET), ("cp2", KUBELET), ("cp2", SCHEDULER)]
    assert full.pids("cp2", "kube-scheduler") not in ([], scheduler)
    full.wait_for("w1's lease", lambda: lease_renewed_since(full, "kube-node-lease", "w1", began))
    assert full.path("w1", KUBELET).is_symlink()
    assert private_part(pki.locate(full, "w1", KUBELET)) == key
    assert full.path("w1", "/etc/kubernetes/kubelet.conf").read_bytes() == config
    assert untouched(full) == others


def test_a_cluster_whose_certificates_all_expired_comes_back_from_a_cold_boot(full):
    expired = [(node, path) for node in full.nodes for path in pki.leaves(full, node)]
    for node, path in expired:
        pki.expire(full, node, path)
    full.cold_boot(wait=False)
    with pytest.raises(LabError, match="refused"):
        full.kubectl("get", "nodes")

    began = datetime.now(timezone.utc)
    run = full.playbook("repair")
    assert run.rc == 0, run.output
    assert [one for one in expired if pki.ends(pki.read(pki.locate(full, *one))) < began] == []
    full.run("cp3", "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "get", "nodes")
    for node in full.nodes:
        full.wait_for("a lease", lambda node=node: lease_renewed_since(full, "kube-node-lease", node, began))
    full.check_service()
