"""The main job on the full cluster, over SSH, judged by whether new Services work."""

import pytest
from lab import faults
from lab.base import KUBE_PROXY
from support import contents, kubespray, shared


def culprits(run):
    return {(finding["rule"], finding["subject"]) for finding in run.findings(severity="error")}


def mend(lab, **options):
    run = lab.playbook("repair", kubespray(lab), **options)
    assert run.rc == 0, run.output
    lab.check_service()
    return run


def test_an_untouched_cluster_gives_no_finding_and_no_change(full):
    hosts = ",".join(map(full.address, full.nodes)) + ","
    run = full.playbook("repair", full.inventory()["all"]["vars"], inventory=hosts)
    assert (run.rc, run.changed, run.findings()) == (0, 0, []), run.output
    assert "Follow up" not in run.output, "a healthy node is visited once"
    assert not full.changes()


def test_kube_proxy_on_loopback_and_then_on_the_first_node(full, install):
    path = install("tarball")
    healthy = contents(full)
    faults.kube_proxy_on_loopback(full)
    assert set(full.workers) <= set(full.nodes_without_new_service())
    run = full.playbook("verify", kubespray(full), collections_path=path)
    assert (run.rc, culprits(run)) == (2, {("kube-proxy-server", "ConfigMap/kube-system/kube-proxy")}), run.output
    assert run.findings("kube-proxy-server")[0]["hosts"] == full.workers
    mend(full, inventory=full.inventory(user=full.sudo_user), collections_path=path)
    assert contents(full) == healthy

    faults.kube_proxy_on_first_node(full)
    run = full.playbook("verify", kubespray(full), collections_path=path)
    assert (run.rc, culprits(run)) == (2, {("kube-proxy-server", "ConfigMap/kube-system/kube-proxy")}), run.output
    mend(full, collections_path=path)
    assert contents(full) == healthy
    assert full.playbook("repair", kubespray(full), collections_path=path).changed == 0


@pytest.mark.long
def test_an_endpoint_without_its_port(full, install):
    path = install("git")
    healthy = contents(full)
    faults.endpoint_without_port(full)
    assert set(full.workers) <= set(full.nodes_without_new_service())
    guess = full.playbook("verify", collections_path=path)
    assert guess.findings()[0]["rule"] == "endpoint-unclear", guess.output
    assert full.endpoint in guess.findings()[0]["expected"]
    run = full.playbook("verify", kubespray(full), collections_path=path)
    assert run.rc == 2
    assert ("control-plane-endpoint", "ConfigMap/kube-system/kubeadm-config") in culprits(run), run.output
    mend(full, collections_path=path)
    assert contents(full) == healthy


def test_a_kube_proxy_that_cannot_come_back_stops_at_the_canary(full):
    wrong = faults.kube_proxy_on_first_node(full)
    full.replace_in_configmap("kube-system", "kube-proxy", "config.conf", "kind: KubeProxyConfiguration", "kind: Typo")
    others = {node: full.pids(node, "kube-proxy") for node in full.nodes if node != "w1"}
    run = full.playbook("repair", {"apiwire_step_timeout": 4})
    assert run.rc == 2
    assert "Restart kube-proxy" in run.report["error"], run.output
    assert wrong in shared(full, KUBE_PROXY)
    assert {node: full.pids(node, "kube-proxy") for node in others} == others


@pytest.mark.long
def test_the_oldest_supported_release(full_lab):
    """On 1.29 a control-plane kubelet dials the endpoint too, and a kube-proxy that is cut off still serves metrics."""
    lab = full_lab(cp=1, workers=1, spare=0, version="1.29")
    healthy = contents(lab)
    run = lab.playbook("verify")
    assert (run.rc, run.findings()) == (0, []), run.output
    faults.endpoint_without_port(lab)
    assert lab.nodes_without_new_service() == lab.nodes
    mend(lab)
    assert contents(lab) == healthy
