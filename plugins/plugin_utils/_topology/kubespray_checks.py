"""Inventories from which kubespray builds a cluster that cannot work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._address import as_ip, covers, is_loopback
from . import fields
from .groups import CLUSTER_GROUP, GROUPS
from .kubespray import DOMAIN, LB, LOCAL, LOCAL_PORT, Settings, release, runs_kube_vip, switch, uses_kube_vip
from .model import Context, Inventory, Variables, some

_BIND = "kube_apiserver_bind_address"
_WILDCARDS = ("::", "0.0.0.0")


@dataclass(frozen=True)
class Host:
    """A node as kubespray sees it. A worker has only a name and settings."""

    name: str
    settings: Settings
    address: str = ""
    bind: str = ""
    default_bind: bool = False
    names: tuple[str, ...] = ()
    access: str = ""

    @property
    def proxy_port(self) -> int | None:
        return None if self.default_bind else self.settings.local_port

    def listens(self, port: int) -> bool:
        """Whether this loopback port leads to an API server."""
        return port == self.proxy_port or (self.bind in _WILDCARDS and port == self.settings.api_port)


def _bind_fault(host: Host, joins: bool) -> str | None:
    settings = host.settings
    if host.default_bind:
        return None
    if host.bind in _WILDCARDS and host.proxy_port == settings.api_port:
        return f"kubespray then also runs the local proxy there, and both need loopback port {settings.api_port}"
    if host.bind not in _WILDCARDS and host.address not in ("", host.bind):
        return f"its scheduler and controller manager dial {host.address}, where nothing then listens"
    if settings.external:
        return None
    if host.bind in _WILDCARDS:
        return "kubespray then dials that address, which is not in the certificate"
    if "::" in host.bind:
        return "kubespray replaces the :: in it with 127.0.0.1"
    return "the node is then told to join the cluster through itself" if joins else None


def _check_bind(control_plane: list[Host], context: Context) -> None:
    for index, host in enumerate(control_plane):
        if fault := _bind_fault(host, joins=index > 0):
            context.problems.error(
                "bind-address", _BIND, f"{_BIND} is {host.bind} on {host.name}: {fault}. Leave {_BIND} at its default."
            )


def _check_kube_vip(control_plane: list[Host], variables: Variables, context: Context) -> None:
    if not runs_kube_vip(variables, context):
        return
    settings, problems = control_plane[0].settings, context.problems
    if not uses_kube_vip(variables, settings, context):
        problems.warning(
            "kube-vip-unused",
            LB,
            f"kube-vip changes no endpoint by itself. For nodes to use it, set {LB}.address to kube_vip_address.",
        )
        return
    if settings.lb_port != settings.api_port:
        problems.error(
            "kube-vip-port",
            LB,
            f"kube-vip only moves an address between nodes, so the API answers there on {settings.api_port}, not "
            f"{settings.lb_port}. Set {LB}.port to the value of kube_apiserver_port.",
        )
    if narrow := [host.name for host in control_plane if host.bind not in _WILDCARDS]:
        problems.error(
            "bind-address",
            _BIND,
            f"The API server on {some(narrow)} binds one address, so it does not answer on kube_vip_address. Leave "
            f"{_BIND} at its default.",
        )


def _check_export(first: Host, variables: Variables, sans: Sequence[str], context: Context) -> None:
    name = "kubeconfig_localhost_ansible_host"
    if first.settings.lb_address or not switch(variables, name, False, context):
        return
    host = fields.text(variables, "ansible_host", first.name).lower()
    if not covers(sans, str(as_ip(host) or host)):
        context.problems.error(
            "export-not-in-certificate",
            name,
            f"{name} exports a kubeconfig for {host}, which is not in the certificate. Add it to "
            "supplementary_addresses_in_ssl_keys.",
        )


def _check_proxy_type(hosts: list[Host], variables: Variables, context: Context) -> None:
    name = "loadbalancer_apiserver_type"
    kind = fields.text(variables, name, "nginx")
    if kind not in ("nginx", "haproxy") and any(host.proxy_port and not host.settings.external for host in hosts):
        context.problems.error(
            "local-proxy-type",
            name,
            f"kubespray points workers at a local proxy, but installs none of the type {kind!r}. Set {name} to nginx "
            "or haproxy.",
        )


def _check_groups(inventory: Inventory, context: Context) -> None:
    if CLUSTER_GROUP not in inventory.shared.get("group_names", [CLUSTER_GROUP]):
        context.problems.warning(
            "group-variables-not-loaded",
            CLUSTER_GROUP,
            f"These variables lack group_vars/{CLUSTER_GROUP}, because kubespray makes that group at run time. Pass "
            "Ansible's hostvars itself, or define the group.",
        )
    names = (CLUSTER_GROUP, *(current for current, _, _ in GROUPS))
    members = {host for name in names for host in inventory.groups.get(name, ())}
    if release(context) >= (2, 27) and (missing := [host for host in inventory.roles if host not in members]):
        context.problems.error(
            "old-group-names",
            "k8s_cluster",
            f"kubespray fills k8s_cluster from the new group names only, so it leaves out {some(missing)}. Rename "
            "kube-master and kube-node to kube_control_plane and kube_node, or define k8s_cluster.",
        )


def _check_agreement(first: Host, others: list[Host], context: Context) -> None:
    def target(settings: Settings) -> tuple[str, int] | None:
        return (settings.domain, settings.lb_port) if settings.external else None

    if differing := [host.name for host in others if target(host.settings) != target(first.settings)]:
        context.problems.warning(
            "hosts-disagree",
            LB,
            f"{LB} or {DOMAIN} on {some(differing)} differs from {first.name}, yet the cluster has one endpoint. Set "
            "them once, for all hosts.",
        )


def check_hosts(
    control_plane: list[Host],
    workers: list[Host],
    variables: Variables,
    sans: Sequence[str],
    inventory: Inventory,
    context: Context,
) -> None:
    """`variables` and `sans` are the first control-plane node's."""
    first = control_plane[0]
    _check_groups(inventory, context)
    _check_kube_vip(control_plane, variables, context)
    _check_bind(control_plane, context)
    _check_proxy_type(workers, variables, context)
    _check_export(first, variables, sans, context)
    _check_agreement(first, control_plane[1:] + workers, context)
    if release(context) == (2, 6) and first.settings.external and workers:
        context.problems.error(
            "installer-too-old",
            "installer_version",
            f"With {LB}, kubespray 2.6 gives kube-proxy a control-plane node's loopback address, which is dead on "
            "workers. Use a later installer_version, or repair the cluster after each run.",
        )


def _check_loopback_balancer(control_plane: list[Host], hosts: list[Host], context: Context) -> bool:
    settings = control_plane[0].settings
    if not settings.local_port and settings.lb_port != settings.api_port:
        return True  # The operator runs a proxy of their own on every node.
    deaf = [host.name for host in hosts if not host.listens(settings.lb_port)]
    if deaf or len(control_plane) > 1:
        fault = (
            f"nothing listens there on {some(deaf)}" if deaf else "a new control-plane node cannot join through itself"
        )
        context.problems.error(
            "load-balancer-unused",
            settings.domain_variable,
            f"Every client is sent to {settings.domain}:{settings.lb_port} instead of a load balancer, and {fault}. "
            f"Set {LOCAL} to false, or set {DOMAIN} to a name for {LB}.address.",
        )
    return not deaf


def check_loopback(
    control_plane: list[Host], workers: list[Host], kube_proxy_port: int | None, plugin: str, context: Context
) -> bool:
    """Check the loopback addresses that all nodes share. Returns whether kube-proxy's works everywhere."""
    settings, hosts = control_plane[0].settings, control_plane + workers
    if settings.external:
        return not is_loopback(settings.domain) or _check_loopback_balancer(control_plane, hosts, context)
    shared = {"kube-proxy": kube_proxy_port} if kube_proxy_port else {}
    if settings.local_port and plugin in ("calico", "cilium") and release(context) >= (2, 30):
        shared[plugin] = settings.local_port
    if "kube-proxy" in shared and len(control_plane) > 1 and not workers:
        context.problems.warning(
            "single-point-of-failure",
            LB,
            f"With no dedicated worker, a kubespray upgrade leaves kube-proxy on {control_plane[0].name} alone. Set "
            f"{LB}, or repair the cluster after each upgrade.",
        )
    works = True
    for client, port in shared.items():
        if deaf := [host for host in hosts if not host.listens(port)]:
            works = works and client != "kube-proxy"
            variable = LOCAL_PORT if deaf[0].settings.local_port else LOCAL
            context.problems.error(
                "local-proxy-port",
                variable,
                f"kubespray points {client} at loopback port {port} on every node, but nothing listens there on "
                f"{some([host.name for host in deaf])}. Give all hosts the same {LOCAL}, and set {LOCAL_PORT} to the "
                "value of kube_apiserver_port.",
            )
    return works
