"""A running cluster under the policy: which copies of the address may stay, and what the others should be."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ...module_utils._layout import HOME_CLIENTS
from .._base.address import LOCALHOST, Address
from .._base.variables import VariableError, as_version
from .._installers.installer import EarlierReleases
from .._installers.kubeadm import LOCAL_MODE_FROM
from .._installers.model import Version
from .._plan.policy import KUBE_PROXY, KUBEADM_FILE, KUBELET, Route, Servers, Wiring, servers
from .cluster import Cluster, derived
from .context import Goal
from .copies import Copy, Use, copies
from .intent import api_proxies, differs_by_node, intent, is_one_node, serves_loopback
from .node import Client, Node
from .path import State
from .servers import is_slow


def _kubernetes_version(cluster: Cluster) -> Version | None:
    on_disk = (config for node in cluster.control_plane for config in node.kubeadm_files.values())
    for config in filter(None, (cluster.kubeadm, *on_disk)):
        with suppress(VariableError):  # A label such as "stable" names no release.
            if version := as_version(config.kubernetes_version, "kubernetesVersion"):
                return version
    return None


def _discovery(cluster: Cluster) -> Address | None:
    """Behind NAT, kubespray has nodes join through the first upstream of their proxies, its access address."""
    for host, proxy in api_proxies(cluster).items():
        if proxy.upstreams and cluster.api_servers.keys().isdisjoint(proxy.upstreams):
            return proxy.upstreams[0] if cluster.reach(host, proxy.upstreams[0]).usable else None
    return None


@derived
def _common(cluster: Cluster) -> Wiring:
    meant, declared = intent(cluster), cluster.context.declared
    endpoint, version = meant.endpoint, _kubernetes_version(cluster)
    convention = cluster.installed_by.convention_of(as_version(declared.installer_version, "apiwire_installer_version"))
    return Wiring(
        convention=convention,
        endpoint=endpoint,
        balancer=meant.balancer,
        proxy_port=meant.local.port if meant.local else None,
        proxy_host=meant.local.host if meant.local and not convention.proxies_by_default else None,
        kubelet_local=bool(version and version >= LOCAL_MODE_FROM),
        discovery=_discovery(cluster),
        unbalanced=not endpoint
        or differs_by_node(cluster, endpoint)
        or is_one_node(cluster, endpoint)
        or bool(cluster.server_at(endpoint, list(cluster.nodes))),
        moving=cluster.context.goal is Goal.MOVE,
    )


def _on_control_plane(wiring: Wiring, node: Node) -> Wiring:
    advertised = node.advertised or wiring.endpoint
    return replace(wiring, control_plane=True, advertised=advertised, own_server=node.own_server or advertised)


def _could_have_written(cluster: Cluster, wiring: Wiring, client: Client) -> bool:
    wirings, recorded = [replace(wiring, moving=False)], intent(cluster).recorded
    # The file may date from before a move.
    if recorded and recorded != wiring.endpoint:
        balancer = None if is_one_node(cluster, recorded) else recorded
        wirings.append(replace(wirings[0], endpoint=recorded, balancer=balancer))
    return any(servers(choice, client.name).preferred == client.address for choice in wirings)


def _votes(cluster: Cluster, nodes: list[Node], wiring: Wiring, clients: tuple[str, ...]) -> int:
    """How many of these nodes' kubeconfigs hold what this wiring gives them."""
    present = ((node, node.clients[name]) for node in nodes for name in clients if name in node.clients)
    return sum(_could_have_written(cluster, _on_control_plane(wiring, node), client) for node, client in present)


def _as_written(cluster: Cluster, node: Node, choices: list[Wiring], clients: tuple[str, ...]) -> Wiring:
    """The choice that this node's files follow, else that of the other nodes' files, else the first."""
    for nodes in ([node], cluster.control_plane):
        votes = [_votes(cluster, nodes, choice, clients) for choice in choices]
        if votes[0] != votes[1]:
            return choices[votes[1] > votes[0]]
    return choices[0]


def _seems_built_by(cluster: Cluster, node: Node, earlier: EarlierReleases) -> bool:
    version, served = _kubernetes_version(cluster), node.certificates.get(node.serving_path or "", ())[:1]
    return bool(version and version < earlier.kubernetes_below) or any(earlier.san in leaf.names for leaf in served)


def _control_plane_wiring(cluster: Cluster, node: Node) -> Wiring:
    """An upgrade leaves these files as an earlier release wrote them, so they tell more than any version does."""
    wiring, earlier = _common(cluster), cluster.installed_by.earlier_releases
    if earlier and not cluster.context.declared.installer_version:
        choices = [wiring, replace(wiring, convention=earlier.convention)]
        choices = choices[::-1] if _seems_built_by(cluster, node, earlier) else choices
        clients = ("controller-manager", "scheduler", "admin", "root")
        # With no load balancer a kubelet tells too. With one, it may have the endpoint under either.
        wiring = _as_written(cluster, node, choices, clients if wiring.balancer else (*clients, KUBELET))
    if wiring.proxy_port and not wiring.convention.proxies_by_default:
        return _on_control_plane(replace(wiring, kubelet_local=True), node)
    choices = [wiring, replace(wiring, kubelet_local=not wiring.kubelet_local)]
    return _on_control_plane(_as_written(cluster, node, choices, (KUBELET,)), node)


def _proxy_address(wiring: Wiring, client: str) -> Address | None:
    return servers(wiring, client).preferred if wiring.proxy_port else None


def _is_redundant(cluster: Cluster, host: str, address: Address | None) -> bool:
    proxy = api_proxies(cluster).get(host)
    # An operator who names the one node as the endpoint has chosen it.
    if not address or not proxy or intent(cluster).declared == intent(cluster).endpoint:
        return False
    return proxy.port == address.port and len(proxy.upstreams) > 1 and cluster.reach(host, address).usable


def _is_optional(cluster: Cluster) -> bool:
    """Nothing but the proxies themselves says that nodes are to use them, so one that has none is not at fault."""
    return not _common(cluster).convention.proxies_by_default and not cluster.context.declared.local_proxy_port


def _lacks_name(cluster: Cluster, host: str, address: Address | None) -> bool:
    return bool(address and cluster.reach(host, address).state is State.WRONG_NAME)


def _worker_wiring(cluster: Cluster, host: str) -> Wiring:
    wiring, proxy = _common(cluster), api_proxies(cluster).get(host)
    if wiring.proxy_port and proxy and not wiring.moving:
        wiring = replace(wiring, proxy_port=proxy.port)
    address = _proxy_address(wiring, KUBELET)
    if _is_optional(cluster) and (not proxy or _lacks_name(cluster, host, address)):
        return replace(wiring, proxy_port=None)
    return replace(wiring, proxy_is_redundant=_is_redundant(cluster, host, address))


@derived
def _shared_wiring(cluster: Cluster) -> Wiring:
    """For pods on every node, so one loopback port has to lead to the API on all of them."""
    wiring, nodes = _common(cluster), cluster.nodes.values()
    if wiring.moving or not wiring.proxy_port:
        return wiring
    ports = (cluster.bind_port, wiring.proxy_port)
    port = next((port for port in ports if all(serves_loopback(cluster, node, port) for node in nodes)), None)
    # The fault then lies with a worker that has lost its proxy.
    if not port and wiring.proxy_port == cluster.bind_port and not _is_optional(cluster):
        port = cluster.bind_port
    wiring = replace(wiring, proxy_port=port)
    address, workers = _proxy_address(wiring, KUBE_PROXY), [node.name for node in nodes if not node.is_control_plane]
    if _is_optional(cluster) and any(_lacks_name(cluster, host, address) for host in cluster.nodes):
        return replace(wiring, proxy_port=None)
    redundant = bool(workers) and all(_is_redundant(cluster, host, address) for host in workers)
    return replace(wiring, proxy_is_redundant=redundant)


@derived
def _node_wirings(cluster: Cluster) -> dict[str, Wiring]:
    return {
        host: _control_plane_wiring(cluster, node) if node.is_control_plane else _worker_wiring(cluster, host)
        for host, node in cluster.nodes.items()
    }


def wiring_of(cluster: Cluster, copy: Copy) -> Wiring:
    on_one_node = copy.use is not Use.EVERY_NODE and copy.edit_target.place in cluster.nodes
    return _node_wirings(cluster)[copy.edit_target.place] if on_one_node else _shared_wiring(cluster)


def servers_of(cluster: Cluster, copy: Copy) -> Servers:
    on_disk = copy.use is Use.FUTURE and copy.edit_target.place in cluster.nodes
    return servers(wiring_of(cluster, copy), KUBEADM_FILE if on_disk else copy.client, copy.listed)


def _usable(cluster: Cluster, copy: Copy, address: Address) -> bool:
    reached = (cluster.reach(host, address, name=copy.server_name) for host in copy.hosts)
    return all(reach.usable or not reach.checked or is_slow(cluster, reach) for reach in reached)


def _is_own_server(cluster: Cluster, copy: Copy, address: Address) -> bool:
    node = cluster.nodes[copy.hosts[0]] if copy.use in (Use.NODE, Use.JOIN) and copy.hosts else None
    if not node or not node.own_server or address.port != node.own_server.port:
        return False
    return (
        address.host in LOCALHOST
        or address == node.own_server
        or cluster.server_at(address, copy.hosts) == node.node_name
    )


def _is_local_proxy(cluster: Cluster, address: Address) -> bool:
    meant = intent(cluster)
    if address.host not in LOCALHOST:
        return False
    if cluster.context.goal is Goal.MOVE:
        return bool(meant.local and meant.local.port == address.port)
    return differs_by_node(cluster, address) or not meant.endpoint or meant.endpoint.host not in LOCALHOST


def route_of(cluster: Cluster, copy: Copy, address: Address) -> Route:
    meant = intent(cluster)
    if _is_own_server(cluster, copy, address):
        left = meant.declared == meant.endpoint != meant.recorded == address and cluster.context.goal is Goal.MOVE
        return Route.OWN_SERVER_AS_OLD_ENDPOINT if left else Route.OWN_SERVER
    if copy.listed and cluster.server_at(address, copy.hosts):
        return Route.ONE_SERVER
    if address == meant.endpoint:
        return Route.ENDPOINT
    if copy.client in HOME_CLIENTS and str(address) in cluster.context.declared.external_endpoints:
        return Route.EXTERNAL
    if address in (meant.declared, meant.balancer, *meant.aliases, *meant.candidates):
        return Route.ALTERNATIVE
    if _is_local_proxy(cluster, address):
        return Route.LOCAL_PROXY
    return Route.ONE_SERVER if is_one_node(cluster, address) or cluster.server_at(address, copy.hosts) else Route.OTHER


def _has_listeners(cluster: Cluster, copy: Copy, address: Address) -> bool:
    """Every node is meant to listen there, so a failure is the listener's fault and not the copy's."""
    if wiring_of(cluster, copy).proxy_port == address.port:
        # Unless the proxy answers under another of loopback's names.
        to = target(cluster, copy)
        return not (to and to.host in LOCALHOST and _usable(cluster, copy, to))
    nodes = [cluster.nodes[host] for host in copy.hosts]
    serving = [node for node in nodes if not node.local_proxy(address.port)]
    return len(serving) < len(nodes) and all(
        node.own_server and node.own_server.port == address.port for node in serving
    )


def _is_blameless(cluster: Cluster, copy: Copy, address: Address, route: Route) -> bool:
    """Whether an address that fails is right all the same, because the fault lies at its far end."""
    if address == intent(cluster).endpoint or (route is Route.EXTERNAL and copy.client in HOME_CLIENTS):
        return True
    if route in (Route.OWN_SERVER, Route.OWN_SERVER_AS_OLD_ENDPOINT):
        # If the API server is down, that is the fault. Only a name that its certificate lacks makes the copy wrong.
        return not cluster.reach(copy.hosts[0], address, name=copy.server_name).partly_ours
    if route is Route.LOCAL_PROXY:
        return cluster.context.goal is not Goal.MOVE and _has_listeners(cluster, copy, address)
    return route is Route.ONE_SERVER and copy.listed


def is_acceptable(cluster: Cluster, copy: Copy) -> bool:
    """Whether the copy may stay. It can be acceptable and still fail, when the fault lies on the wire."""
    endpoint, address = intent(cluster).endpoint, copy.address
    if address is None:
        # kubeadm needs no controlPlaneEndpoint while clients connect to the one API server.
        return endpoint is None or endpoint in cluster.api_servers
    if copy.is_plain_http or (address.host in LOCALHOST and not copy.host_network):
        return False
    if address == target(cluster, copy):
        return True
    route = route_of(cluster, copy, address)
    if route not in servers_of(cluster, copy).acceptable:
        return False
    return _usable(cluster, copy, address) or _is_blameless(cluster, copy, address, route)


def target(cluster: Cluster, copy: Copy) -> Address | None:
    """What a copy that is not acceptable should hold."""
    chosen = servers_of(cluster, copy)
    if chosen.preferred and chosen.fallback and not _usable(cluster, copy, chosen.preferred):
        return chosen.fallback
    return chosen.preferred


@derived
def wrong_servers(cluster: Cluster) -> dict[Copy, Address | None]:
    """The copies that are not acceptable, each with its target."""
    return {copy: target(cluster, copy) for copy in copies(cluster) if not is_acceptable(cluster, copy)}


@derived
def addresses_in_use(cluster: Cluster) -> dict[str, list[Address]]:
    """By host, the addresses that its clients rightly connect to, or will once they are repaired."""
    endpoint = intent(cluster).endpoint
    in_use = {host: dict.fromkeys([endpoint] if endpoint else []) for host in cluster.nodes}
    for copy in copies(cluster):
        if address := wrong_servers(cluster).get(copy, copy.address):
            for host in copy.hosts:
                in_use[host][address] = None
    return {host: list(addresses) for host, addresses in in_use.items()}
