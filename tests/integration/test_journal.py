"""Runs that are killed, that meet another run, or that meet someone else's change."""

import itertools
import json
import os

from direct import job, job_until
from lab import faults
from lab.base import KUBE_PROXY, KUBEADM_CONFIG
from support import contents, dial, server_of, shared

KUBELET = "/etc/kubernetes/kubelet.conf"


def killed(lab, name, variables, when, pid=None):
    """Kill a run before the first round that `when(number, title)` picks. Returns whether it got that far."""
    numbers = itertools.count()
    run = job_until(lambda title: when(next(numbers), title), lab, name, variables, pid=pid)
    assert run is None or run.rc == 0, run.output
    return run is None


def after_lock(rounds):
    """Picks the round that comes this many after the lock is taken."""
    locked = []

    def when(number, title):
        locked.extend([number] * (title == "Take the lock"))
        return bool(locked) and number == locked[0] + rounds

    return when


def test_a_move_killed_at_any_step_can_be_resumed_or_rolled_back(light):
    before, new = contents(light), f"{light.other_lb_host}:{light.open_port()}"
    variables = {"apiwire_endpoint": new}
    for boundary in itertools.count(1):
        if not killed(light, "migrate", variables, after_lock(boundary)):
            break
        assert all("APIVersions" in dial(light, node) for node in ("cp1", "w1")), boundary
        run = job(light, "rollback")
        assert (run.rc, contents(light)) == (0, before), (boundary, run.output)

        killed(light, "migrate", variables, after_lock(boundary))
        run = job(light, "migrate", variables)
        assert run.rc == 0, (boundary, run.output)
        assert server_of(light, "w2") == f"https://{new}"
        assert new in shared(light, KUBEADM_CONFIG)
        # One rollback undoes both halves.
        run = job(light, "rollback")
        assert (run.rc, contents(light)) == (0, before), (boundary, run.output)
    assert boundary > 8


def test_a_rollback_killed_at_any_step_can_be_finished(light):
    before, variables = contents(light), {"apiwire_endpoint": f"{light.other_lb_host}:{light.open_port()}"}
    assert job(light, "migrate", variables).rc == 0
    # Each try gets one round further than the last.
    for _ in range(20):
        if not killed(light, "rollback", {}, after_lock(3)):
            break
        assert "APIVersions" in dial(light, "w1")
        if contents(light) == before:
            break
    assert job(light, "rollback").rc == 0
    assert contents(light) == before


def test_a_half_made_move_is_not_dragged_back_by_a_repair(light):
    variables = {"apiwire_endpoint": f"{light.lb_host}:{light.open_port()}"}
    assert killed(light, "migrate", variables, lambda _, title: title.endswith("on w2"))
    half = contents(light)
    assert job(light, "repair").findings("endpoint-unclear", "error")
    assert job(light, "repair", variables).findings("endpoint-disputed", "error")
    assert contents(light) == half


def test_a_second_operator_is_told_who_holds_the_lock_and_how_to_clear_it(light):
    faults.kube_proxy_on_first_node(light)
    assert killed(light, "repair", {}, after_lock(1), pid=os.getpid())
    before = contents(light)
    lock = json.loads(light.path("cp1", "/var/lib/apiwire/lock.json").read_text())

    run = job(light, "repair")
    assert lock["holder"] in run.report["error"]
    assert f"apiwire_break_lock={lock['id']}" in run.report["error"]
    assert (run.rc, contents(light)) == (2, before)
    assert job(light, "repair", {"apiwire_break_lock": lock["id"]}).rc == 0
    assert not light.path("cp1", "/var/lib/apiwire/lock.json").exists()


def test_a_lock_lapses_within_two_minutes(light):
    faults.kube_proxy_on_first_node(light)
    assert killed(light, "repair", {}, after_lock(2), pid=os.getpid())
    for node in light.nodes:
        lock = light.path(node, "/var/lib/apiwire/lock.json")
        os.utime(lock, (lock.stat().st_mtime - 119,) * 2)
    run = job(light, "repair")
    assert run.rc == 0, run.output


def test_a_change_made_during_a_run_is_not_overwritten(light):
    file, edited = light.path("w2", KUBELET), []

    def meddle(title):
        if title == "Take the lock":
            file.write_text(file.read_text() + "# mine\n")
            edited.append(file.read_text())

    run = job(light, "migrate", {"apiwire_endpoint": f"{light.lb_host}:{light.open_port()}"}, before_round=meddle)
    assert "has changed since it was read" in run.report["error"]
    assert [file.read_text()] == edited
    assert light.endpoint in shared(light, KUBE_PROXY), "the run must stop at a failure"


def test_a_rollback_leaves_a_later_change_and_the_name_that_it_needs(light):
    new = f"{light.other_lb_host}:{light.open_port()}"
    assert job(light, "migrate", {"apiwire_endpoint": new}).rc == 0
    file = light.path("w2", KUBELET)
    file.write_text(file.read_text() + "# mine\n")

    run = job(light, "rollback")
    assert run.rc == 2
    assert (str(file), "w2") in [(entry["subject"], entry["host"]) for entry in run.report["left_in_place"]]
    assert file.read_text().endswith("# mine\n")
    assert (server_of(light, "w1"), server_of(light, "w2")) == (f"https://{light.endpoint}", f"https://{new}")
    assert "APIVersions" in dial(light, "w2")


def test_a_rollback_to_a_dead_address_needs_force(light):
    faults.endpoint_without_port(light)
    broken = contents(light)
    run_id = job(light, "repair", {"apiwire_endpoint": light.endpoint}).report["run_id"]
    assert "apiwire_force=true" in job(light, "rollback").report["error"]
    assert "no journal has" in job(light, "rollback", {"apiwire_run_id": "yesterday"}).report["error"]
    assert job(light, "rollback", {"apiwire_run_id": run_id, "apiwire_force": "yes"}).rc == 0
    assert contents(light) == broken


def test_a_file_keeps_its_comments_line_ends_mode_and_symlink(light):
    link = light.path("w1", KUBELET)
    real = link.rename(link.with_name("real.conf"))
    link.symlink_to(real.name)
    right = b"# do not edit\r\n" + real.read_bytes().replace(b"\n", b"\r\n")
    real.write_bytes(right.replace(light.endpoint.encode(), light.api_server("cp1").encode()))
    real.chmod(0o640)
    run = job(light, "repair")
    assert run.rc == 0, run.output
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, right, 0o640)
    assert light.path("w1", "/var/lib/apiwire").stat().st_mode & 0o777 == 0o700


def test_a_pause_follows_the_canary_and_batches_have_their_size(light):
    titles = []
    variables = {"apiwire_endpoint": f"{light.lb_host}:{light.open_port()}", "apiwire_batch_size": "1"}
    run = job(light, "migrate", {**variables, "apiwire_canary_pause": 1}, before_round=titles.append)
    assert run.rc == 0, run.output
    moves = [title for title in titles if title.startswith("Point")]
    assert [title.rpartition(" on ")[2] for title in moves[:4]] == ["w1", "cp1", "cp2", "w2"]
    assert ["Pause" in title for title in moves[:4]] == [True, False, False, False]
