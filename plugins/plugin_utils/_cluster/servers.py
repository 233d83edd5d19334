"""Which nodes were not checked, and which API servers are down, are slow or have lost their address."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ...module_utils._errors import InputError
from .._base.address import Address, as_ip, parse_server, split_address
from .._base.text import counted
from .._base.x509 import Certificate
from .._installers.model import CONTROL_PLANE_LABEL
from .cluster import Cluster, derived
from .node import Node
from .path import Attempt, Reach, State

# What a server that is down looks like, directly or through a load balancer.
SILENT = (State.NO_ROUTE, State.REFUSED, State.TIMEOUT, State.NO_TLS, State.UNHEALTHY)
ADVERTISED = "the API server's --advertise-address"


@dataclass(frozen=True)
class Absent:
    # The inventory's name for it if it has one, and then any other.
    names: tuple[str, ...]
    control_plane: bool
    # Whether the run tried to examine it.
    tried: bool
    accepted: bool

    @property
    def name(self) -> str:
        return self.names[0]


def accepts(cluster: Cluster, *names: str) -> bool:
    return not set(cluster.settings.accept_unchecked).isdisjoint(("all", "true", "True", *names))


@derived
def absent_nodes(cluster: Cluster) -> list[Absent]:
    """The cluster's Nodes and the inventory's hosts that were not examined, each once."""
    context = cluster.context
    failed = [host for host in context.hosts if "files" not in (cluster.reading(host, "survey") or {})]
    tried = {*failed, *context.lost}
    unmatched = dict.fromkeys([*failed, *context.lost, *context.excluded])
    by_address = {cluster.snapshot.hosts.get(host, {}).get("address"): host for host in unmatched}
    examined, found = {node.node_name for node in cluster.nodes.values()}, []
    for item in cluster.items("nodes") or []:
        name = item["metadata"]["name"]
        if name not in examined:
            aliases = [name, *(entry["address"] for entry in item.get("status", {}).get("addresses", []))]
            hosts = (alias if alias in unmatched else by_address.get(alias) for alias in aliases)
            host = next(filter(None, hosts), name)
            unmatched.pop(host, None)
            names = tuple(dict.fromkeys([host, name]))
            is_control_plane = CONTROL_PLANE_LABEL in item["metadata"].get("labels", {})
            found.append(Absent(names, is_control_plane, host in tried, accepts(cluster, *names)))
    # With the Node list at hand, a host that is not on it holds up nothing.
    if not cluster.items("nodes"):
        for host in unmatched:
            found.append(Absent((host,), context.hosts.get(host) != "worker", host in tried, accepts(cluster, host)))
    return found


def unchecked_nodes(cluster: Cluster) -> str | None:
    """Why a value that every node shares cannot be written now."""
    if names := [absent.name for absent in absent_nodes(cluster) if not absent.accepted]:
        shown = ",".join(names) if len(names) <= 10 else "all"
        return (
            f"{counted(len(names), 'node')} could not be checked ({', '.join(names[:10])}), and every node uses this "
            f"value. Add them to the play, or set -e apiwire_accept_unchecked={shown}"
        )
    if cluster.items("nodes") is None and not accepts(cluster):
        return "the cluster's list of Nodes could not be read, so some may not have been checked"
    return None


@derived
def _on_own_node(cluster: Cluster) -> dict[str, Reach]:
    """How each API server answers there. kubeadm's certificate lacks 127.0.0.1, which would hide any later fault."""
    nodes = [node for node in cluster.control_plane if "apiserver" not in node.not_running]
    return {
        node.name: cluster.reach(node.name, node.own_server, name="kubernetes") for node in nodes if node.own_server
    }


@derived
def down_servers(cluster: Cluster) -> dict[str, Attempt]:
    """By host, how each API server fails that does not answer on its own node."""
    return {host: reach.worst for host, reach in _on_own_node(cluster).items() if reach.state in SILENT}


@derived
def slow_servers(cluster: Cluster) -> list[str]:
    """The hosts whose API server is slow even on its own node, where no network or load balancer is to blame."""
    return [
        host
        for host, reach in _on_own_node(cluster).items()
        if reach.is_late or (reach.works and any(attempt.late for attempt in reach.attempts))
    ]


def is_slow(cluster: Cluster, reach: Reach) -> bool:
    """Connections run out of time, and answers that were slow show that more time may be all that they need."""
    slow_answers = any(attempt.late and attempt.state is State.OK for attempt in reach.attempts)
    return reach.is_late and (slow_answers or bool(slow_servers(cluster)))


@derived
def sees_every_server(cluster: Cluster) -> bool:
    """Whether the run examined the whole control plane. Only then is an address known to be no API server's."""
    return bool(cluster.control_plane) and not any(absent.control_plane for absent in absent_nodes(cluster))


@derived
def shared_addresses(cluster: Cluster) -> set[Address]:
    """Those that several API servers advertise, as they do a virtual address."""
    counted = Counter(node.advertised for node in cluster.control_plane)
    return {address for address, count in counted.items() if address and count > 1}


def backend_node(cluster: Cluster, attempt: Attempt) -> str | None:
    """The node whose API server met this attempt, by what it answered or else by its certificate."""
    try:
        if attempt.backend and (name := cluster.api_servers.get(parse_server(attempt.backend))):
            return name
    except InputError:
        pass
    owners = served_by(cluster).get(attempt.certificate, []) if attempt.certificate else []
    return owners[0] if len(owners) == 1 else None


@derived
def served_by(cluster: Cluster) -> dict[Certificate, list[str]]:
    """The certificates that the examined API servers present, each with its nodes."""
    found: dict[Certificate, list[str]] = {}
    for node in cluster.control_plane:
        if certificate := cluster.served(node):
            found.setdefault(certificate, []).append(node.node_name)
    return found


def bound_addresses(cluster: Cluster, node: Node) -> Iterator[tuple[str, str]]:
    """The addresses that this node's programs need it to have, each with the setting that holds it."""
    # Behind NAT or on a virtual address, the advertised one is on no interface and works all the same.
    # While the server is down, a failure there shows nothing.
    if node.advertised and node.name not in down_servers(cluster):
        reach = cluster.reach(node.name, node.advertised)
        if reach.checked and not reach.partly_ours and not is_slow(cluster, reach):
            yield node.advertised.host, ADVERTISED
    for manifest in node.manifests.values():
        if manifest.name == "etcd":
            for url in manifest.flags.get("listen-peer-urls", "").split(","):
                yield url.partition("://")[2].rpartition(":")[0].strip("[]"), "etcd's --listen-peer-urls"
    for address in node.node_ips:
        yield address, "the kubelet's --node-ip"


def has_bound_address(cluster: Cluster, node: Node) -> bool:
    """Whether etcd or the kubelet is set to an address that the node does have."""
    own = {as_ip(address) for address in node.survey["addresses"]}
    return any(
        (address := as_ip(text)) in own and address and not address.is_loopback
        for text, _ in bound_addresses(cluster, node)
    )


@derived
def lost_addresses(cluster: Cluster) -> dict[str, dict[str, list[str]]]:
    """By host, the addresses that it no longer has, each with the settings that still hold it."""
    lost: dict[str, dict[str, list[str]]] = {}
    for node in cluster.nodes.values():
        own = {as_ip(address) for address in node.survey["addresses"]}
        for text, setting in bound_addresses(cluster, node) if own else ():
            address = as_ip(text)
            if address and address not in own and not (address.is_loopback or address.is_unspecified):
                lost.setdefault(node.name, {}).setdefault(str(address), []).append(setting)
    return lost


@derived
def dead_addresses(cluster: Cluster) -> set[Address]:
    """The addresses of API servers that are down or have moved. Each has a finding of its own."""
    names = {cluster.nodes[host].node_name for host in down_servers(cluster)}
    lost = {address for addresses in lost_addresses(cluster).values() for address in addresses}
    found = {address for address, name in cluster.api_servers.items() if name in names or address.host in lost}
    return found - shared_addresses(cluster)


def issuers(node: Node) -> dict[str, str]:
    """The issuers of a node's API server that are URLs, each with its host."""
    written = node.manifests[node.api_server_manifest].flags if node.api_server_manifest else {}
    found = {}
    for flags in (written, node.api_server_flags):
        for url in flags.get("service-account-issuer", "").split(","):
            with contextlib.suppress(InputError):
                if url.startswith("https://"):
                    found[url] = split_address(url.split("/")[2])[0]
    return found


@derived
def server_addresses(cluster: Cluster) -> dict[str, Address]:
    """By node, the address at which others should reach its API server."""
    found = {name: address for address, name in reversed(cluster.api_servers.items()) if as_ip(address.host)}
    found.update({node.node_name: node.advertised for node in cluster.control_plane if node.advertised})
    return dict(sorted(found.items()))
