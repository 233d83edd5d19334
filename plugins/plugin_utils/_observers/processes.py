"""What the API knows of the processes: their leases, their pods, and what they publish."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._cluster.cluster import Cluster
from .._cluster.copies import Use
from .._cluster.leases import ELECTED, LEADERS, NODES, QUERIES, by_node_name, candidates, overdue_leases
from .._cluster.processes import client_copies, unhindered
from .._cluster.wants import Want, query
from .._rounds import CONTROLLER

_LEASE = ["metadata.name", "spec.renewTime", "spec.leaseDurationSeconds"]
_SLICE = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
_PODS = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-proxy"
_LONGEST_WATCH = 60


def _patience(cluster: Cluster, path: str, name: str, spec: dict[str, Any]) -> float:
    """How long a sound process may take to renew. There is no waiting for one that is known to be cut off."""
    duration = spec.get("leaseDurationSeconds") or 15
    if cluster.context.hosts:
        nodes = [by_node_name(cluster)[name]] if path == NODES else candidates(cluster, name)
        client = "kubelet" if path == NODES else ELECTED[name]
        if not any((node.name, client) in unhindered(cluster) for node in nodes):
            return 0
    # A kubelet renews four times in a lease's life. A new leader first watches the old lease for the whole of it.
    return float(duration / 2 if path == NODES else duration * 1.5)


def wants(cluster: Cluster) -> Iterator[Want]:
    for path in (NODES, LEADERS):
        yield query(QUERIES[path], path, _LEASE, list=True, public=True)
    if cluster.context.hosts:
        yield query("kubernetes-endpoints", _SLICE, ["endpoints.addresses", "ports.port"], public=True)
    if any(copy.use is Use.EVERY_NODE and not node.process(copy.client) for node, copy in client_copies(cluster)):
        yield query("kube-proxy-pods", _PODS, ["spec.nodeName"], list=True, public=True)

    # Before any has answered, this is the node that is asked for the API's objects.
    first = next((host for host, role in cluster.context.hosts.items() if role != "worker"), None)
    via = cluster.snapshot.api.get("via") or (None if cluster.snapshot.readings else first)
    if via and via != CONTROLLER:
        yield Want(via, "signatures", {"op": "signatures"})
    if via and (overdue := overdue_leases(cluster)):
        seconds = max(_patience(cluster, path, *entry) for path, leases in overdue.items() for entry in leases.items())
        seen = {
            path: {name: spec.get("renewTime") for name, spec in leases.items()} for path, leases in overdue.items()
        }
        yield Want(via, "leases", {"op": "leases", "leases": seen, "seconds": min(seconds, _LONGEST_WATCH)})
