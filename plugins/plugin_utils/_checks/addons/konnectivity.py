"""The konnectivity agent connects to a server beside the API server, on a port of its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..._base.address import Address
from ..._cluster.cluster import Cluster
from ..._cluster.context import Goal
from ..._cluster.intent import intent
from ..._cluster.path import Kind, Path, Reach, State
from ..._cluster.requests import Request
from .copies import AddonCopy, addon_addresses
from .table import TUNNEL

# Past these the server may have a CA of its own, require a client certificate, and speak only gRPC.
_DEAD = (State.UNRESOLVED, State.NO_ROUTE, State.REFUSED, State.TIMEOUT)


def agents(cluster: Cluster) -> Iterator[tuple[AddonCopy, Address]]:
    for copy in addon_addresses(cluster).copies:
        if copy.location.holds == TUNNEL and copy.address:
            yield copy, copy.address


def is_reachable_from_nodes(copy: AddonCopy, address: Address) -> bool:
    """A Service's name resolves only in a pod, and a pod's loopback is its own."""
    in_pod = address.is_loopback and not copy.holder.pod.get("hostNetwork")
    return bool(copy.hosts) and not in_pod and ".svc." not in f"{address.host}."


def _path(cluster: Cluster, host: str, address: Address) -> Path:
    return Path(Kind.KONNECTIVITY, host, address, cluster.trust)


def reach(cluster: Cluster, host: str, address: Address) -> Reach:
    return _path(cluster, host, address).judge(cluster.reading(host, f"konnectivity {address}") or {})


def is_dead(cluster: Cluster, copy: AddonCopy, address: Address, host: str | None = None) -> bool:
    return all(attempt.state in _DEAD for attempt in reach(cluster, host or copy.hosts[0], address).attempts)


def target(cluster: Cluster, copy: AddonCopy, address: Address) -> Address | None:
    """The endpoint's host on the same port, for an agent that is cut off or is about to be left behind."""
    meant = intent(cluster)
    if not meant.endpoint or meant.candidates or meant.endpoint.host == address.host:
        return None
    left_behind = cluster.context.goal is Goal.MOVE and meant.recorded and meant.recorded.host == address.host
    return Address(meant.endpoint.host, address.port) if left_behind or is_dead(cluster, copy, address) else None


def _probes(cluster: Cluster, hosts: Iterable[str], address: Address) -> Iterator[Request]:
    return (Request(host, f"konnectivity {address}", _path(cluster, host, address).probe()) for host in hosts)


def collect(cluster: Cluster) -> Iterator[Request]:
    for copy, address in agents(cluster):
        if is_reachable_from_nodes(copy, address):
            # One node is enough while it works, and spares the others a second visit.
            yield from _probes(cluster, copy.hosts if is_dead(cluster, copy, address) else copy.hosts[:1], address)
            if new := target(cluster, copy, address):
                yield from _probes(cluster, copy.hosts, new)
