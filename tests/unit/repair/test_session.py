"""A run's lock, its record, and what stops it."""

import pytest
from snapshots.shapes import CLOSED, CP1, CP2, LB_NAME, NOWHERE, OTHER_PORT, kubeadm, kubespray
from snapshots.texts import HOSTS, NGINX, nginx
from unit.repair.nodes import Nodes

OTHER_RUN = "20200101T000000Z-abcdef"
OTHER_LOCK = {"id": OTHER_RUN, "token": "other", "job": "repair", "holder": "root@elsewhere", "process": {}}


@pytest.fixture
def nodes(tmp_path):
    """Two workers whose kubelets are on a closed address."""
    return Nodes(kubeadm().point("w1 w2", "kubelet", CLOSED), tmp_path)


def statuses(run):
    return [(change["host"], change["status"]) for change in run.report["changes"]]


def state(nodes, run):
    return nodes.journal("cp1", run.report["run_id"]).record()["state"]


def lock(nodes, host, idle=False):
    nodes.locks[host] = {**OTHER_LOCK, "lapses_in": 60, "idle": idle}


def test_the_lock_is_taken_on_the_control_plane_too_and_given_back(nodes):
    run = nodes.run("repair")
    first, last = run.calls[:4], run.calls[-4:]
    assert [host for host, request in first if request["record"]["state"] == "started"] == ["cp1", "cp2", "w1", "w2"]
    assert [host for host, request in first if request["run"]["away"]] == ["cp1", "cp2"]
    assert [host for host, request in last if request["release"]] == ["cp1", "cp2", "w1", "w2"]
    assert (nodes.locks, state(nodes, run), run.report["passed"]) == ({}, "finished", True)


def test_a_worker_takes_the_lock_at_the_gate_unless_it_is_changed_before_that(tmp_path):
    def first_calls(nodes):
        calls = nodes.run("repair").calls
        return {
            host: [step["undo"]["phase"] for step in next(r for h, r in calls if h == host).get("steps", [])]
            for host, _ in calls
        }

    assert first_calls(Nodes(kubeadm().point("w1", "kubelet", CLOSED), tmp_path / "a")) == {
        "cp1": [],
        "cp2": [],
        "w1": ["GATE"],
    }
    misled = kubeadm().write("w1", HOSTS, f"{NOWHERE} {LB_NAME}\n").resolve(LB_NAME, NOWHERE, on="w1")
    assert first_calls(Nodes(misled.point("w2", "kubelet", CLOSED), tmp_path / "b")) == {
        host: [] for host in ("cp1", "cp2", "w1", "w2")
    }


def test_a_worker_that_refuses_the_lock_stops_the_run_before_any_client_moves(nodes):
    apply = nodes.apply

    def after_another_run(host, request):
        lock(nodes, "w2")
        return apply(host, request)

    nodes.apply = after_another_run
    run = nodes.run("repair")
    assert (run.report["changes"], list(nodes.locks)) == ([], ["w2"])
    assert "on w2: another run holds the lock" in run.report["error"]


def test_a_healthy_cluster_is_not_locked(tmp_path):
    assert Nodes(kubeadm(), tmp_path).run("repair").calls == []


def test_check_mode_writes_nothing(nodes):
    run = nodes.run("repair", check=True)
    assert (run.calls, statuses(run)) == ([], [("w1", "planned"), ("w2", "planned")])
    nodes.run("repair")
    run = nodes.run("rollback", check=True, apiwire_force=True)
    assert (run.calls, statuses(run)) == ([], [("w1", "planned"), ("w2", "planned")])


@pytest.mark.parametrize(
    ("idle", "ended", "limit", "variables", "is_taken"),
    [
        pytest.param(False, False, None, {}, False, id="a live run's"),
        pytest.param(False, True, None, {}, True, id="its process has ended"),
        pytest.param(True, False, None, {}, True, id="idle on every node"),
        pytest.param(True, False, "cp1 cp2 w1", {}, False, id="idle, but a node was not seen"),
        pytest.param(False, False, None, {"apiwire_break_lock": OTHER_RUN}, True, id="broken by its id"),
        pytest.param(False, False, None, {"apiwire_break_lock": OTHER_RUN[:-1] + "0"}, False, id="another id"),
    ],
)
def test_another_lock(nodes, idle, ended, limit, variables, is_taken):
    lock(nodes, "cp2", idle)
    nodes.cluster.answer("has_ended", {"ended": ended})
    if limit:
        nodes.cluster.limit(limit)
    run = nodes.run("repair", **variables)
    assert bool(run.calls) == is_taken
    assert ("root@elsewhere holds the lock" in (run.report["error"] or "")) != is_taken


def test_a_lock_that_a_node_refuses_stops_the_run(nodes):
    apply = nodes.apply

    def after_another_run(host, request):
        lock(nodes, "cp2")
        return apply(host, request)

    nodes.apply = after_another_run
    run = nodes.run("repair")
    assert (run.steps, list(nodes.locks)) == ([], ["cp2"])
    assert 'Stopped at "Take the lock" on cp2' in run.report["error"]


@pytest.mark.parametrize(
    ("how", "step", "expected"),
    [
        ("failing", "GATE w2", []),
        ("silent", "GATE w2", []),
        ("failing", "NODES w1", [("w1", "failed")]),
        ("silent", "NODES w1", [("w1", "unknown")]),
        ("failing", "NODES w2", [("w1", "done"), ("w2", "failed")]),
    ],
)
def test_a_failed_or_silent_node_stops_the_run(nodes, how, step, expected):
    getattr(nodes, how).append(step)
    run = nodes.run("repair")
    assert run.lines[-1].startswith(step)
    assert (statuses(run), run.report["passed"], nodes.locks) == (expected, False, {})
    assert all(request["record"] == {} for _, request in run.calls if request.get("release"))


def test_the_same_work_is_resumed_and_rolled_back_as_one_run(nodes):
    nodes.failing = ["NODES w2"]
    first, second = nodes.run("repair"), nodes.run("repair")
    assert (second.report["run_id"], state(nodes, second)) == (first.report["run_id"], "finished")
    assert second.steps[0][1]["sequence"] > first.steps[-1][1]["sequence"]
    back = nodes.run("rollback", apiwire_force=True)
    assert (statuses(back), state(nodes, back)) == ([("w1", "done"), ("w2", "done")], "rolled back")


@pytest.mark.parametrize(
    ("host", "client"), [("cp1", "scheduler"), ("w1", "kubelet")], ids=["not planned", "made already"]
)
def test_other_work_starts_a_new_run(nodes, host, client):
    nodes.failing = ["NODES w2"]
    first = nodes.run("repair")
    nodes.cluster.point(host, client, CLOSED)
    second = nodes.run("repair")
    assert second.report["run_id"] != first.report["run_id"]
    assert (state(nodes, first), state(nodes, second)) == ("started", "finished")


def test_a_move_to_one_api_server_needs_force(tmp_path):
    nodes = Nodes(kubeadm(sans=["cp1"]), tmp_path)
    refused = nodes.run("migrate", apiwire_endpoint=CP1)
    assert refused.calls == []
    assert "kubelet.conf would leave w1 with the API server on cp1 alone" in refused.report["error"]
    assert "kube-proxy would leave cp2, w1, w2 with the API server on cp1 alone" in refused.report["error"]
    assert "admin.conf" not in refused.report["error"]
    forced = nodes.run("migrate", apiwire_endpoint=CP1, apiwire_force=True)
    assert forced.steps
    assert "less available" in forced.report["notes"][0]


WEAK_POINTS = {
    "a kubelet": lambda: kubeadm().point("w1", "kubelet", CP1),
    "kube-proxy": lambda: kubeadm().point_configmap("kube-proxy", CP1),
    "a local proxy": lambda: kubespray().write("w1", NGINX, nginx(CP1, CLOSED)).restart("w1", "nginx"),
}


@pytest.mark.parametrize("build", WEAK_POINTS.values(), ids=WEAK_POINTS)
def test_a_rollback_brings_back_a_weak_point_only_to_the_same_control_plane(build, tmp_path):
    nodes = Nodes(build(), tmp_path)
    run_id = nodes.run("repair").report["run_id"]
    assert "with the API server on cp1 alone" in nodes.run("rollback", check=True).report["notes"][0]
    for host in nodes.cluster.hosts:
        if nodes.journal(host, run_id).record():
            nodes.journal(host, run_id).update_record({"api_servers": ["cp1"]}, {})
    refused = nodes.run("rollback")
    assert refused.calls == []
    assert "the control plane has gained cp2" in refused.report["error"]


@pytest.mark.parametrize(
    ("refusal", "has_leader", "in_place"),
    [
        (None, True, None),
        ("denied by a webhook", True, "denied by a webhook"),
        (None, False, "the controller manager or the scheduler has no leader"),
    ],
)
def test_a_pod_is_deleted_only_if_a_new_one_can_be_made(refusal, has_leader, in_place, tmp_path):
    cluster = kubeadm().serve(OTHER_PORT, CP1, CP2).point_configmap("kube-proxy", OTHER_PORT)
    if not has_leader:
        cluster.lease("kube-scheduler", age=600, stalled=True)
    nodes = Nodes(cluster, tmp_path)
    nodes.pod_refusal = refusal
    for job in ("repair", "rollback"):
        assert [action.get("in_place") for action in nodes.run(job).actions("restart_own_pod")] == [in_place] * 4
