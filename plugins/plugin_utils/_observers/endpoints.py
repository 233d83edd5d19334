"""The shared copies of the endpoint, and a probe of every address from each node that uses it or should."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import Address
from .._cluster.cluster import CONFIGMAPS, Cluster
from .._cluster.copies import Copy, copies
from .._cluster.intent import intent, is_alive, other_ports
from .._cluster.local_proxies import LOCALHOST, api_proxies
from .._cluster.targets import misplaced, servers_of
from .._cluster.wants import Want, probe, query
from .._topology.groups import CONTROL_PLANE_LABEL

_ROLE = ["metadata", "labels", CONTROL_PLANE_LABEL]


def shared_objects() -> Iterator[Want]:
    for name, (namespace, key) in CONFIGMAPS.items():
        yield query(name, f"/api/v1/namespaces/{namespace}/configmaps/{name}", [["data", key]], digests=True)
    yield query("nodes", "/api/v1/nodes", ["metadata.name", _ROLE, "status.addresses"], list=True, public=True)


def _bypassed_proxy(cluster: Cluster, copy: Copy) -> Address | None:
    """Whether a client may stay on one API server depends on whether the node-local proxy works."""
    if copy.client not in ("kubelet", "kube-proxy") or not copy.address or copy.address.host in LOCALHOST:
        return None
    preferred = servers_of(cluster, copy).preferred
    return preferred if preferred and preferred.host in LOCALHOST and api_proxies(cluster) else None


def wants(cluster: Cluster) -> Iterator[Want]:
    yield from shared_objects()
    meant = intent(cluster)
    shared = [address for address in (meant.endpoint, meant.recorded, meant.declared, meant.balancer) if address]
    if meant.endpoint and not is_alive(cluster, meant.endpoint):
        # One node is enough to learn that the port is the fault.
        for address in other_ports(meant.endpoint):
            yield from probe(cluster, next(iter(cluster.nodes)), address)
    for host in cluster.nodes:
        for address in dict.fromkeys(shared):
            yield from probe(cluster, host, address)
    for copy in copies(cluster):
        for address in filter(None, (copy.address, misplaced(cluster).get(copy), _bypassed_proxy(cluster, copy))):
            for host in copy.hosts:
                yield from probe(cluster, host, address, copy.server_name)
