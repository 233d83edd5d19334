"""The two gates that stand before a move."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...module_utils._errors import InputError
from ...module_utils._journal import Action
from .._base.address import Address
from .._base.text import some
from .._cluster.cluster import Cluster
from .._cluster.intent import intent
from .._cluster.node import Node
from .._cluster.requests import node_path
from .._formats.proxy_variables import choose_proxy
from .model import Gate, Hooks, Phase, Reload, Step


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
