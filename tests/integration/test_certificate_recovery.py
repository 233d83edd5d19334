"""Recovery from expired certificates, on the full cluster."""

import json
from datetime import datetime, timezone

import pki
import pytest
from lab.system import LabError
from pki import KUBELET


def lease_renewed_since(lab, namespace, name, moment):
    lease = json.loads(lab.kubectl("get", "lease", "-n", namespace, name, "-o", "json"))
    return datetime.fromisoformat(lease["spec"]["renewTime"].replace("Z", "+00:00")) > moment


def private_part(path):
    return path.read_text().partition("-----END CERTIFICATE-----")[2]


def test_a_worker_whose_kubelet_certificate_expired_comes_back(full):
    config = full.path("w1", "/etc/kubernetes/kubelet.conf").read_bytes()
    pki.expire(full, "w1", KUBELET)
    key = private_part(pki.locate(full, "w1", KUBELET))
    full.run("w1", "systemctl", "restart", "kubelet")
    log = full.path("w1", "/var/log/kubelet.log")
    full.wait_for("the kubelet to give up", lambda: "bootstrap-kubelet.conf: no such file" in log.read_text())
    others = [full.pids(node, "kubelet") for node in full.nodes if node != "w1"]

    began = datetime.now(timezone.utc)
    run = full.playbook("repair")
    assert run.rc == 0, run.output
    assert [(change["host"], change["subject"]) for change in run.report["changes"]] == [("w1", KUBELET)]
    full.wait_for("w1's lease", lambda: lease_renewed_since(full, "kube-node-lease", "w1", began))
    assert full.path("w1", KUBELET).is_symlink()
    assert private_part(pki.locate(full, "w1", KUBELET)) == key
    assert full.path("w1", "/etc/kubernetes/kubelet.conf").read_bytes() == config
    assert [full.pids(node, "kubelet") for node in full.nodes if node != "w1"] == others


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
    assert [one for one in expired if pki.read(pki.locate(full, *one)).not_valid_after_utc < began] == []
    full.run("cp3", "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "get", "nodes")
    for node in full.nodes:
        full.wait_for("a lease", lambda node=node: lease_renewed_since(full, "kube-node-lease", node, began))
    full.check_service()
