"""The steps that nodes get for a repair and for its rollback."""

import pytest
from snapshots.shapes import CLOSED, CP1, CP2, ENDPOINT, LB_IP, LB_NAME, NOWHERE, OTHER_PORT, kubeadm, kubespray
from snapshots.texts import HOSTS, KUBELET_CONF, NGINX, nginx
from unit.repair.nodes import Nodes

GATES = [f"GATE {host} reaches client_reaches" for host in ("cp1", "cp2", "w1", "w2")]
KUBELET_GATE = "GATE w1 reaches client_reaches kubelet_can_restart"
PODS = [f"PODS {host} is_running restart_own_pod proxy_synced" for host in ("w1", "cp1", "cp2", "w2")]


def two_ports():
    return kubeadm().serve(OTHER_PORT, CP1, CP2)


# The cluster, the steps of its repair, and those of the rollback.
REPAIRS = {
    "kube-proxy": (
        lambda: two_ports().point_configmap("kube-proxy", OTHER_PORT),
        [*GATES, "SHARED cp1 write:kube-proxy", *PODS],
        [*GATES, "SHARED cp1 undo:kube-proxy", *PODS],
    ),
    "a kube-proxy that has not loaded its ConfigMap": (
        lambda: two_ports().running("w1", "kube-proxy", server=f"https://{OTHER_PORT}"),
        [GATES[2], PODS[0]],
        [],
    ),
    "a kubelet": (
        lambda: two_ports().point("w1", "kubelet", OTHER_PORT),
        [KUBELET_GATE, "NODES w1 write:kubelet.conf restart_service connected"],
        [KUBELET_GATE, "NODES w1 undo:kubelet.conf restart_service connected"],
    ),
    "a scheduler": (
        lambda: two_ports().point("cp2", "scheduler", OTHER_PORT),
        [GATES[1], "NODES cp2 is_running write:scheduler.conf restart_static_pod connected"],
        [GATES[1], "NODES cp2 is_running undo:scheduler.conf restart_static_pod connected"],
    ),
    "a local proxy": (
        lambda: kubespray().write("w1", NGINX, nginx(CP1, CLOSED)).restart("w1", "nginx"),
        ["ROUTE w1 local_proxy_can_reload write:nginx.conf reload_local_proxy local_proxy_reloaded reaches"],
        ["ROUTE w1 local_proxy_can_reload undo:nginx.conf reload_local_proxy local_proxy_reloaded"],
    ),
    # Its old value led nowhere, so the rollback is refused.
    "a hosts file": (
        lambda: kubeadm().write("w1", HOSTS, f"{NOWHERE} {LB_NAME}\n").resolve(LB_NAME, NOWHERE, on="w1"),
        ["ROUTE w1 write:hosts reaches", "GATE w1 reaches", "NODES w1 restart_service connected", PODS[0]],
        [],
    ),
}


@pytest.mark.parametrize(("build", "forward", "back"), REPAIRS.values(), ids=REPAIRS)
def test_a_repair_and_its_rollback(build, forward, back, tmp_path):
    nodes = Nodes(build(), tmp_path)
    assert nodes.run("repair").lines == forward
    assert nodes.run("rollback").lines == back


def test_a_move_and_its_rollback(tmp_path):
    nodes = Nodes(two_ports(), tmp_path)
    moved = nodes.run("migrate", apiwire_endpoint=OTHER_PORT)
    assert moved.report["findings"] == []
    assert moved.lines == [
        *GATES[:2],
        *(f"{gate} kubelet_can_restart client_reaches" for gate in GATES[2:]),
        "NODES w1 write:kubelet.conf restart_service connected",
        *(f"NODES cp1 write:{name}" for name in ("admin.conf", "super-admin.conf", "config")),
        *(f"NODES cp2 write:{name}" for name in ("admin.conf", "config")),
        "NODES w2 write:kubelet.conf restart_service connected",
        "SHARED cp1 write:kube-proxy",
        "SHARED cp1 write:cluster-info cluster_info_signed",
        *PODS,
        "RECORD cp1 write:kubeadm-config",
    ]
    back = nodes.run("rollback")
    assert (back.report["findings"], back.report["endpoint"]["address"]) == ([], ENDPOINT)
    assert back.lines == [
        *GATES[:2],
        *(f"{gate} client_reaches kubelet_can_restart" for gate in GATES[2:]),
        "RECORD cp1 undo:kubeadm-config",
        "SHARED cp1 undo:cluster-info cluster_info_signed",
        "SHARED cp1 undo:kube-proxy",
        *PODS,
        "NODES w1 undo:kubelet.conf restart_service connected",
        *(f"NODES cp1 undo:{name}" for name in ("config", "super-admin.conf", "admin.conf")),
        *(f"NODES cp2 undo:{name}" for name in ("config", "admin.conf")),
        "NODES w2 undo:kubelet.conf restart_service connected",
    ]


def test_a_kubelet_step_carries_all_that_its_rollback_needs(tmp_path):
    old, new = f"https://{OTHER_PORT}", f"https://{ENDPOINT}"
    (_, gate), (_, step) = Nodes(two_ports().point("w1", "kubelet", OTHER_PORT), tmp_path).run("repair").steps
    assert (gate["checks"][0]["server"], gate["checks"][0]["credential"]) == (new, KUBELET_CONF)
    assert (step["restore"], step["prove"]) == (True, [{"op": "connected", "process": "kubelet", "server": new}])
    assert step["undo"] == {
        "phase": "NODES",
        "before": old,
        "after": new,
        "together": False,
        "client": "kubelet",
        "server": old,
        "checks": [],
        "reload": [{"op": "restart_service", "unit": "kubelet"}],
        "prove": [{"op": "connected", "process": "kubelet", "server": old}],
        "restarts": "kubelet",
    }


def test_kube_proxy_goes_back_to_a_closed_address_only_by_force(tmp_path):
    nodes = Nodes(kubeadm(workers=1).point_configmap("kube-proxy", CLOSED), tmp_path)
    nodes.run("repair")
    refused = nodes.run("rollback")
    assert refused.calls == []
    assert "apiwire_force" in refused.report["error"]
    forced = nodes.run("rollback", apiwire_force=True)
    assert forced.lines == ["SHARED cp1 undo:kube-proxy", *(line.removesuffix(" proxy_synced") for line in PODS[:3])]
    assert forced.actions("restart_own_pod")[0] == {
        "op": "restart_own_pod",
        # The pod is deleted through the kubelet's server, which works.
        "server": f"https://{ENDPOINT}",
        "credential": KUBELET_CONF,
        "namespace": "kube-system",
        "daemonset": "kube-proxy",
        "node": "w1",
        "loads": f"https://{CLOSED}",
    }


def test_a_rollback_that_was_cut_short_replaces_the_remaining_pods(tmp_path):
    nodes = Nodes(two_ports().point_configmap("kube-proxy", OTHER_PORT), tmp_path)
    nodes.run("repair")
    nodes.failing = ["PODS cp2"]
    assert not nodes.run("rollback").report["passed"]
    assert nodes.run("rollback").lines == [PODS[3], PODS[2]]


@pytest.mark.parametrize(
    ("old", "restored"),
    [(OTHER_PORT, ["SHARED cp1 undo:kube-proxy", *PODS[:2]]), (CLOSED, [])],
    ids=["works", "closed"],
)
def test_a_failed_pod_brings_back_only_a_value_that_worked(old, restored, tmp_path):
    nodes = Nodes(two_ports().point_configmap("kube-proxy", old), tmp_path)
    nodes.failing = ["PODS cp1"]
    run = nodes.run("repair")
    assert run.lines == [*GATES, "SHARED cp1 write:kube-proxy", *PODS[:2], *restored]
    assert (old in nodes.cluster.configmap("kube-proxy")) == bool(restored)
    assert run.report["error"].endswith("kube-proxy is back on its old value.") == bool(restored)


def test_a_rollback_leaves_what_someone_else_has_changed(tmp_path):
    nodes = Nodes(two_ports().point("w1 w2", "kubelet", OTHER_PORT), tmp_path)
    nodes.run("repair")
    nodes.cluster.point("w2", "kubelet", CP2)
    back = nodes.run("rollback")
    assert back.lines == [KUBELET_GATE, "NODES w1 undo:kubelet.conf restart_service connected"]
    assert [(left["host"], left["subject"]) for left in back.report["left_in_place"]] == [("w2", KUBELET_CONF)]


def test_a_loopback_listener_with_two_names_is_left_once(tmp_path):
    nodes = Nodes(kubespray(sans=[LB_NAME, LB_IP]).serve(ENDPOINT, CP1, CP2), tmp_path)
    moved = nodes.run("migrate", apiwire_endpoint=ENDPOINT, loadbalancer_apiserver_localhost=False)
    assert [entry["address"] for entry in moved.report["old_endpoints"]] == ["localhost:6443"], moved.report["summary"]
