"""Where kubespray points each node's clients, and what it puts in each certificate."""

from __future__ import annotations

from .._address import Address, as_ip
from .._values import VariableError, as_bool, as_list, as_text, as_version, lookup
from . import fields
from . import kubeadm_rules as rules
from .groups import CLUSTER_GROUP
from .kubespray import OLD_DOMAIN, Settings, asked_names, read_endpoint, read_settings, release, switch
from .kubespray_checks import Host, check_hosts, check_loopback
from .model import CONTROL_PLANE, WORKER, Context, Inventory, Layout, Node, Range, Variables, some

_RANGES = {
    "kube_service_addresses": ("service", "10.233.0.0/18"),
    "kube_service_addresses_ipv6": ("service", "fd85:ee78:d8a6:8607::1000/116"),
    "kube_pods_subnet": ("pod", "10.233.64.0/18"),
    "kube_pods_subnet_ipv6": ("pod", "fd85:ee78:d8a6:8607::1:0000/112"),
}


def _any_address(context: Context) -> str:
    return "::" if release(context) >= (2, 28) else "0.0.0.0"


def _control_plane_host(name: str, variables: Variables, context: Context) -> Host:
    ipv4 = switch(variables, "ipv4_stack", True, context)
    suffix = "" if ipv4 else "6"
    routes = [fields.default_route(variables, 4), fields.default_route(variables, 6)]
    address = fields.address(variables, f"ip{suffix}") or routes[0 if ipv4 else 1]
    access = fields.text(variables, f"access_ip{suffix}", address)
    names = rules.accepted_sans([address, access, *routes], f"access_ip{suffix}", context.problems)
    for fact in ("hostname", "fqdn"):
        value = as_text(fields.fact(variables, fact), f"ansible_{fact}")
        names += rules.accepted_sans([value], f"ansible_{fact}", context.problems)
    if release(context) <= (2, 29):
        names += rules.accepted_sans([name], "inventory_hostname", context.problems)
    settings = read_settings(variables, context)
    bind = fields.address(variables, "kube_apiserver_bind_address") or _any_address(context)
    return Host(name, settings, address, bind, bind == _any_address(context), tuple(names), access)


def _report_unknown(hosts: list[Host], variables: dict[str, Variables], context: Context) -> None:
    if lost := [host.name for host in hosts if not host.address]:
        variable = "ip" if switch(variables[lost[0]], "ipv4_stack", True, context) else "ip6"
        context.problems.error(
            "node-address-unknown",
            variable,
            f"The address of {some(lost)} is not known. Gather facts, or set {variable}.",
        )
    if bare := [name for name, own in variables.items() if not fields.fact(own, "hostname")]:
        context.problems.warning(
            "facts-missing",
            "ansible_hostname",
            f"{some(bare)}: no ansible_hostname, so cert_sans lacks the names that kubespray takes from facts. "
            "Gather facts on the control plane first.",
        )


def _common_names(variables: Variables, context: Context) -> list[str]:
    variable = "kube_service_addresses" + ("" if switch(variables, "ipv4_stack", True, context) else "_ipv6")
    domain = fields.text(variables, "dns_domain") or fields.text(variables, "cluster_name", "cluster.local")
    return [
        *rules.accepted_sans(rules.service_names(domain), "dns_domain", context.problems),
        fields.service_address(fields.text(variables, variable, _RANGES[variable][1]), variable),
        "localhost",
        "127.0.0.1",
        *(["::1"] if release(context) >= (2, 28) else []),
        *([OLD_DOMAIN] if read_settings(variables, context).domain == OLD_DOMAIN else []),
    ]


def _own_names(host: Host, variables: Variables, context: Context) -> list[str]:
    node_name = fields.text(variables, "kube_override_hostname", host.name)
    names = rules.accepted_sans([node_name], "kube_override_hostname", context.problems)
    return [*names, *asked_names(variables, host.settings, context)]


def _deploys_kube_proxy(variables: Variables, plugin: str, context: Context) -> bool:
    if "kubeadm_init_phases_skip" in variables:
        return "addon/kube-proxy" not in as_list(
            lookup(variables, "kubeadm_init_phases_skip"), "kubeadm_init_phases_skip"
        )
    skipped = as_list(lookup(variables, "kubeadm_init_phases_skip_default"), "kubeadm_init_phases_skip_default")
    if plugin == "cilium":
        replaced = str(lookup(variables, "cilium_kube_proxy_replacement")).lower() in (
            "strict",
            "true",
            "yes",
            "on",
            "1",
        )
    else:
        name = {"calico": "calico_bpf_enabled", "kube-router": "kube_router_run_service_proxy"}.get(plugin)
        replaced = name is not None and switch(variables, name, False, context)
    return not (replaced or "addon/kube-proxy" in skipped or switch(variables, "kube_proxy_remove", False, context))


def _kubelet_is_local(variables: Variables, context: Context) -> bool | None:
    name = "kubeadm_feature_gates"
    gates = dict(gate.partition("=")[::2] for gate in as_list(lookup(variables, name), name))
    gate = as_bool(gates[rules.LOCAL_MODE_GATE], name) if rules.LOCAL_MODE_GATE in gates else None
    version = context.kubernetes_version or as_version(lookup(variables, "kube_version"), "kube_version")
    local = rules.kubelet_is_local(version, gate, name, context.problems)
    # Releases from 2.31 default to a Kubernetes that has the gate on, and earlier ones rewrite the file.
    return True if local is None else local


def _balancer(settings: Settings, context: Context) -> Address | None:
    endpoint = read_endpoint(settings, context)
    return Address(endpoint.host, settings.lb_port) if endpoint else None


def _worker(settings: Settings, context: Context) -> Node:
    return Node(WORKER, balancer=_balancer(settings, context), proxy_port=settings.local_port)


def _control_plane_node(host: Host, sans: list[str], context: Context) -> Node:
    port = host.settings.api_port
    access = str(as_ip(host.access) or host.access.lower())
    return Node(
        CONTROL_PLANE,
        Address(host.address, port) if host.address else None,
        tuple(sans),
        balancer=_balancer(host.settings, context),
        own_server=Address("127.0.0.1" if host.default_bind else host.bind, port),
        access=Address(access, port) if access != host.address else None,
        address_variable="ip6" if ":" in host.address else "ip",
        bind=host.bind,
        proxy_port=host.proxy_port,
    )


def _ranges(variables: Variables, context: Context) -> tuple[Range, ...]:
    dual = switch(variables, "enable_dual_stack_networks", False, context)
    stacks = {
        "": switch(variables, "ipv4_stack", True, context),
        "_ipv6": switch(variables, "ipv6_stack", dual, context),
    }
    found = []
    for name, (kind, default) in _RANGES.items():
        try:
            if stacks["_ipv6" if name.endswith("_ipv6") else ""]:
                found += fields.ranges(kind, as_list(lookup(variables, name, default), name), name)
        except VariableError as error:
            context.problems.warning("variable-unreadable", name, str(error))
    return tuple(found)


def _every_node(inventory: Inventory, hosts: dict[str, Host], context: Context) -> Node:
    """The task that points kube-proxy runs once, so the play's first host decides for all."""
    order = inventory.groups.get(CLUSTER_GROUP) or inventory.groups["all"]
    first = hosts[next((name for name in order if name in hosts), next(iter(hosts)))]
    if first.settings.external:
        return Node(WORKER, balancer=_balancer(first.settings, context))
    dials_loopback = not first.bind or first.default_bind
    return Node(WORKER, proxy_port=first.settings.api_port if first.settings.local_port and dials_loopback else None)


def read_layout(inventory: Inventory, context: Context) -> Layout:
    variables = {name: inventory.variables(name) for name in inventory.control_plane}
    first = next(iter(variables.values()))
    control_plane = [_control_plane_host(name, own, context) for name, own in variables.items()]
    workers = [Host(name, read_settings(inventory.variables(name), context)) for name in inventory.workers]
    _report_unknown(control_plane, variables, context)

    shared = _common_names(first, context) + [name for host in control_plane for name in host.names]
    own = {host.name: _own_names(host, variables[host.name], context) for host in control_plane}
    # A node that joins takes certSANs from the cluster, where the first node has put its own list.
    shared += own[control_plane[0].name]
    nodes = {host.name: _control_plane_node(host, [*shared, *own[host.name]], context) for host in control_plane}
    kinds = {settings: _worker(settings, context) for settings in dict.fromkeys(host.settings for host in workers)}
    nodes |= {host.name: kinds[host.settings] for host in workers}

    plugin = fields.text(first, "kube_network_plugin", "calico")
    deployed = _deploys_kube_proxy(first, plugin, context)
    every_node = _every_node(inventory, {host.name: host for host in control_plane + workers}, context)
    check_hosts(control_plane, workers, first, nodes[control_plane[0].name].sans, inventory, context)
    works = check_loopback(control_plane, workers, every_node.proxy_port if deployed else None, plugin, context)
    return Layout(nodes, deployed, works, every_node, _kubelet_is_local(first, context), _ranges(first, context))
