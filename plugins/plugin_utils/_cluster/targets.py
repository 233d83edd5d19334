"""The copies of a running cluster, held against the policy: which may stay, and what the others should be."""

from __future__ import annotations

from .._address import Address
from .._plan.policy import KUBEADM_FILE, Route, Servers, servers
from .cluster import Cluster, derived
from .copies import Copy, Use, copies
from .intent import LOCALHOST, differs_by_node, intent
from .local_proxies import is_one_node
from .servers import is_slow
from .wiring import wiring_of


def servers_of(cluster: Cluster, copy: Copy) -> Servers:
    on_disk = copy.use is Use.FUTURE and copy.held.place in cluster.nodes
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
    if cluster.context.job == "migrate":
        return bool(meant.local and meant.local.port == address.port)
    return differs_by_node(cluster, address) or not meant.endpoint or meant.endpoint.host not in LOCALHOST


def route_of(cluster: Cluster, copy: Copy, address: Address) -> Route:
    meant = intent(cluster)
    if _is_own_server(cluster, copy, address):
        left = meant.declared == meant.endpoint != meant.recorded == address and cluster.context.job == "migrate"
        return Route.OWN_SERVER_AS_OLD_ENDPOINT if left else Route.OWN_SERVER
    if copy.listed and cluster.server_at(address, copy.hosts):
        return Route.ONE_SERVER
    if address == meant.endpoint:
        return Route.ENDPOINT
    if copy.client == "root" and str(address) in cluster.context.declared.external_endpoints:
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
    if address == intent(cluster).endpoint or (route is Route.EXTERNAL and copy.client == "root"):
        return True
    if route in (Route.OWN_SERVER, Route.OWN_SERVER_AS_OLD_ENDPOINT):
        # If the API server is down, that is the fault. Only a name that its certificate lacks makes the copy wrong.
        return not cluster.reach(copy.hosts[0], address, name=copy.server_name).partly_ours
    if route is Route.LOCAL_PROXY:
        return cluster.context.job != "migrate" and _has_listeners(cluster, copy, address)
    return route is Route.ONE_SERVER and copy.listed


def suits(cluster: Cluster, copy: Copy) -> bool:
    """Whether the copy may stay. It can suit and still fail, when the fault lies on the wire."""
    endpoint, address = intent(cluster).endpoint, copy.address
    if address is None:
        # kubeadm needs no controlPlaneEndpoint while clients dial the one API server.
        return endpoint is None or endpoint in cluster.api_servers
    if address.host in LOCALHOST and not copy.host_network:
        return False
    if address == target(cluster, copy):
        return True
    route = route_of(cluster, copy, address)
    if route not in servers_of(cluster, copy).acceptable:
        return False
    return _usable(cluster, copy, address) or _is_blameless(cluster, copy, address, route)


def target(cluster: Cluster, copy: Copy) -> Address | None:
    """What a copy that does not suit should hold."""
    chosen = servers_of(cluster, copy)
    if chosen.preferred and chosen.fallback and not _usable(cluster, copy, chosen.preferred):
        return chosen.fallback
    return chosen.preferred


@derived
def misplaced(cluster: Cluster) -> dict[Copy, Address | None]:
    """The copies that do not suit, each with its target."""
    return {copy: target(cluster, copy) for copy in copies(cluster) if not suits(cluster, copy)}
