"""Whether steps would give the cluster a single point of failure that it does not have now."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .._base.address import LOCALHOST, Address
from .._base.rounds import API
from .._base.text import some
from .._checks.local_proxy.collect import local_proxies
from .._cluster.cluster import Cluster, derived
from .._cluster.copies import Copy, Use, copies
from .model import Step

# Nothing that runs depends on these, and kubespray gives them the first control-plane node.
_PEOPLE = ("admin", "super-admin", "root")


class Loss(NamedTuple):
    # The end of a sentence about the step's subject.
    what: str
    # Some node would reach no API server at all.
    is_outage: bool = False


@derived
def api_server_nodes(cluster: Cluster) -> frozenset[str]:
    return frozenset(cluster.api_servers.values())


def _behind(cluster: Cluster, host: str, addresses: Iterable[Address]) -> set[str]:
    """The nodes whose API servers these lead to from a host. A load balancer is taken to lead to all."""
    node, found = cluster.nodes[host], set[str]()
    for address in addresses:
        reach, is_local = cluster.reach(host, address), address.host in LOCALHOST
        if reach.checked and not reach.partly_ours:
            continue
        if is_local and node.own_server and node.own_server.port == address.port:
            found.add(node.node_name)
        elif is_local and (proxy := node.local_proxy(address.port)):
            found |= _behind(cluster, host, (one for one in proxy[1].upstreams if one.host not in LOCALHOST))
        else:
            single = cluster.server_at(address, [host])
            found |= {single} if single else api_server_nodes(cluster)
    return found


def _loss(cluster: Cluster, hosts: Sequence[str], old: Sequence[Address], new: Sequence[Address]) -> Loss | None:
    def is_exposed(host: str, servers: set[str]) -> bool:
        return len(servers) < 2 and servers != {cluster.nodes[host].node_name}

    before = {host: _behind(cluster, host, old) for host in hosts}
    # Any server is a gain for a value that leaves some node with none.
    if not all(before.values()):
        return None
    after = {host: _behind(cluster, host, new) for host in hosts}
    if cut_off := [host for host in hosts if not after[host]]:
        return Loss(f"would leave {some(cut_off)} with no API server", is_outage=True)
    if exposed := [host for host in hosts if is_exposed(host, after[host]) and not is_exposed(host, before[host])]:
        return Loss(f"would leave {some(exposed)} with the API server on {min(after[exposed[0]])} alone")
    return None


@derived
def _copies_at(cluster: Cluster) -> dict[tuple[str, str], list[Copy]]:
    found: dict[tuple[str, str], list[Copy]] = {}
    for copy in copies(cluster):
        found.setdefault((copy.held.place, copy.subject), []).append(copy)
    return found


@derived
def _upstreams_at(cluster: Cluster) -> dict[tuple[str, str], list[tuple[Address, ...]]]:
    found: dict[tuple[str, str], list[tuple[Address, ...]]] = {}
    for proxy in local_proxies(cluster):
        found.setdefault((proxy.host, proxy.path), []).append(proxy.upstreams)
    return found


def _losses(cluster: Cluster, step: Step, servers: Sequence[Address]) -> Iterator[Loss | None]:
    at = _copies_at(cluster)
    for copy in at.get((step.place, step.subject)) or at.get((API, step.subject), []):
        if copy.written != step.before or copy.address is None:
            continue
        if not servers and copy.use is Use.FUTURE and len(api_server_nodes(cluster)) > 1:
            yield Loss("would name no endpoint, which kubeadm needs for more than one control-plane node")
        elif servers and copy.use in (Use.NODE, Use.EVERY_NODE) and copy.client not in _PEOPLE and not copy.listed:
            yield _loss(cluster, copy.hosts, [copy.address], servers)
    for upstreams in _upstreams_at(cluster).get((step.place, step.subject), []):
        yield _loss(cluster, [step.place], upstreams, servers)


def losses(cluster: Cluster, steps: Iterable[Step]) -> list[Loss]:
    """The gravest first, each as a sentence without its full stop."""
    found = (
        loss._replace(what=f"{step.subject} {loss.what}")
        for step in steps
        if step.servers is not None and cluster.nodes
        for loss in _losses(cluster, step, step.servers)
        if loss
    )
    return sorted(dict.fromkeys(found), key=lambda loss: not loss.is_outage)
