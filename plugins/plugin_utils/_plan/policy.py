"""The one policy: the server that each client should have, and the others that it may keep.

The plan fills a `Wiring` from variables, and the roles from what the nodes show as well. Neither chooses a server.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from ...module_utils._layout import HOME_CLIENTS
from .._base.address import Address
from .._installers.installer import Convention

KUBELET, KUBE_PROXY = "kubelet", "kube-proxy"
# kubeadm's configuration on a control-plane node's disk, and a node's own JoinConfiguration.
KUBEADM_FILE, KUBEADM_JOIN = "kubeadm-file", "kubeadm-join"
_BESIDE_THE_SERVER = ("controller-manager", "scheduler")
_PEOPLE = ("admin", "super-admin", *HOME_CLIENTS)
# These are read by a node that has no proxy yet.
_RECORDS = ("kubeadm", "cluster-info", KUBEADM_FILE)
_JOINING = (KUBEADM_JOIN, "bootstrap-kubelet", "discovery")


class Route(Enum):
    """What an address leads to, from where a client stands."""

    ENDPOINT = "the endpoint"
    OWN_SERVER = "its own node's API server"
    OWN_SERVER_AS_OLD_ENDPOINT = "its own node's API server, by the endpoint that a move is leaving"
    LOCAL_PROXY = "a proxy or API server on each node's loopback"
    ALTERNATIVE = "an address that may be the endpoint too"
    ONE_SERVER = "one node's API server"
    EXTERNAL = "an external address"
    OTHER = "anything else"


@dataclass(frozen=True)
class Wiring:
    """The ways to the API from one node, or from every node for a value that all of them share."""

    convention: Convention
    # kubeadm's controlPlaneEndpoint.
    endpoint: Address | None
    # The address that all nodes are to share, if there is one. It comes before a node-local proxy.
    balancer: Address | None = None
    # The node-local proxy's port, and its name if that is not left to the convention.
    proxy_port: int | None = None
    proxy_host: str | None = None
    # On a control-plane node: where its API server is advertised, and where it answers on the node itself.
    control_plane: bool = False
    advertised: Address | None = None
    own_server: Address | None = None
    # Whether a control-plane kubelet connects to its own API server, as kubeadm has it from 1.33.
    kubelet_local: bool = False
    # Where a joining node finds the first control-plane node, if that is not the endpoint.
    discovery: Address | None = None
    # The endpoint is one node, or each node's own, so there is no load balancer to bypass.
    unbalanced: bool = False
    # The node-local proxy is known to work, and to have several API servers behind it.
    proxy_is_redundant: bool = False
    # The endpoint is being changed, so a client may keep nothing that is about to close.
    moving: bool = False


@dataclass(frozen=True)
class Servers:
    preferred: Address | None
    # The other routes that a client may keep, for as long as they work.
    acceptable: frozenset[Route]
    # What to take if the preferred one is the node's own API server, and that cannot be used.
    fallback: Address | None = None


def _through_proxy(wiring: Wiring, client: str) -> Address | None:
    if not wiring.proxy_port:
        return None
    # As kubespray spells them.
    host = "127.0.0.1" if client in (KUBE_PROXY, "kube-router") else "localhost"
    return Address(wiring.proxy_host or host, wiring.proxy_port)


def _on_control_plane(wiring: Wiring, client: str) -> Address | None:
    if wiring.convention.components_on_loopback:
        return wiring.endpoint if client in _PEOPLE else wiring.own_server
    if wiring.convention.one_control_plane_server and client != "super-admin":
        return wiring.balancer or wiring.own_server
    # The control plane must not need the load balancer in order to start.
    if client in _BESIDE_THE_SERVER or (client == KUBELET and wiring.kubelet_local):
        return wiring.advertised
    # A move to node-local proxies leaves one node as the endpoint, on which the others must not come to depend.
    if wiring.moving and wiring.proxy_port and (client == KUBELET or not wiring.convention.proxies_by_default):
        return wiring.advertised
    return wiring.endpoint


def _for_kubeadm(wiring: Wiring, client: str) -> Address | None:
    if not wiring.convention.renders_kubeadm_files or client not in (KUBEADM_FILE, KUBEADM_JOIN):
        return wiring.endpoint
    # With no load balancer, kubespray renders each node's own address into its file, and uses only the first node's.
    return wiring.balancer or (wiring.advertised if client == KUBEADM_FILE else wiring.discovery) or wiring.endpoint


def _preferred(wiring: Wiring, client: str) -> Address | None:
    if client in (*_RECORDS, *_JOINING):
        return _for_kubeadm(wiring, client)
    static_proxy = client == KUBE_PROXY and wiring.convention.static_kube_proxy
    if wiring.control_plane and (client in (KUBELET, *_BESIDE_THE_SERVER, *_PEOPLE) or static_proxy):
        return _on_control_plane(wiring, client)
    return wiring.balancer or _through_proxy(wiring, client) or wiring.endpoint


def _acceptable_after_move(wiring: Wiring, client: str) -> set[Route]:
    routes = {Route.OWN_SERVER}
    # kubeadm gives people the shared endpoint, so theirs follows it even if it was this very node.
    if client not in _PEOPLE:
        routes.add(Route.OWN_SERVER_AS_OLD_ENDPOINT)
    if wiring.proxy_port:
        routes.add(Route.LOCAL_PROXY)
    if not wiring.proxy_port or client in (*_RECORDS, *_JOINING):
        routes.add(Route.ENDPOINT)
    return routes


def _acceptable(wiring: Wiring, client: str) -> set[Route]:
    routes = {Route.ENDPOINT, Route.ALTERNATIVE, Route.OWN_SERVER, Route.LOCAL_PROXY}
    if client in _JOINING:
        routes.add(Route.ONE_SERVER)
    # Installers differ on whom to connect to where there is no load balancer.
    if wiring.unbalanced:
        routes |= {Route.ONE_SERVER, Route.EXTERNAL, Route.OTHER}
    # Add-ons are left out, since some kubespray releases do give them the first control-plane node.
    proxied = client == KUBE_PROXY or (client == KUBELET and not wiring.control_plane)
    if proxied and wiring.unbalanced and wiring.proxy_is_redundant:
        routes -= {Route.ENDPOINT, Route.ONE_SERVER}
    return routes


def servers(wiring: Wiring, client: str, listed: bool = False) -> Servers:
    """`listed` is for one of several servers among which the client picks, so that a single API server will do."""
    routes = _acceptable_after_move(wiring, client) if wiring.moving else _acceptable(wiring, client)
    if client in HOME_CLIENTS:
        routes.add(Route.EXTERNAL)
    if listed:
        routes.add(Route.ONE_SERVER)
    preferred = _preferred(wiring, client)
    is_own = wiring.control_plane and preferred in (wiring.advertised, wiring.own_server)
    return Servers(preferred, frozenset(routes), wiring.balancer if is_own else None)
