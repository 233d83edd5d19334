"""Which endpoint, and which node-local proxy, the cluster is meant to use."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from .._base.address import LOCALHOST, Address, as_ip, parse_address, split_address
from .._installers.own import ENDPOINT
from .._installers.registry import INSTALLERS
from .cluster import Cluster, derived
from .context import Goal
from .copies import Copy, Use, copies
from .moves import as_moving, successor
from .node import PROXY_PROGRAMS, Node
from .runs import runs

# Where load balancers usually listen, for when the recorded port is dead.
USUAL_PORTS = (443, 6443, 8443)
_PROXY_PODS = tuple(
    f"/manifests/{name}"
    for installer in INSTALLERS
    if installer.convention.proxies_by_default
    for name in installer.proxy_manifests
)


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
    proxies = []
    for port in ports:
        # kubespray leaves the file behind when a worker becomes a control-plane node.
        if (local := node.local_proxy(port)) and node.own_server != Address("127.0.0.1", port):
            upstreams = tuple(local[1].upstreams)
            if port in (used, cluster.bind_port) or not known.isdisjoint(upstreams):
                proxies.append(ApiProxy(port, upstreams))
    return min(proxies, key=lambda proxy: proxy.port != used, default=None)


def _running(cluster: Cluster, node: Node) -> ApiProxy | None:
    proxies = (process for process in node.survey["processes"] if process["name"] in PROXY_PROGRAMS)
    sockets = (socket for process in proxies for socket in process["listens"])
    listens = any(host in LOCALHOST and port == cluster.bind_port for host, port in sockets)
    has_pod = any(path.endswith(_PROXY_PODS) for path in node.files)
    return ApiProxy(cluster.bind_port) if not node.is_control_plane and (listens or has_pod) else None


@derived
def api_proxies(cluster: Cluster) -> dict[str, ApiProxy]:
    """By host, the proxy that runs on its loopback or is configured to."""
    known = {*cluster.api_servers, *(copy.address for copy in copies(cluster) if copy.address and copy.use is Use.JOIN)}
    proxies = {
        host: _configured(cluster, node, known) or _running(cluster, node) for host, node in cluster.nodes.items()
    }
    return {host: proxy for host, proxy in proxies.items() if proxy}


@derived
def _single_servers(cluster: Cluster) -> set[Address]:
    advertised = {node.node_name: node.advertised for node in cluster.control_plane if node.advertised}
    # A Node may list a virtual address among its own.
    servers = {at for at, name in cluster.api_servers.items() if advertised.get(name, at) == at or not as_ip(at.host)}
    for proxy in set(api_proxies(cluster).values()):
        # kubespray's upstreams are the nodes' access addresses, which no Node need list.
        if cluster.installed_by.convention.proxies_by_default or (len(proxy.upstreams) > 1 and not cluster.api_servers):
            servers.update(proxy.upstreams)
    return servers


def is_one_node(cluster: Cluster, address: Address) -> bool:
    """It is written as one API server's own address, which is told without the API if need be."""
    return address in _single_servers(cluster)


def serves_loopback(cluster: Cluster, node: Node, port: int) -> bool:
    """A proxy or the node's own API server is set up to answer there."""
    proxy = api_proxies(cluster).get(node.name)
    return bool(proxy and proxy.port == port) or bool(node.own_server and node.own_server.port == port)


@dataclass(frozen=True)
class Intent:
    # What copies are compared with and repaired to, and where that comes from.
    endpoint: Address | None
    source: str
    # What the cluster itself records, and what the variables declare.
    recorded: Address | None
    declared: Address | None
    # The node-local proxy, if workers are meant to use one.
    local: Address | None
    # Set when the endpoint was only inferred, and is dead or contested. Nothing is moved then.
    candidates: tuple[Address, ...] = ()
    # The address that all nodes share, if they are meant to. It is the endpoint, unless only the clients have moved.
    balancer: Address | None = None
    # What the same variables give under each of the installer's releases, if that differs and the release is unknown.
    aliases: tuple[Address, ...] = ()

    @property
    def disputed(self) -> bool:
        """The variables declare one endpoint, and the cluster works on another."""
        return self.declared is not None and self.declared != self.endpoint


def is_alive(cluster: Cluster, address: Address) -> bool:
    """It leads some node to this cluster. What could not be probed gets the benefit of the doubt."""
    reached = [reach for host in cluster.nodes if (reach := cluster.reach(host, address)).checked]
    return not reached or any(reach.usable for reach in reached)


@derived
def _votes(cluster: Cluster) -> Counter[Address]:
    clients = ("kubelet", "admin", "kube-proxy", "cluster-info")
    addresses = (copy.address for copy in copies(cluster) if copy.client in clients and copy.address)
    return Counter(address for address in addresses if not differs_by_node(cluster, address))


def _on_workers(cluster: Cluster, voted: Address | None) -> tuple[Address, str] | None:
    """The endpoint that workers' other files give. kubespray writes the join configuration anew on every run."""
    rendered = cluster.installed_by.convention.renders_kubeadm_files
    joins = (copy for copy in copies(cluster) if copy.use is Use.JOIN and rendered)
    copy = min(joins, key=lambda copy: copy.client != "kubeadm-join", default=None)
    if copy and copy.address:
        sound = is_one_node(cluster, copy.address) or is_alive(cluster, copy.address)
        return (copy.address, copy.subject) if sound else None
    firsts = (address for proxy in api_proxies(cluster).values() for address in proxy.upstreams[:1])
    first = next((address for address in firsts if is_one_node(cluster, address)), None)
    return (first, "the node-local proxy's upstreams") if first and voted else None


def _recorded(cluster: Cluster) -> tuple[Address | None, str]:
    for rule in ("control-plane-endpoint", "cluster-info-server"):
        for copy in copies(cluster):
            if copy.rule == rule and copy.address:
                return copy.address, copy.subject
    # A control-plane node's own address counts last, since its kubelet may use that whatever the endpoint is.
    votes = _votes(cluster)
    voted = max(votes, key=lambda address: (address not in cluster.api_servers, votes[address]), default=None)
    # With workers alone in the run, the only votes may be those of the broken files.
    if not cluster.control_plane and not (voted and is_alive(cluster, voted)) and (left := _on_workers(cluster, voted)):
        return left
    if voted:
        return voted, "the nodes' kubeconfigs"
    on_disk = (copy for copy in copies(cluster) if copy.use is Use.FUTURE and copy.address)
    return next(((copy.address, copy.subject) for copy in on_disk), (None, "nothing"))


@derived
def _proxy_ports(cluster: Cluster) -> set[int]:
    files = (listeners for node in cluster.nodes.values() for listeners in node.proxy_files.values())
    return {address.port for listeners in files for listener in listeners for address in listener.listen}


def differs_by_node(cluster: Cluster, address: Address) -> bool:
    """It means each node's own API server or proxy. A tunnel to one load balancer may be on loopback too."""
    if address.host not in LOCALHOST:
        return False
    return address.port == cluster.bind_port or address.port in _proxy_ports(cluster)


def _aliases(cluster: Cluster) -> tuple[Address, ...]:
    declared = cluster.context.declared
    written = declared.endpoint or declared.loopback_endpoint
    if not written or not declared.older_endpoint:
        return ()
    return tuple(parse_address(text, cluster.bind_port) for text in (written, declared.older_endpoint))


def _stated(cluster: Cluster, recorded: Address | None) -> Address | None:
    written = cluster.context.declared.endpoint or cluster.context.declared.loopback_endpoint
    if not written:
        return None
    if aliases := _aliases(cluster):
        votes = Counter(copy.address.host for copy in copies(cluster) if copy.address)
        return max(aliases, key=lambda alias: (bool(recorded and alias.host == recorded.host), votes[alias.host]))
    host, port = split_address(written)
    if port is None and recorded and recorded.host == host:
        return recorded
    return Address(host, port or cluster.bind_port)


def other_ports(address: Address) -> list[Address]:
    return [Address(address.host, port) for port in USUAL_PORTS if port != address.port]


def _candidates(cluster: Cluster, recorded: Address) -> tuple[Address, ...]:
    votes = _votes(cluster)
    shared = [address for address in votes if address != recorded and address not in cluster.api_servers]
    if not is_alive(cluster, recorded):
        others = dict.fromkeys([*shared, *other_ports(recorded)])
        return tuple(other for other in others if any(cluster.reach(host, other).usable for host in cluster.nodes))
    if cluster.server_at(recorded, list(cluster.nodes)):
        return ()
    moving = any(run.get("job") == "migrate" and run.get("state") == "started" for run in runs(cluster)[-1:])
    rivals = [other for other in shared if (moving or votes[other] > votes[recorded]) and is_alive(cluster, other)]
    return (recorded, *rivals) if rivals else ()


def _rendered(cluster: Cluster) -> list[Address]:
    """The controlPlaneEndpoint in each file that the installer renders, which shows the inventory of its last run."""
    if not cluster.installed_by.convention.renders_kubeadm_files:
        return []
    files = (copy for copy in copies(cluster) if copy.use is Use.FUTURE and copy.edit_target.place in cluster.nodes)
    return [copy.address for copy in files if copy.address]


def _has_no_balancer(cluster: Cluster) -> bool:
    return bool(rendered := _rendered(cluster)) and all(is_one_node(cluster, address) for address in rendered)


def _first_node(cluster: Cluster, recorded: Address) -> Copy | None:
    """cluster-info, if kubespray was given no load balancer and nothing but kubeadm-config has a dead address."""
    if not _has_no_balancer(cluster) or is_one_node(cluster, recorded) or is_alive(cluster, recorded):
        return None
    published = (copy for copy in copies(cluster) if copy.client == "cluster-info")
    return next((copy for copy in published if copy.address and is_one_node(cluster, copy.address)), None)


def _endpoint(cluster: Cluster) -> Intent:
    recorded, source = _recorded(cluster)
    if recorded and not is_alive(cluster, recorded) and (moved := successor(cluster, recorded)):
        recorded, source = moved, "the node's new address"
    declared, local = _stated(cluster, recorded), None
    declared = declared and as_moving(cluster, declared)
    # What the variables give as the endpoint may be the node-local proxy.
    if declared and differs_by_node(cluster, declared):
        declared, local = None, declared
    moving, stated = cluster.context.goal is Goal.MOVE, cluster.context.declared.source or ""
    # A recorded endpoint that works is left to `migrate`, so that a stale inventory cannot drag a cluster back.
    if declared and (moving or recorded in (None, declared) or not is_alive(cluster, recorded or declared)):
        return Intent(declared, stated, recorded, declared, local)
    if moving and local:
        # A joining node has no proxy yet, so it needs a real API server. kubespray gives it the first.
        stays = recorded if recorded in cluster.api_servers else None
        first = next((node.advertised for node in cluster.control_plane if node.advertised), None)
        return Intent(stays or first, stated, recorded, None, local)
    candidates = _candidates(cluster, recorded) if recorded and not declared else ()
    if recorded and not candidates and (published := _first_node(cluster, recorded)):
        return Intent(published.address, published.subject, recorded, declared, local)
    return Intent(recorded, source, recorded, declared, local, candidates)


def _balancer(cluster: Cluster, meant: Intent) -> Address | None:
    endpoint = meant.endpoint
    if not endpoint or differs_by_node(cluster, endpoint):
        return endpoint
    if meant.local:
        return None
    if meant.declared == endpoint and (
        cluster.context.declared.source != ENDPOINT or not is_one_node(cluster, endpoint)
    ):
        return endpoint
    if not is_one_node(cluster, endpoint):
        # It may be a first control-plane node that is gone.
        return None if _has_no_balancer(cluster) and not is_alive(cluster, endpoint) else endpoint
    if cluster.context.goal is Goal.MOVE:
        return None
    # A load balancer that kubespray was given later reaches its files and the workers, and not the cluster's record.
    later = (address for address in _rendered(cluster) if not is_one_node(cluster, address))
    used = {copy.address for copy in copies(cluster) if copy.use is not Use.FUTURE}
    return next((address for address in later if address in used and is_alive(cluster, address)), None)


def _shown_port(cluster: Cluster) -> int | None:
    """The port of the node-local proxy, by what the nodes show."""
    if ports := Counter(proxy.port for proxy in api_proxies(cluster).values()):
        return ports.most_common(1)[0][0]
    if not cluster.installed_by.convention.proxies_by_default:
        return None
    # The proxy is the installer's default, so it is meant unless a worker or kube-proxy shows otherwise.
    workers = {host for host, node in cluster.nodes.items() if not node.is_control_plane}
    kubelets = (copy for copy in copies(cluster) if copy.client == "kubelet" and copy.edit_target.place in workers)
    on_loopback = all(copy.address and differs_by_node(cluster, copy.address) for copy in kubelets)
    proxies = (copy.address for copy in copies(cluster) if copy.client == "kube-proxy" and copy.address)
    direct = bool(workers) and any(is_one_node(cluster, address) for address in proxies)
    return cluster.bind_port if on_loopback and not direct else None


def _local(cluster: Cluster, meant: Intent) -> Address | None:
    declared = cluster.context.declared
    if meant.local or meant.balancer or cluster.context.goal is Goal.MOVE or declared.no_local_proxy:
        return meant.local
    # An inventory that the cluster disputes says nothing of its proxies, and nor does one server on loopback.
    port = (None if meant.disputed or declared.loopback_endpoint else declared.local_proxy_port) or _shown_port(cluster)
    if not port:
        return None
    addresses = (copy.address for copy in copies(cluster) if copy.address)
    names = Counter(at.host for at in addresses if at.host in LOCALHOST and at.port == port)
    return Address(max(names, key=names.__getitem__, default="127.0.0.1"), port)


@derived
def intent(cluster: Cluster) -> Intent:
    meant = _endpoint(cluster)
    meant = replace(meant, balancer=_balancer(cluster, meant), aliases=_aliases(cluster))
    return replace(meant, local=_local(cluster, meant))
