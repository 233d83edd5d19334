"""Which nodes have, or are to have, another address than their settings hold, and which address that is."""

from __future__ import annotations

import ipaddress
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..._base.address import Address, as_ip
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent
from ..._cluster.moves import is_at_work, open_moves
from ..._cluster.node import Node
from ..._cluster.requests import Request
from ..._cluster.servers import ADVERTISED, bound_addresses, has_bound_address, lost_addresses, shared_addresses
from ..etcd.members import Instance, instances

RULE = "node-address-changed"
KUBEADM_CONFIG = "ConfigMap/kube-system/kubeadm-config"
_NETWORK = "routes"
# What container runtimes and pod networks call their devices.
_VIRTUAL = re.compile(
    r"cni|docker|br-[0-9a-f]{12}|virbr|podman|nerdctl|flannel|cali|tunl|vxlan|wireguard\.cali|cilium|lxc|weave"
    r"|antrea|ovn|kube-|nodelocaldns"
)


@dataclass(frozen=True)
class Change:
    host: str
    old: str
    # None if it is not evident, and then `question` says why.
    new: str | None
    question: str | None = None
    # The settings that hold the old address. Empty where a run that was cut short has written them all.
    settings: tuple[str, ...] = ()
    # The node still has the old address.
    is_planned: bool = False
    # A run has begun to make it.
    is_begun: bool = False


def usable_addresses(node: Node) -> list[str]:
    return [
        text for text in node.survey["addresses"] if (ip := as_ip(text)) and not (ip.is_loopback or ip.is_link_local)
    ]


def declared_address(cluster: Cluster, host: str) -> str | None:
    """apiwire_node_address, or else kubespray's `ip`."""
    address = as_ip(cluster.snapshot.hosts.get(host, {}).get("node_address") or "")
    return str(address) if address else None


@derived
def _etcd_by_host(cluster: Cluster) -> dict[str, list[Instance]]:
    by_host: dict[str, list[Instance]] = {}
    for instance in instances(cluster):
        by_host.setdefault(instance.host, []).append(instance)
    return by_host


def etcd_on(cluster: Cluster, host: str) -> list[Instance]:
    return _etcd_by_host(cluster).get(host, [])


def _is_alike(first: str, second: str) -> bool:
    return (":" in first) == (":" in second)


def _virtual_addresses(node: Node) -> set[str]:
    """A node holds these only for as long as it leads."""
    announced = (manifest.env.get(name) for manifest in node.manifests.values() for name in ("address", "vip_address"))
    own_port = node.own_server.port if node.own_server else None
    clients = (client.address for client in node.clients.values() if client.address.port != own_port)
    return {*filter(None, announced), *(address.host for address in clients)}


@derived
def _common_addresses(cluster: Cluster) -> set[str]:
    """Those that tell no node from another, such as the one that a hypervisor's NAT gives every VM."""
    counts = Counter(address for node in cluster.nodes.values() for address in node.survey["addresses"])
    return {
        *(address for address, count in counts.items() if count > 1),
        *(at.host for at in shared_addresses(cluster)),
    }


def _candidates(cluster: Cluster, node: Node, old: str) -> list[str]:
    virtual, common = _virtual_addresses(node), _common_addresses(cluster)
    own = (address for address in usable_addresses(node) if address not in virtual and address not in common)
    return [address for address in own if _is_alike(address, old)]


def _evident(cluster: Cluster, node: Node, old: str) -> list[str]:
    """Those on a network of the host's own. If any is on the old address's network, the others are for other ends."""
    candidates = _candidates(cluster, node, old)
    routes = (cluster.reading(node.name, _NETWORK) or {}).get("routes")
    if len(candidates) < 2 or routes is None:
        return candidates
    links = (route for route in routes if route["direct"] and not _VIRTUAL.match(route["device"]))
    networks = [network for route in links if (network := ipaddress.ip_network(route["network"], False)).prefixlen]
    beside_old = [network for network in networks if ipaddress.ip_address(old) in network]
    return [text for text in candidates if any(ipaddress.ip_address(text) in at for at in beside_old or networks)]


def choose_address(cluster: Cluster, node: Node, old: str) -> tuple[str | None, str | None]:
    """The new address, or the question. An inventory that still has the old address says nothing of the new."""
    declared = declared_address(cluster, node.name)
    if declared and declared != old and _is_alike(declared, old):
        if declared in usable_addresses(node):
            return declared, None
        return None, f"The inventory gives it {declared}, which it does not have either."
    evident = _evident(cluster, node, old)
    if len(evident) == 1:
        return evident[0], None
    if choices := evident or _candidates(cluster, node, old):
        return None, f"Which of {some(choices)} is its address now?"
    return None, "It has no other address of that kind."


def pinned_in(cluster: Cluster, node: Node, address: str) -> list[str]:
    """The kubeadm configurations that give this address to every API server."""
    configs = {KUBEADM_CONFIG: cluster.kubeadm, **node.kubeadm_files}
    pinned = {place: one.api_server_args.get("advertise-address", "") for place, one in configs.items() if one}
    return [place for place, value in pinned.items() if as_ip(value) == as_ip(address)]


def is_wrong_flag(cluster: Cluster, node: Node, old: str) -> bool:
    """The flag is at fault, and not the node, if others have it too or the node's other programs have an address."""
    if lost_addresses(cluster)[node.name][old] != [ADVERTISED]:
        return False
    shared = node.advertised in shared_addresses(cluster)
    return bool(pinned_in(cluster, node, old)) or shared or has_bound_address(cluster, node)


@derived
def _lost(cluster: Cluster) -> list[tuple[Node, str, list[str]]]:
    return [
        (cluster.nodes[host], old, settings)
        for host, addresses in lost_addresses(cluster).items()
        for old, settings in addresses.items()
        if not is_wrong_flag(cluster, cluster.nodes[host], old)
    ]


def _planned(cluster: Cluster, node: Node) -> Change | None:
    """A node whose programs are on several networks may well have the declared address for just one of them."""
    declared, own = declared_address(cluster, node.name), usable_addresses(node)
    if not declared or declared not in own or node.name in lost_addresses(cluster):
        return None
    bound = list(bound_addresses(cluster, node))
    if node.advertised and node.advertised not in shared_addresses(cluster):
        bound.insert(0, (node.advertised.host, ADVERTISED))
    held = {address for address, _ in bound if address in own and _is_alike(address, declared)}
    if len(held) != 1 or declared in held:
        return None
    (old,) = held
    settings = tuple(dict.fromkeys(setting for address, setting in bound if address == old))
    return Change(node.name, old, declared, settings=settings, is_planned=True)


@derived
def changes(cluster: Cluster) -> list[Change]:
    """A move that was begun keeps the address that it chose."""
    found = {}
    for node, old, settings in _lost(cluster):
        found[node.name, old] = Change(
            node.name, old, *choose_address(cluster, node, old), tuple(dict.fromkeys(settings))
        )
    for node in cluster.nodes.values():
        if change := _planned(cluster, node):
            found[node.name, change.old] = change
    for host, old, new in open_moves(cluster) if not is_at_work(cluster) else ():
        held = found[host, old].settings if (host, old) in found else ()
        found[host, old] = Change(host, old, new, None, held, old in cluster.nodes[host].survey["addresses"], True)
    return list(found.values())


@derived
def _endpoint_addresses(cluster: Cluster) -> set[str]:
    if not (endpoint := intent(cluster).endpoint):
        return set()
    return {endpoint.host, *(ip for host in cluster.nodes for ip in cluster.reach(host, endpoint).addresses)}


def is_endpoint(cluster: Cluster, change: Change) -> bool:
    """The endpoint is this node's address, or a name for it."""
    return not _endpoint_addresses(cluster).isdisjoint((change.old, change.new))


def old_servers(cluster: Cluster, change: Change) -> list[Address]:
    """Where a control-plane node's API server and etcd's peer listener were."""
    node = cluster.nodes[change.host]
    ports = [node.advertised.port] if node.advertised else []
    ports += [at.port for instance in etcd_on(cluster, node.name) for at in instance.addresses(["listen-peer-urls"])]
    return [Address(change.old, port) for port in dict.fromkeys(ports)]


def collect(cluster: Cluster) -> Iterator[Request]:
    for node, old, _ in _lost(cluster):
        if len(_candidates(cluster, node, old)) > 1:
            yield Request(node.name, _NETWORK, {"op": "network", "ports": []}, optional=True)
        for address in old_servers(cluster, Change(node.name, old, None)):
            spec = {"op": "probe", "server": address.url, "path": None}
            yield Request(node.name, f"vacancy {address}", spec, optional=True)
