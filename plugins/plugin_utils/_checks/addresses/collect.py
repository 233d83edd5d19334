"""Which nodes have another address than their settings hold, and which address that is."""

from __future__ import annotations

import ipaddress
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ..._base.address import as_ip
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.requests import Request
from ..._cluster.servers import ADVERTISED, has_bound_address, lost_addresses, shared_addresses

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
    # None if it is not evident.
    new: str | None
    # Those that hold the old address.
    settings: tuple[str, ...]


def usable_addresses(node: Node) -> list[str]:
    return [
        text for text in node.survey["addresses"] if (ip := as_ip(text)) and not (ip.is_loopback or ip.is_link_local)
    ]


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


def new_address(cluster: Cluster, node: Node, old: str) -> str | None:
    evident = _evident(cluster, node, old)
    return evident[0] if len(evident) == 1 else None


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
def changes(cluster: Cluster) -> list[Change]:
    return [
        Change(host, old, new_address(cluster, cluster.nodes[host], old), tuple(dict.fromkeys(settings)))
        for host, addresses in lost_addresses(cluster).items()
        for old, settings in addresses.items()
        if not is_wrong_flag(cluster, cluster.nodes[host], old)
    ]


def files_holding(cluster: Cluster, change: Change) -> list[str]:
    """Empty for an IPv6 address, which has many spellings."""
    return list((cluster.reading(change.host, f"files with {change.old}") or {}).get("files", []))


def collect(cluster: Cluster) -> Iterator[Request]:
    for host, addresses in lost_addresses(cluster).items():
        for old in addresses:
            yield Request(host, f"files with {old}", {"op": "address_files", "address": old}, optional=True)
            if len(_candidates(cluster, cluster.nodes[host], old)) > 1:
                yield Request(host, _NETWORK, {"op": "network", "ports": []}, optional=True)
