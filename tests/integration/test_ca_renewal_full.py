"""The renewal of CAs on the full cluster."""

import os
import signal
from datetime import datetime, timezone

import pki
import pytest
import renewal
from direct import job, job_until
from lab.full.spray import KubesprayLab
from lab.system import LabError
from lab.traffic import traffic
from pki import AUTHORITIES, KUBELET
from renewal import as_documented, rules
from support import contents

EXPIRING = {"apiwire_also_repair": "ca-expiring"}


@pytest.mark.long
def test_cas_with_days_left_are_renewed_with_no_failed_request(full):
    olds = renewal.leave_days(full)
    files, before = contents(full), renewal.processes(full)
    preview = as_documented(full, "--diff")
    assert (preview.rc, contents(full)) == (0, files), preview.output

    with traffic(full) as requests:
        run = as_documented(full, "ca-expiring")
    assert (run.rc, run.findings()) == (0, []), run.output
    assert requests["failures"] == [] and sum(requests["staying"].values()) > 100
    renewal.check_renewed(full, olds)
    assert before & renewal.processes(full) == set()
    again = job(full, "repair", EXPIRING)
    assert (again.rc, again.changed) == (0, 0), again.output


@pytest.mark.long
@pytest.mark.lab_shape("kubespray")
@pytest.mark.skipif(not os.environ.get("APIWIRE_LAB_KUBESPRAY"), reason="set APIWIRE_LAB_KUBESPRAY to a checkout")
def test_kubesprays_cas_are_renewed(full_lab):
    lab = full_lab(cp=2, workers=1, spare=0, kind=KubesprayLab)
    names = ("ca", "front-proxy-ca", pki.KUBESPRAY_ETCD)
    olds = renewal.leave_days(lab, names)
    etcd = lab.pids("cp1", "etcd")

    run = as_documented(lab, "ca-expiring")
    assert (run.rc, rules(run)) == (0, {"workload-ca-stale"}), run.output
    assert "coredns" in run.output
    renewal.check_renewed(lab, olds, names)
    assert lab.pids("cp1", "etcd") not in (etcd, [])
    lab.check_service()
    again = as_documented(lab, "ca-expiring")
    assert (again.rc, again.changed) == (0, 0), again.output


def one_wave(lab):
    """A run that is killed after its first wave of steps. Returns it if it had none left."""
    titles = []

    def after_the_wave(title):
        titles.append(title)
        return titles[-3:-2] == ["Take the lock"]

    return job_until(after_the_wave, lab, "repair", EXPIRING)


@pytest.mark.long
def test_a_renewal_that_is_killed_after_each_wave_goes_on_and_one_rollback_undoes_it(full):
    olds = renewal.leave_days(full)
    files, before, kills = contents(full), renewal.processes(full), 0
    while not (run := one_wave(full)):
        kills += 1
        assert kills < 20
    assert run.rc == 0, run.output
    renewal.check_renewed(full, olds)
    assert before & renewal.processes(full) == set()

    undone = as_documented(full, "rollback")
    assert contents(full) == files, undone.output
    full.wait_for("pods to be given the old CA", lambda: renewal.given_to_pods(full) == {olds[0]})
    full.check_service()
    # Each node's files and processes, cluster-info, and each node's kube-proxy.
    assert (kills, run.findings()) == (2 * len(full.nodes) + 1, [])
    assert (undone.rc, rules(undone)) == (0, {"ca-expiring"}), undone.output


@pytest.mark.long
def test_a_cluster_whose_cas_expired_comes_back_from_a_cold_boot(full):
    """The controller manager lets no kubelet's certificate outlast the CA, so those have expired too."""
    pairs = [pki.redated(full, name, (-3651, -1)) for name in AUTHORITIES]
    (old, expired), began = pairs[0], datetime.now(timezone.utc)
    renewal.send(full, ["kube-controller-manager"], signal.SIGSTOP)
    for namespace in ("default", "kube-system"):
        full.replace_in_configmap(namespace, "kube-root-ca.crt", "ca.crt", pki.pem(old), pki.pem(expired))
    pki.replace_in_cluster_info(full, old, pki.pem(expired))
    full.machines.halt_all()
    for node in full.nodes:
        pki.expire(full, node, KUBELET)
    for old, expired in pairs:
        pki.replace_in_files(pki.holders(full, old), old, pki.pem(expired))
    full.cold_boot(wait=False)
    with pytest.raises(LabError, match="refused"):
        full.kubectl("get", "nodes")

    run = as_documented(full, "ca-expired")
    assert (run.rc, run.findings()) == (0, []), run.output
    renewal.check_renewed(full, [expired for _, expired in pairs])
    assert all(pki.ends(pki.read(pki.locate(full, node, KUBELET))) > began for node in full.nodes)
    full.run("cp3", "kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "get", "nodes")
    full.check_service()
