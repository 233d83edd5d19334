"""A process that runs, has a path that works, and does not renew its lease."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.leases import ELECTED, LEADERS, NODES, by_node_name, candidates, overdue_leases, stale_leases, watch
from .._cluster.node import Node
from .._cluster.processes import unhindered
from .._steps.reload import Restart
from ._model import ERROR, UNKNOWN, Finding, Layer, rule


def _stalled(cluster: Cluster, nodes: list[Node], client: str) -> list[Restart]:
    found = (unhindered(cluster).get((node.name, client)) for node in nodes)
    return [Restart(one.copy, one.node.name) for one in found if one]


@rule(Layer.PROCESS, "node-lease-stale", "leader-lease-stale")
def leases_are_renewed(cluster: Cluster) -> Iterator[Finding]:
    if "error" in watch(cluster):
        cause = f"Some leases have run out, and could not be watched: {watch(cluster)['error']}"
        for path in overdue_leases(cluster):
            name = "node-lease-stale" if path == NODES else "leader-lease-stale"
            yield Finding(name, UNKNOWN, "Lease", cause, "Run again once the API answers.")
    stale, api_alone = stale_leases(cluster), not cluster.context.hosts
    for name in stale.get(NODES, ()):
        node = by_node_name(cluster).get(name)
        restarts = _stalled(cluster, [node] if node else [], "kubelet")
        if restarts or api_alone:
            cause = "The kubelet on these nodes does not renew its lease, so they are or will be NotReady."
            fix = "Read `journalctl -u kubelet` there. If it has stalled, restart it."
            hosts = [restart.host for restart in restarts] or [name]
            subject = "Namespace/kube-node-lease"
            yield Finding("node-lease-stale", ERROR, subject, cause, fix, hosts, remedies=restarts, opt_in=True)
    for name in stale.get(LEADERS, ()):
        restarts = _stalled(cluster, candidates(cluster, name), ELECTED[name])
        if restarts or api_alone:
            cause = f"No {ELECTED[name]} renews this lease, so none is at work, whatever its /healthz says."
            fix = f"Read the log of {name} for `Unauthorized` or `forbidden`. If it has stalled, restart it."
            hosts, subject = [restart.host for restart in restarts], f"Lease/kube-system/{name}"
            yield Finding("leader-lease-stale", ERROR, subject, cause, fix, hosts)
