"""The shared copies of the endpoint, and a probe of every address from each node that uses it or should."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import CONFIGMAPS, Cluster
from .._cluster.copies import copies
from .._cluster.intent import intent, is_alive, other_ports
from .._cluster.targets import misplaced
from .._cluster.wants import Want, probe, query
from .._topology.groups import CONTROL_PLANE_LABEL

_ROLE = ["metadata", "labels", CONTROL_PLANE_LABEL]


def shared_objects() -> Iterator[Want]:
    for name, (namespace, key) in CONFIGMAPS.items():
        yield query(name, f"/api/v1/namespaces/{namespace}/configmaps/{name}", [["data", key]], digests=True)
    yield query("nodes", "/api/v1/nodes", ["metadata.name", _ROLE, "status.addresses"], list=True, public=True)


def wants(cluster: Cluster) -> Iterator[Want]:
    yield from shared_objects()
    meant = intent(cluster)
    shared = [address for address in (meant.endpoint, meant.recorded, meant.declared) if address]
    if meant.endpoint and not is_alive(cluster, meant.endpoint):
        # One node is enough to learn that the port is the fault.
        for address in other_ports(meant.endpoint):
            yield from probe(cluster, next(iter(cluster.nodes)), address)
    for host in cluster.nodes:
        for address in dict.fromkeys(shared):
            yield from probe(cluster, host, address)
    for copy in copies(cluster):
        for address in filter(None, (copy.address, misplaced(cluster).get(copy))):
            for host in copy.hosts:
                yield from probe(cluster, host, address, copy.server_name)
