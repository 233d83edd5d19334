"""The server of each client on each node, and the SANs that each certificate needs, from variables alone."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict, cast

from ...module_utils._errors import InputError
from .._base.address import Address, parse_port, split_address
from .._base.text import some
from .._base.variables import VariableError, as_text, plain
from .._installers import own
from .._installers.model import (
    CONTROL_PLANE,
    Cluster,
    Context,
    Inventory,
    Layout,
    Node,
    Problem,
    Problems,
    Variables,
    cluster_hosts,
)
from .._installers.registry import installer_named, read_cluster, read_context, read_role
from .policy import KUBE_PROXY, KUBELET, Wiring, servers

FORMAT = 1


class HostPlan(TypedDict):
    role: str
    servers: dict[str, str | None]
    cert_sans: list[str]


class ApiServer(TypedDict):
    host: str
    address: str | None
    port: int | None


class Plan(TypedDict):
    """Each key is described in filter/endpoint_plan.yml."""

    format: int
    installer: str | None
    control_plane_endpoint: str | None
    endpoint_source: str | None
    lb_port: int | None
    local_proxy_port: int | None
    kube_proxy_server: str | None
    external_endpoints: list[str]
    installer_endpoint: str | None
    api_servers: list[ApiServer]
    cert_sans: list[str]
    hosts: dict[str, HostPlan]
    problems: list[Problem]


def read_inventory(hostvars: Any, groups: Any, overrides: Any) -> Inventory:
    overrides = {} if overrides is None else overrides
    for name, value in (("hostvars", hostvars), ("groups", groups), ("overrides", overrides)):
        if not isinstance(value, Mapping):
            raise InputError(f"{name} must be a mapping, as in `hostvars | apiwire.k8s.endpoint_plan(groups)`")
    if "all" not in groups:
        groups = {**groups, "all": list(hostvars)}
    # Ansible merges a host's variables anew at each access. Only the control plane's are needed twice.
    kept: dict[str, Variables] = {}
    roles = cluster_hosts(groups) or {}

    def variables(host: str) -> Variables:
        if host in kept:
            return kept[host]
        if host not in hostvars:
            raise InputError(f"{host} is in groups but not in hostvars")
        merged = ChainMap(overrides, hostvars[host]) if overrides else hostvars[host]
        if roles.get(host) == CONTROL_PLANE:
            kept[host] = merged
        return merged

    if not roles:
        declared = [(str(host), read_role(variables(host))) for host in groups["all"]]
        roles = {host: role for host, role in sorted(declared, key=lambda pair: pair[1] != CONTROL_PLANE) if role}
    # A file that describes the whole cluster needs no host but the implicit localhost.
    first = next(iter(roles or groups["all"]), "localhost" if "localhost" in hostvars else None)
    return Inventory(roles, groups, variables, variables(first) if first else overrides)


@dataclass(frozen=True)
class Topology:
    context: Context
    cluster: Cluster
    layout: Layout
    endpoint: Address | None

    @property
    def balancer(self) -> Address | None:
        """The endpoint, if it is a shared load balancer."""
        if not self.endpoint or not self.cluster.endpoint or self.endpoint.is_loopback:
            return None
        if self.cluster.balanced is not None:
            return self.endpoint if self.cluster.balanced else None
        return None if any(node.api == self.endpoint for node in self.layout.nodes.values()) else self.endpoint

    def wiring(self, node: Node) -> Wiring:
        return Wiring(
            convention=installer_named(self.context.installer).convention_of(self.context.installer_version),
            endpoint=self.endpoint,
            balancer=node.balancer,
            proxy_port=node.proxy_port,
            control_plane=node.role == CONTROL_PLANE,
            advertised=node.api,
            own_server=node.own_server,
            kubelet_local=bool(self.layout.kubelet_local),
        )

    @property
    def kube_proxy(self) -> Address | None:
        if not self.layout.kube_proxy_deployed or not self.layout.kube_proxy_works:
            return None
        return servers(self.wiring(self.layout.every_node), KUBE_PROXY).preferred

    def servers(self, node: Node) -> dict[str, Address | None]:
        wiring, clients = self.wiring(node), [KUBELET]
        if wiring.control_plane:
            clients += ["admin", "controller-manager", "scheduler"]
            if wiring.convention.static_kube_proxy and self.layout.kube_proxy_deployed:
                clients.append(KUBE_PROXY)
        return {client.replace("-", "_"): servers(wiring, client).preferred for client in clients}

    @property
    def cert_sans(self) -> list[str]:
        """For the ClusterConfiguration that all nodes share. kubeadm adds each node's own and the Service's."""
        endpoint = [self.endpoint.host] if self.endpoint else []
        return list(dict.fromkeys([*self.layout.shared_sans, *endpoint, *self.cluster.sans]))

    def names(self, node: Node) -> list[str]:
        return list(dict.fromkeys([*node.sans, *self.cert_sans])) if node.role == CONTROL_PLANE else []

    @property
    def api_servers(self) -> list[ApiServer]:
        nodes = self.layout.nodes
        reached_at = {host: node.access or node.api for host, node in nodes.items() if node.role == CONTROL_PLANE}
        return [
            {"host": host, "address": at.host if at else None, "port": at.port if at else None}
            for host, at in reached_at.items()
        ]


def read_topology(
    hostvars: Any,
    groups: Any,
    *,
    installer: Any = None,
    kubernetes_version: Any = None,
    installer_version: Any = None,
    overrides: Any = None,
) -> Topology:
    inventory = read_inventory(hostvars, groups, overrides)
    context = read_context(inventory.shared, installer, installer_version, kubernetes_version, planning=True)
    cluster, readable = read_cluster(inventory.shared, context)
    layout = _read_layout(inventory, cluster, context) if readable else None
    if layout is None:
        layout = Layout({host: Node(role) for host, role in inventory.roles.items()}, kube_proxy_works=False)
        return Topology(context, replace(cluster, sans=(), local_proxy_port=None), layout, None)
    endpoint = _endpoint(cluster, layout, context.problems)
    if cluster.overridden:
        context.problems.soften(own.ENDPOINT_RULES)
        layout = _overridden(layout, endpoint)
    topology = Topology(context, cluster, layout, endpoint)
    _check(topology, context.problems)
    return topology


def endpoint_plan(hostvars: Any, groups: Any, **options: Any) -> Plan:
    """The plan as plain JSON. What cannot be known is None, and `problems` says why."""
    topology = read_topology(hostvars, groups, **options)
    cluster, balancer = topology.cluster, topology.balancer
    return {
        "format": FORMAT,
        "installer": topology.context.installer,
        "control_plane_endpoint": str(topology.endpoint) if topology.endpoint else None,
        "endpoint_source": cluster.endpoint.source if cluster.endpoint else None,
        "lb_port": balancer.port if balancer else None,
        "local_proxy_port": cluster.local_proxy_port,
        "kube_proxy_server": _url(topology.kube_proxy),
        "external_endpoints": [str(address) for address in cluster.external_endpoints],
        "installer_endpoint": str(cluster.owner.address) if cluster.owner else None,
        "api_servers": topology.api_servers,
        "cert_sans": topology.cert_sans,
        "hosts": {
            host: {
                "role": node.role,
                "servers": {client: _url(server) for client, server in topology.servers(node).items()},
                "cert_sans": topology.names(node),
            }
            for host, node in topology.layout.nodes.items()
        },
        "problems": topology.context.problems.errors_first(),
    }


def _read_layout(inventory: Inventory, cluster: Cluster, context: Context) -> Layout | None:
    installer, problems = installer_named(context.installer), context.problems
    if not inventory.control_plane and not installer.stands_alone:
        problems.error(
            "no-control-plane",
            "apiwire_role",
            "No host is a control-plane node. Put one in the group kube_control_plane or, in an inventory without "
            "kubespray's groups, set apiwire_role.",
        )
        return None
    if not context.installer and not cluster.endpoint and cluster_hosts(inventory.groups):
        problems.error(
            "installer-unknown",
            "apiwire_installer",
            "No variable declares an endpoint, and installers' defaults differ. Pass installer, or set "
            "apiwire_installer or apiwire_endpoint.",
        )
        return None
    try:
        return installer.read_layout(inventory, context)
    except VariableError as error:
        problems.error("variable-unreadable", error.variable, str(error))
        return None


def _overridden(layout: Layout, endpoint: Address | None) -> Layout:
    """Our endpoint replaces the installer's. One API server is no load balancer, and does not replace a local proxy."""
    balancer = None if any(node.api == endpoint for node in layout.nodes.values()) else endpoint
    nodes = {host: replace(node, balancer=balancer) for host, node in layout.nodes.items()}
    proxy_port = layout.every_node.proxy_port if layout.kube_proxy_works else None
    every_node = replace(layout.every_node, balancer=balancer, proxy_port=proxy_port)
    return replace(layout, nodes=nodes, kube_proxy_works=True, every_node=every_node)


def _endpoint(cluster: Cluster, layout: Layout, problems: Problems) -> Address | None:
    declared = cluster.endpoint
    if declared is None:
        return None if problems.has("endpoint-rejected") else next(iter(layout.nodes.values())).api
    if declared.port is None:
        problems.warning(
            "endpoint-without-port",
            declared.source,
            f"{declared.source} has no port, so the API server's own, {cluster.api_port}, is used. If the load "
            "balancer listens on another, add it.",
        )
    return Address(declared.host, declared.port or cluster.api_port)


def _url(address: Address | None) -> str | None:
    return address.url if address else None


def _check(topology: Topology, problems: Problems) -> None:
    cluster, layout, endpoint = topology.cluster, topology.layout, topology.endpoint
    apis = {host: node.api for host, node in layout.nodes.items() if node.api}
    counts = Counter(apis.values())
    if twins := [host for host, api in apis.items() if counts[api] > 1]:
        variable = layout.nodes[twins[0]].address_variable or "apiwire_node_address"
        problems.error(
            "duplicate-address",
            variable,
            f"{some(twins)} advertise the same address, {apis[twins[0]]}. Give each its own {variable}.",
        )
    workers = {node for node in layout.nodes.values() if node.role != CONTROL_PLANE}
    in_use = {topology.kube_proxy, *(topology.servers(node)[KUBELET] for node in workers)}
    hosts = {address.host for address in in_use if address}
    if len(apis) > 1 and (alone := [host for host, api in apis.items() if api.host in hosts]):
        variable = cluster.endpoint.source if cluster.endpoint else own.ENDPOINT
        problems.warning(
            "single-point-of-failure",
            variable,
            f"Workers or kube-proxy reach the API through {alone[0]} alone, and fail with it. Declare a load balancer "
            f"in {variable} or the installer's variables.",
        )
    if layout.kubelet_local is None and any(api != endpoint for api in apis.values()):
        problems.warning(
            "kubernetes-version-unknown",
            "kubernetes_version",
            "From Kubernetes 1.33 a control-plane kubelet connects to its own node. Without kubernetes_version the "
            "plan gives it the shared endpoint, which works on every release.",
        )


def _sound(plan: Any) -> Plan:
    if not isinstance(plan, Mapping) or plan.get("format") != FORMAT or not {"hosts", "problems"} <= set(plan):
        raise InputError("the input must be a plan from apiwire.k8s.endpoint_plan")
    if errors := [problem["message"] for problem in plan["problems"] if problem["severity"] == "error"]:
        raise InputError(f"the plan cannot work: {' '.join(errors)}")
    return cast(Plan, plan)


def _host(plan: Any, host: str) -> HostPlan:
    hosts = _sound(plan)["hosts"]
    if host not in hosts:
        raise InputError(f"{host} is not a node of the planned cluster")
    return hosts[host]


def control_plane_endpoint(plan: Any) -> str | None:
    return _sound(plan)["control_plane_endpoint"]


def lb_port(plan: Any) -> int | None:
    return _sound(plan)["lb_port"]


def kube_proxy_server(plan: Any) -> str | None:
    return _sound(plan)["kube_proxy_server"]


def client_server(plan: Any, host: str, client: str = "kubelet") -> str | None:
    servers = _host(plan, host)["servers"]
    if client not in servers:
        raise InputError(f"{host} has no client {client!r}; it has {', '.join(servers)}")
    return servers[client]


def cert_sans(plan: Any, host: str | None = None) -> list[str]:
    return list(_sound(plan)["cert_sans"] if host is None else _host(plan, host)["cert_sans"])


def api_servers(plan: Any) -> list[ApiServer]:
    """A load balancer that lacks a backend would seem to work."""
    listed = _sound(plan)["api_servers"]
    if not listed or not all(server["address"] for server in listed):
        raise InputError(f"{plan['installer']}'s variables do not give the address of every API server")
    return [server.copy() for server in listed]


def server_url(host: Any, port: Any = None) -> str:
    written = as_text(host, "the host")
    name, own_port = split_address(written)
    port = plain(port, "the port")
    if port is None and own_port is None and "://" not in written:
        raise InputError(f"{written!r} has no port; pass one")
    chosen = (own_port or 443) if port is None else parse_port(port)
    if own_port not in (None, chosen):
        raise InputError(f"{written!r} already has a port other than {chosen}")
    return Address(name, chosen).url
