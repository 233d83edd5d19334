"""The order of steps, and the requests that they become."""

from functools import cache
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError, StepError
from ansible_collections.apiwire.k8s.plugins.module_utils._files import Edit, apply_edits
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.rounds import API
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.edit_target import editing, in_file
from ansible_collections.apiwire.k8s.plugins.plugin_utils._repair.model import Phase, Reload, Step
from ansible_collections.apiwire.k8s.plugins.plugin_utils._repair.schedule import schedule, schedule_as_given
from snapshots.shapes import kubeadm
from snapshots.texts import KUBELET_CONF
from unit.repair.nodes import Nodes

EVERY_NODE = "cp1 cp2 w1 w2 w3 w4"
NO_JOURNALS = Path("/nonexistent")


@cache
def cluster(**variables):
    return Nodes(kubeadm(workers=4), NO_JOURNALS).collect(**variables)


def on(hosts, phase=Phase.NODES, title="Restart", **fields):
    return [Step(phase, host, title, "subject", **fields) for host in hosts.split()]


def places(waves):
    return " | ".join(" ".join(scheduled.place for scheduled in wave) for wave in waves)


def requests(waves):
    return [scheduled.request for wave in waves for scheduled in wave]


WAVES = {
    "a worker is the canary, and control-plane nodes go alone": (on(EVERY_NODE), 10, "w1 | cp1 | cp2 | w2 w3 w4"),
    "workers go in batches": (on(EVERY_NODE), 2, "w1 | cp1 | cp2 | w2 w3 | w4"),
    "a percentage is of the workers, rounded down": (on(EVERY_NODE), "70%", "w1 | cp1 | cp2 | w2 w3 | w4"),
    "and is at least one": (on("w1 w2 w3"), "1%", "w1 | w2 | w3"),
    "a batch of one": (on("w1 w2 w3"), 1, "w1 | w2 | w3"),
    "no batch size joins control-plane nodes": (on("cp1 cp2"), 10, "cp1 | cp2"),
    "the inventory gives the order": (on("w3 cp2 w2 cp1"), 10, "w2 | cp1 | cp2 | w3"),
    "a node's steps share its wave": (on("cp1 cp2") + on("cp1", title="Write"), 10, "cp1 cp1 | cp2"),
    "each phase has a canary": (on("w1 w2") + on("w2 w3", Phase.PODS), 10, "w1 | w2 | w2 | w3"),
    "steps that go together ignore batches": (on(EVERY_NODE, together=True), 1, EVERY_NODE),
    "and go first": (on("w1 w2") + on("cp1 cp2", together=True), 10, "cp1 cp2 | w1 | w2"),
    "an object goes last, through the node that reaches the API": (on(f"{API} w2"), 10, "w2 | cp1"),
    "a step that two remedies give runs once": (on("w1 w1"), 10, "w1"),
    "steps that only read alike both run": (on("w1") + on("w1", reload=Reload([{"op": "hold"}])), 10, "w1 w1"),
}


@pytest.mark.parametrize("size", [0, "0%", "101%", "2.5%", "half"])
def test_a_batch_size_that_means_nothing_is_refused(size):
    with pytest.raises(InputError, match="apiwire_batch_size must be a whole number of at least 1, or 1% to 100%"):
        cluster(apiwire_batch_size=size)


@pytest.mark.parametrize(("steps", "batch_size", "expected"), WAVES.values(), ids=WAVES)
def test_waves(steps, batch_size, expected):
    assert places(schedule(cluster(apiwire_batch_size=batch_size), steps)) == expected


def test_a_repair_orders_the_phases_and_a_rollback_keeps_its_own_order():
    order = ["SAVE", "PREPARE", "ADDRESS", "REJOIN"]
    order += ["RENEW", "ROUTE", "WIDEN", "GATE", "NODES", "SHARED", "PODS", "RECORD", "EXTENSIONS", "NARROW"]
    steps = [step for phase in reversed(Phase) for step in on("w1", phase)]
    assert [request["undo"]["phase"] for request in requests(schedule(cluster(), steps))] == order
    assert [request["undo"]["phase"] for request in requests(schedule_as_given(cluster(), steps, 0))] == order[::-1]


def test_sequences_go_on_from_the_last():
    assert [request["sequence"] for request in requests(schedule(cluster(), on("cp1 w1 w2"), 7))] == [8, 9, 10]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (on("w1 w2"), "w1 w1 | w2"),
        (on("cp1 cp2", Phase.PODS), "cp1 cp1 | cp2"),
        (on("w1"), "w1"),
        (on("w1 w2", Phase.WIDEN), "w1 | w2"),
    ],
)
def test_the_pause_follows_a_canary_that_restarts_a_client(steps, expected):
    waves = schedule(cluster(apiwire_canary_pause=30), steps)
    assert places(waves) == expected
    assert all(added.request["reload"] == [{"op": "hold", "seconds": 30}] for added in waves[0][1:])


def test_a_second_edit_of_a_file_is_made_on_the_result_of_the_first():
    def append(host, line):
        target = in_file(cluster().nodes[host], KUBELET_CONF)
        rewrite = editing(lambda text: [Edit(len(text), len(text), line)])
        return Step(Phase.NODES, host, "Append", KUBELET_CONF, None, line, target, rewrite)

    steps = [append("w1", "# first\n"), append("w1", "# second\n"), append("w2", "# first\n")]
    first, second, elsewhere = (request["change"] for request in requests(schedule(cluster(), steps)))
    file = cluster().nodes["w1"].files[KUBELET_CONF]
    assert (first["expect"], second["follows"]) == ([file["digest"]], 1)
    assert "expect" not in second
    assert "follows" not in elsewhere
    edited = apply_edits(apply_edits(file["text"], first["parts"][0]["edits"]), second["parts"][0]["edits"])
    assert edited == file["text"] + "# first\n# second\n"


def test_no_object_is_changed_without_the_api():
    without_api = Nodes(kubeadm().limit("w1"), NO_JOURNALS).collect()
    with pytest.raises(StepError, match="the API cannot be reached"):
        schedule(without_api, on(API))
