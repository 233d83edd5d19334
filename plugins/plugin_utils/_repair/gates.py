"""Whether a move is safe: the two gates that its address must pass, and what it would cost in availability."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...module_utils._errors import InputError
from ...module_utils._journal import Action
from .._base.address import LOCALHOST, Address
from .._base.rounds import API
from .._base.text import some
from .._cluster.cluster import Cluster, derived
from .._cluster.copies import Copy, Use, copies
from .._cluster.intent import intent
from .._cluster.node import Node
from .._cluster.requests import node_path
from .._formats.proxy_variables import choose_proxy
from .model import Gate, Hooks, Phase, Redirect, Reload, Step


class Loss(NamedTuple):
    """A single point of failure that a step would bring, and that the cluster does not have now."""

    # The end of a sentence about the step's subject.
    what: str
    # Some node would reach no API server at all.
    is_outage: bool = False


def first_gate(cluster: Cluster, hosts: Sequence[str], address: Address) -> str | None:
    """Why nothing may be written towards an address: it does not lead every one of these hosts to this cluster."""
    if not hosts:
        return f"no node was examined, so nothing shows that {address} works from the nodes"
    if str(address) in cluster.context.declared.external_endpoints and address != intent(cluster).recorded:
        return f"apiwire_external_endpoints lists {address}, and no node is ever pointed at an external address"
    failing = [host for host in hosts if not cluster.reach(host, address).ours]
    if not failing:
        return None
    why = cluster.reach(failing[0], address).worst.why
    return f"{address} does not lead to this cluster from {some(failing)}. {why}"


def _client_checks(hooks: Hooks, node: Node, gate: Gate, reaches: Action) -> Iterator[Action]:
    """A process may have a proxy or an address filter that a plain connection from its node does not meet."""
    if not gate.client or gate.client in node.not_running or not (process := node.process(gate.client)):
        return
    client, proxy = node.clients.get(gate.client), None
    with contextlib.suppress(InputError):  # Go passes over a value that it cannot parse.
        proxy = choose_proxy(gate.address, (client and client.config.proxy_url) or "", process["env"])
    yield {**reaches, "op": "client_reaches", "process": gate.client, "proxy": proxy.source if proxy else None}
    yield from hooks.restart_checks.get(gate.client, ())


def second_gate(cluster: Cluster, hooks: Hooks, gates: Iterable[Gate]) -> list[Step]:
    """Steps that change nothing, and fail unless the address verifies in full on connection after connection."""
    authority = "".join(certificate.pem for certificate in cluster.authority)
    samples = min(4 * max(len(cluster.control_plane), 1), 20) if len(cluster.nodes) <= 20 else 4
    checks: dict[Gate, list[Action]] = {}
    for gate in dict.fromkeys(gates):
        node = cluster.nodes[gate.host]
        reaches: Action = {
            "op": "reaches",
            "server": gate.address.url,
            "server_name": gate.server_name,
            "ca": authority,
            "credential": node_path(cluster, gate.host, gate.address).credential,
            "samples": samples,
        }
        checks.setdefault(replace(gate, client=None), [reaches]).extend(_client_checks(hooks, node, gate, reaches))
    title = "Check that {} verifies in full".format
    return [
        Step(Phase.GATE, gate.host, title(gate.address), str(gate.address), reload=Reload(listed), together=True)
        for gate, listed in checks.items()
    ]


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
