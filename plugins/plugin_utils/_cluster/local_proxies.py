"""What the nodes show of a node-local proxy for the API, and which addresses lead to one node alone."""

from __future__ import annotations

from dataclasses import dataclass

from .._address import Address, as_ip
from .cluster import KUBESPRAY_PROXY_PODS, Cluster, derived
from .copies import Use, copies
from .node import Node

LOCALHOST = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class ApiProxy:
    port: int
    # Empty if its configuration was not found.
    upstreams: tuple[Address, ...] = ()


def _configured(cluster: Cluster, node: Node, known: set[Address]) -> ApiProxy | None:
    """One that listens on every address serves others too, and is no sign of how this node is meant to connect."""
    listeners = (listener for listeners in node.proxy_files.values() for listener in listeners)
    ports = dict.fromkeys(at.port for listener in listeners for at in listener.listen if at.host in LOCALHOST)
    kubelet = node.clients.get("kubelet")
    used = kubelet.address.port if kubelet and kubelet.address.host in LOCALHOST else None
    found = []
    for port in ports:
        # kubespray leaves the file behind when a worker becomes a control-plane node.
        if (local := node.local_proxy(port)) and node.own_server != Address("127.0.0.1", port):
            upstreams = tuple(local[1].upstreams)
            if port in (used, cluster.bind_port) or not known.isdisjoint(upstreams):
                found.append(ApiProxy(port, upstreams))
    return min(found, key=lambda proxy: proxy.port != used, default=None)


def _running(cluster: Cluster, node: Node) -> ApiProxy | None:
    proxies = (process for process in node.survey["processes"] if process["name"] in ("nginx", "haproxy"))
    listens = any(host in LOCALHOST and port == cluster.bind_port for one in proxies for host, port in one["listens"])
    has_pod = any(path.endswith(KUBESPRAY_PROXY_PODS) for path in node.files)
    return ApiProxy(cluster.bind_port) if not node.is_control_plane and (listens or has_pod) else None


@derived
def api_proxies(cluster: Cluster) -> dict[str, ApiProxy]:
    """By host, the proxy that runs on its loopback or is configured to."""
    known = {*cluster.api_servers, *(copy.address for copy in copies(cluster) if copy.address and copy.use is Use.JOIN)}
    found = {host: _configured(cluster, node, known) or _running(cluster, node) for host, node in cluster.nodes.items()}
    return {host: proxy for host, proxy in found.items() if proxy}


@derived
def _single_servers(cluster: Cluster) -> set[Address]:
    advertised = {node.node_name: node.advertised for node in cluster.control_plane if node.advertised}
    # A Node may list a virtual address among its own.
    found = {at for at, name in cluster.api_servers.items() if advertised.get(name, at) == at or not as_ip(at.host)}
    for proxy in set(api_proxies(cluster).values()):
        # kubespray's upstreams are the nodes' access addresses, which no Node need list.
        if cluster.installer == "kubespray" or (len(proxy.upstreams) > 1 and not cluster.api_servers):
            found.update(proxy.upstreams)
    return found


def is_one_node(cluster: Cluster, address: Address) -> bool:
    """It is written as one API server's own address, which is told without the API if need be."""
    return address in _single_servers(cluster)


def serves_loopback(cluster: Cluster, node: Node, port: int) -> bool:
    """A proxy or the node's own API server is set up to answer there."""
    proxy = api_proxies(cluster).get(node.name)
    return bool(proxy and proxy.port == port) or bool(node.own_server and node.own_server.port == port)
