"""The policy's input for a running cluster: what the variables say, and what the nodes show where they are silent."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from .._address import Address
from .._plan.policy import KUBE_PROXY, KUBELET, Convention, Wiring, convention_of, servers
from .._topology.kubeadm_rules import LOCAL_MODE_FROM
from .._topology.kubespray import OLD_DOMAIN
from .._topology.model import Version
from .._values import VariableError, as_version
from .cluster import Cluster, derived
from .copies import Copy, Use
from .intent import differs_by_node, intent
from .local_proxies import api_proxies, is_one_node, serves_loopback
from .node import Client, Node
from .wire import State

# The oldest Kubernetes that kubespray 2.31 installs.
_OLDEST_OF_2_31 = (1, 33)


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
    convention = convention_of(cluster.installer, as_version(declared.installer_version, "apiwire_installer_version"))
    return Wiring(
        convention=convention,
        endpoint=endpoint,
        balancer=meant.balancer,
        proxy_port=meant.local.port if meant.local else None,
        proxy_host=meant.local.host if meant.local and not convention.is_kubespray else None,
        kubelet_local=bool(version and version >= LOCAL_MODE_FROM),
        discovery=_discovery(cluster),
        unbalanced=not endpoint
        or differs_by_node(cluster, endpoint)
        or is_one_node(cluster, endpoint)
        or bool(cluster.server_at(endpoint, list(cluster.nodes))),
        moving=cluster.context.job == "migrate",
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
    return any(servers(one, client.name).preferred == client.address for one in wirings)


def _votes(cluster: Cluster, nodes: list[Node], wiring: Wiring, clients: tuple[str, ...]) -> int:
    """How many of these nodes' kubeconfigs hold what this wiring gives them."""
    held = ((node, node.clients[name]) for node in nodes for name in clients if name in node.clients)
    return sum(_could_have_written(cluster, _on_control_plane(wiring, node), client) for node, client in held)


def _as_written(cluster: Cluster, node: Node, choices: list[Wiring], clients: tuple[str, ...]) -> Wiring:
    """The choice that this node's files follow, else that of the other nodes' files, else the first."""
    for nodes in ([node], cluster.control_plane):
        votes = [_votes(cluster, nodes, choice, clients) for choice in choices]
        if votes[0] != votes[1]:
            return choices[votes[1] > votes[0]]
    return choices[0]


def _seems_before_2_31(cluster: Cluster, node: Node) -> bool:
    version, served = _kubernetes_version(cluster), node.certificates.get(node.serving_path or "", ())[:1]
    return bool(version and version < _OLDEST_OF_2_31) or any(OLD_DOMAIN in one.names for one in served)


def _control_plane_wiring(cluster: Cluster, node: Node) -> Wiring:
    """An upgrade leaves these files as an earlier release wrote them, so they tell more than any version does."""
    wiring = _common(cluster)
    if wiring.convention.is_kubespray and not cluster.context.declared.installer_version:
        choices = [wiring, replace(wiring, convention=Convention.KUBESPRAY_TO_2_30)]
        choices = choices[::-1] if _seems_before_2_31(cluster, node) else choices
        clients = ("controller-manager", "scheduler", "admin", "root")
        # With no load balancer a kubelet tells too. With one, it may have the endpoint under either.
        wiring = _as_written(cluster, node, choices, clients if wiring.balancer else (*clients, KUBELET))
    if wiring.proxy_port and not wiring.convention.is_kubespray:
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
    return not _common(cluster).convention.is_kubespray and not cluster.context.declared.local_proxy_port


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
    on_one_node = copy.use is not Use.EVERY_NODE and copy.held.place in cluster.nodes
    return _node_wirings(cluster)[copy.held.place] if on_one_node else _shared_wiring(cluster)
