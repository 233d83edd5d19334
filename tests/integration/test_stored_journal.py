"""Later releases roll back format 1. data/journal-format-1 is from a real repair on the full lab: never renew it."""

import shutil
from pathlib import Path

import pins
import pytest
from lab.base import KUBE_PROXY
from pins import repairs
from pins.replay import roll_back
from support import shared

STORED = Path(__file__).parent / "data/journal-format-1"
RELEASED = pins.stored("journals/full/*.json")


@pytest.mark.long
def test_a_repair_by_the_first_release_is_rolled_back(full):
    """It took w1's kubelet and kube-proxy from the first node to the load balancer."""
    old, kubelet = (STORED / "kubelet.conf").read_text(), full.path("w1", "/etc/kubernetes/kubelet.conf")
    kubelet.write_text(old.replace(full.api_server("cp1"), full.endpoint))
    for journal in STORED.glob("*/runs"):
        shutil.copytree(journal, full.path(journal.parent.name, "/var/lib/apiwire/runs"))
    proxy, pids = shared(full, KUBE_PROXY), {name: full.pids("w1", name) for name in ("kubelet", "kube-proxy")}

    # Going back to one of three API servers leaves the cluster less available.
    run = full.playbook("rollback", {"apiwire_force": True})
    assert run.rc == 0, run.output
    assert kubelet.read_text() == old
    assert shared(full, KUBE_PROXY) == proxy.replace(full.endpoint, full.api_server("cp1")) != proxy
    assert all(set(full.pids("w1", name)).isdisjoint(before) for name, before in pids.items())
    full.check_service()


@pytest.mark.long
@pytest.mark.parametrize("path", RELEASED.values(), ids=list(RELEASED))
def test_a_rollback_restores_every_byte_and_restarts_what_the_repair_did(full_lab, path):
    lab = full_lab(**repairs.FULL_SHAPE)
    with repairs.FULL[path.stem](lab) as repair:
        roll_back(repair, path)
    if not pins.load(path)["needs_force"]:
        lab.check_service()
