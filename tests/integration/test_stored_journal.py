"""Later releases roll back format 1. data/journal-format-1 is from a real repair on the full lab: never renew it."""

import shutil
from pathlib import Path

from lab.base import KUBE_PROXY
from support import shared

STORED = Path(__file__).parent / "data/journal-format-1"


def test_a_repair_by_the_first_release_is_rolled_back(full):
    """It took w1's kubelet and kube-proxy from the first node to the load balancer."""
    old, kubelet = (STORED / "kubelet.conf").read_text(), full.path("w1", "/etc/kubernetes/kubelet.conf")
    kubelet.write_text(old.replace(full.api_server("cp1"), full.endpoint))
    for journal in STORED.glob("*/runs"):
        shutil.copytree(journal, full.path(journal.parent.name, "/var/lib/apiwire/runs"))
    proxy, pids = shared(full, KUBE_PROXY), {name: full.pids("w1", name) for name in ("kubelet", "kube-proxy")}

    run = full.playbook("rollback")
    assert run.rc == 0, run.output
    assert kubelet.read_text() == old
    assert shared(full, KUBE_PROXY) == proxy.replace(full.endpoint, full.api_server("cp1")) != proxy
    assert all(set(full.pids("w1", name)).isdisjoint(before) for name, before in pids.items())
    full.check_service()
