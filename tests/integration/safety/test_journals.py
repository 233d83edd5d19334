"""A rollback undoes one run's own writes, and says so when its journal is damaged."""

import contextlib
import json
import os

import pytest
from direct import job
from lab import faults
from lab.base import KUBE_PROXY
from lab.system import run as command
from support import contents, server_of, shared

KUBELET = "/etc/kubernetes/kubelet.conf"


@contextlib.contextmanager
def mounted(directory, *how):
    if os.geteuid():
        pytest.skip("a mount needs root")
    directory.mkdir(parents=True, exist_ok=True)
    command("mount", *how, directory)
    try:
        yield
    finally:
        command("umount", directory)


def journal(lab, node, run_id):
    return lab.path(node, f"/var/lib/apiwire/runs/{run_id}")


def stopped_at_w2(lab):
    """Both workers bypass the load balancer. The repair corrects w1, and finds w2's file read-only."""
    for node in lab.workers:
        lab.replace_in_file(node, KUBELET, lab.endpoint, lab.api_server("cp1"))
    directory = lab.path("w2", "/etc/kubernetes")
    with mounted(directory, "--bind", "-o", "ro", directory):
        run = job(lab, "repair")
    assert f"{lab.path('w2', KUBELET)}: Read-only file system" in run.report["error"], run.output
    return run.report["run_id"]


@pytest.mark.parametrize("later", ["another fault", "the repaired fault again"])
def test_a_later_repair_is_a_run_of_its_own(light, later):
    first = stopped_at_w2(light)
    light.replace_in_file("w2", KUBELET, light.api_server("cp1"), light.endpoint)
    if later == "another fault":
        faults.kube_proxy_on_first_node(light)
    else:
        light.replace_in_file("w1", KUBELET, light.endpoint, light.api_server("cp2"))
    before = contents(light)

    assert job(light, "repair").report["run_id"] not in (first, None)
    run = job(light, "rollback")
    assert (run.rc, contents(light)) == (0, before), run.output


def test_an_edit_by_hand_is_not_undone_although_the_run_had_planned_the_same(light):
    first = stopped_at_w2(light)
    light.replace_in_file("w2", KUBELET, light.api_server("cp1"), light.endpoint)
    run = job(light, "rollback")
    assert (run.rc, run.report["run_id"]) == (0, first), run.output
    assert [server_of(light, node) for node in light.workers] == [
        f"https://{light.api_server('cp1')}",
        f"https://{light.endpoint}",
    ]


def test_the_same_unfinished_work_is_resumed(light):
    first = stopped_at_w2(light)
    assert job(light, "repair").report["run_id"] == first
    assert job(light, "rollback").rc == 0
    assert {server_of(light, node) for node in light.workers} == {f"https://{light.api_server('cp1')}"}


@pytest.fixture
def two_runs(light):
    """The ids of two repairs, and the files as the second one found them."""
    faults.kube_proxy_on_first_node(light)
    first = job(light, "repair").report["run_id"]
    for node in light.workers:
        light.replace_in_file(node, KUBELET, light.endpoint, light.api_server("cp1"))
    between = contents(light)
    return first, job(light, "repair").report["run_id"], between


def test_a_run_with_no_sound_record_is_named_and_no_other_is_picked(light, two_runs):
    _, last, between = two_runs
    damage = ['{"job": "rep', "", '{"format": 1, "state": "fin", "began": 1}', None]
    for node, text in zip(light.nodes, damage, strict=True):
        record = journal(light, node, last) / "run.json"
        record.unlink() if text is None else record.write_text(text)
    before = contents(light)

    run = job(light, "rollback")
    assert (run.rc, contents(light)) == (2, before)
    assert f"{journal(light, 'cp1', last)}/run.json is damaged" in run.report["error"]
    assert f"-e apiwire_run_id={last}" in run.report["error"]

    run = job(light, "rollback", {"apiwire_run_id": last})
    assert (run.rc, contents(light)) == (0, between), run.output
    assert (journal(light, "cp1", last) / "run.json.damaged").read_text() == damage[0]
    assert job(light, "rollback").report["notes"] == [f"Run {last} is rolled back already."]


def test_one_damaged_record_is_passed_over_for_another_nodes(light, two_runs):
    _, last, between = two_runs
    (journal(light, "w1", last) / "run.json").write_text("{")
    run = job(light, "rollback")
    assert (run.rc, run.report["run_id"], contents(light)) == (0, last, between), run.output
    assert "run.json is damaged" in run.output


@pytest.mark.parametrize("spoil", [lambda text: text[:200], lambda text: text.replace("kind: Config", "kind: Confit")])
def test_a_damaged_entry_is_left_in_place_and_the_rest_is_undone(light, two_runs, spoil):
    (entry,) = journal(light, "w1", two_runs[1]).glob("[0-9]*.json")
    sound = entry.read_text()
    entry.write_text(spoil(sound))

    run = job(light, "rollback")
    assert run.rc == 2
    assert [(one["host"], one["subject"]) for one in run.report["left_in_place"]] == [("w1", str(entry))]
    assert server_of(light, "w1") == f"https://{light.endpoint}"
    assert server_of(light, "w2") == f"https://{light.api_server('cp1')}"

    entry.write_text(sound)
    assert (job(light, "rollback").rc, contents(light)) == (0, two_runs[2])


def test_a_write_that_the_run_did_not_live_to_note_needs_force(light, two_runs):
    (entry,) = journal(light, "w1", two_runs[1]).glob("[0-9]*.json")
    entry.write_text(json.dumps({**json.loads(entry.read_text()), "state": "started", "written": False}))
    assert [one["host"] for one in job(light, "rollback").report["left_in_place"]] == ["w1"]
    assert (job(light, "rollback", {"apiwire_force": True}).rc, contents(light)) == (0, two_runs[2])


def test_a_full_disk_is_named_and_the_journal_can_move(light, tmp_path):
    wrong, state = faults.kube_proxy_on_first_node(light), light.path("cp2", "/var/lib/apiwire")
    with mounted(state, "-t", "tmpfs", "-o", "size=4k", "tmpfs"):
        (state / "filler").write_bytes(bytes(4096))
        error = job(light, "repair").report["error"]
        assert f"{state}/lock.json: No space left on device" in error
        assert "apiwire_state_dir" in error
        assert wrong in shared(light, KUBE_PROXY)

        inventory = light.inventory()
        inventory["all"]["children"]["kube_control_plane"]["hosts"]["cp2"]["apiwire_state_dir"] = str(tmp_path)
        assert job(light, "repair", inventory=inventory).rc == 0
    assert light.endpoint in shared(light, KUBE_PROXY)
