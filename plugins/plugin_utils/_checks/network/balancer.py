"""A load balancer that reaches only one of several API servers.

That all connections meet one server proves nothing: so they do with a standby, a hash of the source, or the fewest
connections. But the other servers can tell such a load balancer: it checks their health, or keeps them busier.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import cast

from ....module_utils._balancer import Callers
from ..._base.address import LOCALHOST, Address, is_loopback
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.requests import Request
from ..._cluster.servers import backend_node, down_servers, sees_every_server, server_addresses, shared_addresses
from ..finding import WARNING, Finding, FixStep, OutOfScope, rule
from .vip import FRAGILE, reaches, shared_address, vips

_CALLERS = "callers"
# A node's own probes make at least this many connections.
_FEWEST = 4


@derived
def _servers(cluster: Cluster) -> dict[str, Node]:
    """By name, the nodes whose API servers are up and can be told apart."""
    if shared_addresses(cluster) or not sees_every_server(cluster):
        return {}
    nodes = (node for node in cluster.control_plane if node.advertised and node.name not in down_servers(cluster))
    return {node.node_name: node for node in nodes}


@derived
def _only_backend(cluster: Cluster) -> str | None:
    """The API server that met every connection, while others are up."""
    address, reached = shared_address(cluster), reaches(cluster)
    if not address or len(_servers(cluster)) < 2 or not all(reach.works for reach in reached.values()):
        return None
    # A node-local proxy's upstreams, and a name for one node, have rules of their own.
    if address.host in LOCALHOST or cluster.server_at(address, list(reached)):
        return None
    met = {backend_node(cluster, attempt) for reach in reached.values() for attempt in reach.attempts}
    return next((name for name in _servers(cluster) if met == {name}), None)


def _is_on_a_node(cluster: Cluster) -> bool:
    return any(vip.holders for vip in vips(cluster))


def collect(cluster: Cluster) -> Iterator[Request]:
    if _only_backend(cluster) and not _is_on_a_node(cluster):
        for node in _servers(cluster).values():
            own = server_addresses(cluster)[node.node_name]
            spec = {"op": "callers", "port": own.port, "family": "ipv6" if ":" in own.host else "ipv4"}
            yield Request(node.name, _CALLERS, spec, optional=True)


def _sources(cluster: Cluster, reading: Callers) -> set[str]:
    """Where the load balancer's connections come from. Empty if it passes its clients' addresses on."""
    callers = Counter(reading["open"]) + Counter(reading["ended"])
    front = {ip for reach in reaches(cluster).values() for ip in reach.addresses if not is_loopback(ip)}
    if seen := front & callers.keys():
        return seen
    nodes = {ip for node in cluster.nodes.values() for ip in node.survey["addresses"]}
    listed = (item.get("status", {}).get("addresses", []) for item in cluster.items("nodes") or [])
    nodes.update(entry["address"] for entries in listed for entry in entries)
    fewest = max(_FEWEST, len(cluster.nodes))
    return {ip for ip, count in callers.items() if count >= fewest and ip not in nodes}


def _is_in_use(sources: set[str], other: Callers, chosen: Callers) -> bool:
    """Connections that are merely open may date from before the server was taken out."""
    theirs, its = (sum(reading["open"].get(source, 0) for source in sources) for reading in (other, chosen))
    return theirs > its or not sources.isdisjoint(other["ended"])


def _finding(cluster: Cluster, address: Address, only: str, evidence: str, steps: list[FixStep]) -> Finding:
    cause = f"Every connection to it met {only}, so the nodes may lose the API with {only}. {evidence}"
    fix = "Have the load balancer use every API server."
    expected = ", ".join(_servers(cluster))
    return Finding(FRAGILE, WARNING, str(address), cause, fix, expected=expected, found=only, steps=steps)


def _others(cluster: Cluster, only: str) -> dict[str, Address]:
    return {name: server_addresses(cluster)[name] for name in _servers(cluster) if name != only}


def _by_callers(cluster: Cluster, address: Address, only: str) -> Finding | OutOfScope:
    subject, met = f"whether {address} fails over", f"Every connection met {only}"
    nodes = _servers(cluster).items()
    readings = {name: cast("Callers", cluster.reading(node.name, _CALLERS) or {}) for name, node in nodes}
    # An API server always has callers, if only itself. So where there are none, connections are not tracked.
    if unread := [name for name, reading in readings.items() if not reading.get("open")]:
        return OutOfScope(subject, f"{met}, and `conntrack -L` did not show who calls {some(unread)}.")
    if not (sources := _sources(cluster, readings[only])):
        return OutOfScope(subject, f"{met}, where the load balancer's own address was not seen.")
    others = _others(cluster, only)
    if called := [name for name in others if _is_in_use(sources, readings[name], readings[only])]:
        return OutOfScope(subject, f"{met}. The load balancer connects to {some(called)} too, as it does to a standby.")
    steps = [
        FixStep(f"On the load balancer, see that it can reach {name}.", f"curl -gk -m 5 '{server.url}/readyz'")
        for name, server in others.items()
    ]
    backends = ", ".join(map(str, others.values()))
    steps.append(FixStep(f"Open the firewall for any that it cannot, and see that its backends include {backends}."))
    evidence = (
        f"The load balancer, {some(sorted(sources))}, makes no new connection to {some(list(others))}, "
        "not even for a health check."
    )
    return _finding(cluster, address, only, evidence, steps)


def _by_files(cluster: Cluster, address: Address, only: str) -> Finding | None:
    """The load balancer moves with a virtual address. It may well lead each node to its own API server alone."""
    led_to, paths = set(), {}
    for node in cluster.nodes.values():
        for path, listeners in node.proxy_files.items():
            for listener in listeners:
                if any(at.port == address.port and not at.is_loopback for at in listener.listen):
                    paths[node.name] = path
                    led_to |= {
                        node.node_name if at.is_loopback else cluster.api_servers.get(at) for at in listener.upstreams
                    }
    if led_to != {only} or not all({*vip.holders, *vip.announcers} <= paths.keys() for vip in vips(cluster)):
        return None
    backends = ", ".join(map(str, _others(cluster, only).values()))
    steps = [FixStep(f"On {host}, add {backends} to {path}, and reload the proxy.") for host, path in paths.items()]
    return _finding(cluster, address, only, f"The proxy on {some(list(paths))} has no other backend.", steps)


@rule(FRAGILE)
def balancer_reaches_several_servers(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    if (only := _only_backend(cluster)) and (address := shared_address(cluster)):
        if not _is_on_a_node(cluster):
            yield _by_callers(cluster, address, only)
        elif finding := _by_files(cluster, address, only):
            yield finding
