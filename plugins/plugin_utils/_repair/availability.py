"""Whether steps would give the cluster a single point of failure that it does not have now."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._base.address import LOCALHOST, Address
from .._base.rounds import API
from .._base.text import some
from .._cluster.cluster import Cluster, derived
from .._cluster.copies import Copy, Use, copies
from .model import Hooks, Redirect, Step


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
    node, servers = cluster.nodes[host], set[str]()
    for address in addresses:
        reach, is_local = cluster.reach(host, address), address.host in LOCALHOST
        if reach.checked and not reach.partly_ours:
            continue
        if is_local and node.own_server and node.own_server.port == address.port:
            servers.add(node.node_name)
        elif is_local and (proxy := node.local_proxy(address.port)):
            remote = (upstream for upstream in proxy[1].upstreams if upstream.host not in LOCALHOST)
            servers |= _behind(cluster, host, remote)
        else:
            single = cluster.server_at(address, [host])
            servers |= {single} if single else api_server_nodes(cluster)
    return servers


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


def _location(place: str, target: Mapping[str, Any]) -> tuple[str, str]:
    return (place, target["file"]) if "file" in target else (API, target["object"])


@derived
def _copies_at(cluster: Cluster) -> dict[tuple[str, str], list[Copy]]:
    by_location: dict[tuple[str, str], list[Copy]] = {}
    for copy in copies(cluster):
        by_location.setdefault(_location(copy.edit_target.place, copy.edit_target.target), []).append(copy)
    return by_location


def _losses(cluster: Cluster, hooks: Hooks, step: Step, redirect: Redirect) -> Iterator[Loss | None]:
    location, servers = _location(step.place, redirect.target), redirect.servers
    for copy in _copies_at(cluster).get(location, []):
        if copy.written != step.before or copy.address is None:
            continue
        if not servers and copy.use is Use.FUTURE and len(api_server_nodes(cluster)) > 1:
            yield Loss("would name no endpoint, which kubeadm needs for more than one control-plane node")
        elif servers and copy.use in (Use.NODE, Use.EVERY_NODE) and not copy.is_personal and not copy.listed:
            yield _loss(cluster, copy.hosts, [copy.address], servers)
    for upstreams in hooks.upstreams(cluster).get(location, []):
        yield _loss(cluster, [step.place], upstreams, servers)


def losses(cluster: Cluster, hooks: Hooks, steps: Iterable[Step]) -> list[Loss]:
    """The gravest first, each as a sentence without its full stop."""
    sentences = (
        loss._replace(what=f"{step.subject} {loss.what}")
        for step in steps
        if step.redirect and cluster.nodes
        for loss in _losses(cluster, hooks, step, step.redirect)
        if loss
    )
    return sorted(dict.fromkeys(sentences), key=lambda loss: not loss.is_outage)
