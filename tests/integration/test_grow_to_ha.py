"""The manual's way from one control-plane node to three behind a virtual address."""

import manual
import pytest
from lab.base import KUBEADM_CONFIG
from lab.full import keepalived
from lab.full.renumbering import etcd_members, keep_only_cp1_and_w1
from lab.system import LabError, run
from support import shared

VIP = "10.77.0.100"
# What the lab's etcd and its lack of crictl ask of any join.
FOR_THE_LAB = "--patches /etc/lab/patches --ignore-preflight-errors FileExisting-crictl"


@pytest.mark.long
@pytest.mark.lab_shape("single")
def test_the_manual_gives_a_cluster_that_outlasts_its_first_node(full_lab):
    lab = full_lab(cp=1, workers=1, spare=2)
    keep_only_cp1_and_w1(lab, lab.address("cp1"))
    lab.replace_in_configmap(*KUBEADM_CONFIG, f"controlPlaneEndpoint: {lab.api_server('cp1')}\n", "")
    lab.reload_clients(lab.nodes)
    lab.wait_until_healthy()
    preflight, migrate, invite, verify = (one.replace("192.0.2.100", VIP) for one in manual.commands("grow-to-ha.md"))

    def join(node):
        command = lab.run("cp1", "sh", "-ec", invite).strip()
        run("cp", "-aT", lab.path("cp1", "/etc/lab/patches"), lab.path(node, "/etc/lab/patches"))
        lab.run(node, "sh", "-ec", f"timeout 300 {command} {FOR_THE_LAB}")

    for node in lab.spares:
        lab.path(node, "/etc/lab").mkdir(exist_ok=True)
    with pytest.raises(LabError, match="stable controlPlaneEndpoint"):
        join(lab.spares[0])

    server = lab.pids("cp1", "kube-apiserver")
    keepalived.announce(lab, VIP)
    lab.wait_for("the virtual address", lambda: keepalived.holders(lab, VIP))
    for command in (preflight, migrate):
        done = manual.play(lab, command)
        assert done.rc == 0, done.output
    assert f"controlPlaneEndpoint: {VIP}:6443" in shared(lab, KUBEADM_CONFIG)
    assert lab.pids("cp1", "kube-apiserver") == server

    for node in lab.spares:
        join(node)
    lab.control_plane += lab.spares
    keepalived.announce(lab, VIP, lab.spares)
    lab.wait_until_healthy()
    done = manual.play(lab, verify)
    assert (done.rc, done.findings()) == (0, []), done.output
    assert len(etcd_members(lab)) == 3

    lab.power_off("cp1")
    ask = ["kubectl", "--kubeconfig=/etc/kubernetes/kubelet.conf", "--request-timeout=5s", "get", "node", "w1"]
    assert "w1" in lab.wait_for("the worker to reach another API server", lambda: lab.run("w1", *ask), 120, 1)
