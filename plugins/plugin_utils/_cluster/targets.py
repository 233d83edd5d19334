"""The live plan: whether a copy's server suits its clients, and what it should be if not."""

from __future__ import annotations

from .._address import Address
from .cluster import Cluster, derived
from .copies import Copy, Use, copies
from .intent import LOCALHOST, differs_by_node, intent
from .node import Node

_BESIDE_THE_SERVER = ("controller-manager", "scheduler")


def _own_node(cluster: Cluster, copy: Copy) -> Node | None:
    """The control-plane node on which this copy's only client stands."""
    node = cluster.nodes[copy.hosts[0]] if copy.use in (Use.NODE, Use.JOIN) and copy.hosts else None
    return node if node and node.own_server else None


def _usable(cluster: Cluster, copy: Copy, address: Address) -> bool:
    reached = (cluster.reach(host, address, name=copy.server_name) for host in copy.hosts)
    return all(reach.usable or not reach.checked for reach in reached)


def _is_own_server(cluster: Cluster, copy: Copy, address: Address) -> bool:
    node = _own_node(cluster, copy)
    if not node or not node.own_server or address.port != node.own_server.port:
        return False
    return (
        address.host in LOCALHOST
        or address == node.own_server
        or cluster.server_at(address, copy.hosts) == node.node_name
    )


def _has_listeners(cluster: Cluster, copy: Copy, address: Address) -> bool:
    """Every node is meant to listen there, so a failure is the listener's fault and not the copy's."""
    local = intent(cluster).local
    if local and local.port == address.port:
        return True
    nodes = [cluster.nodes[host] for host in copy.hosts]
    serving = [node for node in nodes if not node.local_proxy(address.port)]
    return len(serving) < len(nodes) and all(
        node.own_server and node.own_server.port == address.port for node in serving
    )


def suits(cluster: Cluster, copy: Copy) -> bool:
    """Whether the copy may stay. It can suit and still fail, when the fault lies on the wire."""
    meant, address = intent(cluster), copy.address
    if address is None:
        # kubeadm needs no controlPlaneEndpoint while clients dial the one API server.
        return meant.endpoint is None or meant.endpoint in cluster.api_servers
    if copy.listed and cluster.server_at(address, copy.hosts):
        return True
    if cluster.context.job == "migrate":
        return _suits_after_move(cluster, copy, address)
    if address in (meant.endpoint, meant.declared, *meant.candidates) or meant.endpoint is None:
        return _usable(cluster, copy, address) or address == meant.endpoint
    if _is_own_server(cluster, copy, address):
        return _stays_on_own_server(cluster, copy, address)
    if differs_by_node(cluster, address) or (address.host in LOCALHOST and meant.endpoint.host not in LOCALHOST):
        return _usable(cluster, copy, address) or _has_listeners(cluster, copy, address)
    if copy.client == "root" and str(address) in cluster.context.declared.external_endpoints:
        return True
    # Where the endpoint is one node there is no load balancer to bypass, and installers differ on whom to dial.
    unbalanced = _endpoint_is_a_node(cluster)
    lenient = unbalanced or (copy.use is Use.JOIN and cluster.server_at(address, copy.hosts) is not None)
    return lenient and _usable(cluster, copy, address)


@derived
def _endpoint_is_a_node(cluster: Cluster) -> bool:
    endpoint = intent(cluster).endpoint
    return bool(endpoint and (differs_by_node(cluster, endpoint) or cluster.server_at(endpoint, list(cluster.nodes))))


def _stays_on_own_server(cluster: Cluster, copy: Copy, address: Address) -> bool:
    # If the API server is down, that is the fault. Only a name that its certificate lacks makes the copy wrong.
    reach = cluster.reach(copy.hosts[0], address, name=copy.server_name)
    return reach.usable or not reach.partly_ours


def _suits_after_move(cluster: Cluster, copy: Copy, address: Address) -> bool:
    meant = intent(cluster)
    if address == target(cluster, copy):
        return True
    if _is_own_server(cluster, copy, address):
        # kubeadm gives people the shared endpoint, so theirs follows it even if it was this very node.
        follows = copy.client in ("admin", "super-admin", "root") and address == meant.recorded and meant.declared
        return not follows and _stays_on_own_server(cluster, copy, address)
    if copy.client == "root" and str(address) in cluster.context.declared.external_endpoints:
        return True
    if address.host in LOCALHOST and meant.local and address.port == meant.local.port:
        return _usable(cluster, copy, address)
    return address == meant.endpoint and not (meant.local and not meant.declared and copy.use is not Use.FUTURE)


def target(cluster: Cluster, copy: Copy) -> Address | None:
    """What a copy that does not suit should hold."""
    meant, node = intent(cluster), _own_node(cluster, copy)
    prefers_local = meant.local and copy.use is not Use.FUTURE and not meant.declared
    own = node.advertised if node else None
    # The control plane must not need the load balancer in order to start.
    if own and (prefers_local or (copy.client in _BESIDE_THE_SERVER and _usable(cluster, copy, own))):
        return own
    return meant.local if prefers_local else meant.endpoint


@derived
def misplaced(cluster: Cluster) -> dict[Copy, Address | None]:
    """The copies that do not suit, each with its target."""
    return {copy: target(cluster, copy) for copy in copies(cluster) if not suits(cluster, copy)}
