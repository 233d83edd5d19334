"""What lies on a node between its clients and the API servers: a local proxy, and /etc/hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..._base.address import LOCALHOST, Address, as_ip
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent, is_alive
from ..._cluster.node import PROXY_PROGRAMS, Node
from ..._cluster.requests import Request, probe
from ..._cluster.servers import backend_node, sees_every_server, server_addresses
from ..._cluster.wiring import addresses_in_use
from ..._formats.hosts_file import read_hosts


@dataclass(frozen=True)
class LocalProxy:
    host: str
    path: str
    address: Address
    upstreams: tuple[Address, ...]


def _has_other_listener(cluster: Cluster, node: Node, address: Address) -> bool:
    """Whether the port belongs to a program that is neither nginx nor haproxy, so that their files are leftovers."""
    if node.proxy_processes(address.port):
        return False
    # kubespray leaves the file behind when a worker becomes a control-plane node.
    if node.own_server == Address("127.0.0.1", address.port):
        return True
    # Only root sees the sockets of another user's process.
    hidden = any(process["name"] in PROXY_PROGRAMS and not process["listens"] for process in node.survey["processes"])
    path = node.proxy_path(address.port)
    return cluster.reach(node.name, address).partly_ours and not hidden and not (path and node.mounts(path))


def expect_a_proxy(cluster: Cluster, node: Node, addresses: Iterable[Address]) -> list[Address]:
    """Those of these addresses at which a client expects an nginx or haproxy on its node, one for each port."""
    by_port = {address.port: address for address in addresses if address.host in LOCALHOST}
    return [address for address in by_port.values() if not _has_other_listener(cluster, node, address)]


@derived
def proxy_addresses(cluster: Cluster) -> dict[str, list[Address]]:
    return {
        host: expect_a_proxy(cluster, cluster.nodes[host], used) for host, used in addresses_in_use(cluster).items()
    }


@derived
def local_proxies(cluster: Cluster) -> list[LocalProxy]:
    """Only those that a client of the cluster connects to. The same file may serve other ends."""
    return [
        LocalProxy(host, local[0], address, tuple(local[1].upstreams))
        for host, addresses in proxy_addresses(cluster).items()
        for address in addresses
        if (local := cluster.nodes[host].local_proxy(address.port))
    ]


@derived
def upstreams_by_file(cluster: Cluster) -> dict[tuple[str, str], list[tuple[Address, ...]]]:
    upstreams: dict[tuple[str, str], list[tuple[Address, ...]]] = {}
    for proxy in local_proxies(cluster):
        upstreams.setdefault((proxy.host, proxy.path), []).append(proxy.upstreams)
    return upstreams


@dataclass(frozen=True)
class Upstreams:
    """How a proxy's upstreams differ from the API servers."""

    stale: tuple[Address, ...]
    missing: tuple[Address, ...]


def _compare(cluster: Cluster, proxy: LocalProxy) -> Upstreams:
    stale, covered, endpoint = [], set(), intent(cluster).endpoint
    for upstream in proxy.upstreams:
        reach = cluster.reach(proxy.host, upstream)
        if name := cluster.api_servers.get(upstream) or cluster.server_at(upstream, [proxy.host]):
            covered.add(name)
        elif upstream == endpoint:
            covered.update(server_addresses(cluster))
        elif reach.partly_ours:
            # A second address of one node, or else a load balancer.
            met = {backend_node(cluster, attempt) or "" for attempt in reach.attempts}
            covered.update(met if len(met) == 1 and "" not in met else server_addresses(cluster))
        elif reach.checked:
            stale.append(upstream)
    missing = [address for name, address in server_addresses(cluster).items() if name not in covered]
    return Upstreams(tuple(stale), tuple(dict.fromkeys(missing)))


@derived
def wrong_upstreams(cluster: Cluster) -> dict[LocalProxy, Upstreams]:
    if not (cluster.items("nodes") or sees_every_server(cluster)) or not server_addresses(cluster):
        return {}
    compared = {proxy: _compare(cluster, proxy) for proxy in local_proxies(cluster)}
    return {proxy: wrong for proxy, wrong in compared.items() if wrong.stale or wrong.missing}


@derived
def unloaded_proxies(cluster: Cluster) -> list[LocalProxy]:
    """Those whose file is right and newer than their workers, and which behave as if it were not."""
    unloaded = []
    for proxy in local_proxies(cluster):
        node, wrong = cluster.nodes[proxy.host], wrong_upstreams(cluster).get(proxy)
        started = max((process["started"] for process in node.proxy_processes(proxy.address.port)), default=None)
        if started and started < node.files[proxy.path]["changed"] and not (wrong and wrong.stale):
            direct = [cluster.reach(proxy.host, upstream) for upstream in proxy.upstreams]
            if not cluster.reach(proxy.host, proxy.address).ours and any(reach.ours for reach in direct):
                unloaded.append(proxy)
    return unloaded


@dataclass(frozen=True)
class Pin:
    """A line of a node's hosts file that leads a server's name away from the cluster."""

    host: str
    path: str
    address: Address
    written: tuple[str, ...]
    # Where the name should lead, if that is known.
    right: Address | None


@derived
def working_addresses(cluster: Cluster) -> dict[Address, Counter[str]]:
    """For each server's name, what it resolves to on the nodes where it leads to this cluster."""
    resolved: dict[Address, Counter[str]] = {}
    for host, addresses in addresses_in_use(cluster).items():
        for address in addresses:
            if not as_ip(address.host) and (reach := cluster.reach(host, address)).ours:
                resolved.setdefault(address, Counter()).update(reach.addresses)
    return resolved


def _right_address(cluster: Cluster, address: Address) -> Address | None:
    pinned = cluster.context.declared.pinned_address
    if pinned and address == intent(cluster).declared:
        return Address(pinned, address.port)
    # A control-plane node may send the name to itself, which is no guide for the others.
    others = [Address(ip, address.port) for ip in working_addresses(cluster).get(address, ()) if ip not in LOCALHOST]
    shared = [other for other in others if other not in cluster.api_servers] or others
    return shared[0] if len(shared) == 1 else None


def hosts_entry(node: Node, name: str) -> tuple[str, tuple[str, ...]] | None:
    for path, file in node.files.items():
        if file["kind"] == "hosts" and (addresses := read_hosts(file.get("text", "")).get(name)):
            return path, tuple(addresses)
    return None


@derived
def stale_pins(cluster: Cluster) -> dict[tuple[str, Address], Pin]:
    """A line is to blame only if the name is known to lead elsewhere. Otherwise the load balancer may be down."""
    pins = {}
    for host, addresses in addresses_in_use(cluster).items():
        for address in addresses:
            if as_ip(address.host) or address.host in LOCALHOST:
                continue
            reach = cluster.reach(host, address)
            if not reach.checked or reach.partly_ours or not (line := hosts_entry(cluster.nodes[host], address.host)):
                continue
            right = _right_address(cluster, address)
            known = {right.host} if right else working_addresses(cluster).get(address, ())
            # The resolver may not have used the file at all.
            if known and set(line[1]) == set(reach.addresses) and not any(ip in known for ip in line[1]):
                pins[host, address] = Pin(host, line[0], address, line[1], right)
    return pins


def collect(cluster: Cluster) -> Iterator[Request]:
    for proxy in local_proxies(cluster):
        reach, wrong = cluster.reach(proxy.host, proxy.address), wrong_upstreams(cluster).get(proxy)
        failing = reach.checked and not reach.works
        doubtful = [upstream for upstream in proxy.upstreams if failing or upstream not in cluster.api_servers]
        for address in (*doubtful, *(wrong.missing if wrong else ())):
            yield from probe(cluster, proxy.host, address)
    for pin in stale_pins(cluster).values():
        if pin.right:
            yield from probe(cluster, pin.host, pin.right)
    for node in cluster.control_plane:
        if (own := node.advertised) and as_ip(own.host) and own.host not in node.survey["addresses"]:
            yield from probe(cluster, node.name, own) if not own.is_loopback else []
    if (endpoint := intent(cluster).endpoint) and not is_alive(cluster, endpoint):
        # The load balancer's port and the bind port are often taken for each other.
        yield from probe(cluster, next(iter(cluster.nodes)), Address(endpoint.host, cluster.bind_port))
