"""What stored journals ask of a node is still understood there. See tests/pins/README.md."""

import inspect
import re

import pins
import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._all_actions import ACTIONS
from pins import journals

STORED = {name: pins.load(path) for name, path in pins.stored("journals/*/*.json").items()}
# Each `op` and phase that release 1.0.0 can write into an entry's `undo`.
OPS = {
    "api_server_runs",
    "cluster_info_signed",
    "connected",
    "has_loaded",
    "is_running",
    "kubelet_can_restart",
    "local_proxy_can_reload",
    "local_proxy_reloaded",
    "own_pod_replaced",
    "pod_is_admitted",
    "reaches",
    "reload_local_proxy",
    "restart_own_pod",
    "restart_service",
    "restart_static_pod",
    "restart_workload",
    "rolled_out",
    "serves",
}
PHASES = {"RENEW", "ROUTE", "WIDEN", "NODES", "SHARED", "PODS", "RECORD", "EXTENSIONS", "NARROW"}
ALL_ACTIONS = [action for journal in STORED.values() for action in journals.actions(journal)]


def test_the_journals_hold_every_op_and_those_that_ci_rolls_back_hold_every_phase():
    assert {action["op"] for action in ALL_ACTIONS} >= OPS
    light = map(pins.load, pins.stored("journals/light/*.json").values())
    assert {entry["undo"]["phase"] for journal in light for _, entry in journals.entries(journal)} >= PHASES


@pytest.mark.parametrize("op", sorted({action["op"] for action in ALL_ACTIONS}))
def test_an_op_is_known_and_needs_no_argument_that_was_not_stored(op):
    """Calling it would restart things, so its source is read. The rollbacks of the same journals do call it."""
    source, spec = inspect.getsource(ACTIONS[op]), list(inspect.signature(ACTIONS[op]).parameters)[1]
    optional = {*re.findall(rf'\b{spec}\.get\("(\w+)"', source), *re.findall(rf'"(\w+)" in {spec}\b', source)}
    # The node adds the time at which the step began.
    needed = set(re.findall(rf'\b{spec}\["(\w+)"\]', source)) - optional - {"since"}
    assert [action for action in ALL_ACTIONS if action["op"] == op and not needed <= action.keys()] == []


@pytest.mark.parametrize("name", STORED)
def test_a_stored_journal_is_whole_and_holds_no_key(name):
    for _, entry in journals.entries(STORED[name]):
        assert entry["format"] == 1
        assert entry["before"] == [journals.digest(part) for part in entry["content"]]
    assert not re.search("PRIVATE KEY|key-data: LS0t", str(STORED[name]))
