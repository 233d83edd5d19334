"""kubespray: its variables in each release, the cluster that it builds from them, and the lines that keep a change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._base.address import Address, as_ip, covers, is_loopback
from .._base.text import some
from .._base.variables import VariableError, as_bool, as_list, as_text, as_version, lookup
from . import fields, kubeadm
from .installer import (
    ClusterState,
    Convention,
    EarlierReleases,
    Installer,
    InventoryLines,
    NodeFacts,
    inventory_line,
    is_written_as,
)
from .model import (
    CLUSTER_GROUP,
    CONTROL_PLANE,
    DEFAULT_PORT,
    GROUPS,
    WORKER,
    Cluster,
    Context,
    Endpoint,
    Inventory,
    Layout,
    Node,
    Problems,
    Range,
    Variables,
    Version,
)

LB = "loadbalancer_apiserver"
LOCAL = "loadbalancer_apiserver_localhost"
LOCAL_PORT = "loadbalancer_apiserver_port"
DOMAIN = "apiserver_loadbalancer_domain_name"
EXTRA_SANS = "supplementary_addresses_in_ssl_keys"
OLD_DOMAIN = "lb-apiserver.kubernetes.local"
_NEWEST = (2, 31)
_BIND = "kube_apiserver_bind_address"
_SKIPPED = "kubeadm_init_phases_skip"
_WILDCARDS = ("::", "0.0.0.0")
_CONVENTION = Convention(proxies_by_default=True, renders_kubeadm_files=True)
_OWN_FILES = ("/kubeadm-client.conf", "/kubeadm-controlplane.yaml", "/manifests/nginx-proxy.yml")
_RANGES = {
    "kube_service_addresses": ("service", "10.233.0.0/18"),
    "kube_service_addresses_ipv6": ("service", "fd85:ee78:d8a6:8607::1000/116"),
    "kube_pods_subnet": ("pod", "10.233.64.0/18"),
    "kube_pods_subnet_ipv6": ("pod", "fd85:ee78:d8a6:8607::1:0000/112"),
}


def release(context: Context) -> Version:
    return context.installer_version or _NEWEST


def switch(variables: Variables, name: str, default: bool, context: Context) -> bool:
    """A switch as kubespray reads it, with no `bool` filter: any text is true."""
    value = lookup(variables, name, default)
    if isinstance(value, str) and value and not as_bool(value, name):
        context.problems.warning(
            "string-boolean",
            name,
            f"{name} is the text {value!r}, which kubespray takes as true. Write false in YAML or JSON, or False in "
            "an INI inventory.",
        )
    return bool(value)


@dataclass(frozen=True)
class Settings:
    """One host's view of the endpoint. Names are as written."""

    api_port: int
    local_port: int | None
    external: bool
    lb_address: str
    lb_port: int
    domain: str
    domain_variable: str


def read_settings(variables: Variables, context: Context) -> Settings:
    api_port = fields.port(variables, "kube_apiserver_port", DEFAULT_PORT)
    external = LB in variables
    balancer = lookup(variables, LB) or {}
    if not isinstance(balancer, dict):
        raise VariableError(LB, "must be a mapping with address and port; with -e, pass it as JSON")
    if balancer.get("port", api_port) in (None, ""):
        raise VariableError(LB, "has an empty port, which kubespray writes as it is; give one, or remove the key")
    lb_address = as_text(balancer.get("address"), f"{LB}.address")
    local = switch(variables, LOCAL, not external, context)
    port_variable = "nginx_kube_apiserver_port" if release(context) <= (2, 6) else LOCAL_PORT
    if DOMAIN in variables:
        domain, domain_variable = fields.text(variables, DOMAIN), DOMAIN
    elif release(context) <= (2, 29):
        domain, domain_variable = OLD_DOMAIN, LB
    else:
        domain, domain_variable = ("localhost", LOCAL) if local else (lb_address, LB)
    if external and not domain:
        raise VariableError(domain_variable, f"gives the load balancer no name; set {LB}.address or {DOMAIN}")
    return Settings(
        api_port=api_port,
        local_port=fields.port(variables, port_variable, api_port) if local else None,
        external=external,
        lb_address=lb_address,
        lb_port=fields.as_port(balancer.get("port"), f"{LB}.port", api_port),
        domain=domain,
        domain_variable=domain_variable,
    )


def read_endpoint(settings: Settings, context: Context) -> Endpoint | None:
    if not settings.external:
        return None
    variable, host = settings.domain_variable, settings.domain
    if ":" in host and as_ip(host):
        # Before 2.30 the default name stood here, so a running cluster of unknown release may be sound.
        certain = context.planning or context.installer_version or variable == DOMAIN
        (context.problems.error if certain else context.problems.warning)(
            "ipv6-endpoint",
            DOMAIN,
            f"kubespray writes the IPv6 address {host} into controlPlaneEndpoint without brackets, so kubeadm refuses "
            f"it or reads the port as part of it. Set {DOMAIN} to a DNS name for {LB}.address.",
        )
        host = f"[{host}]"
    return kubeadm.read_endpoint(f"{host}:{settings.lb_port}", variable, context.problems)


def _extra_sans(value: Any) -> list[str]:
    # kubespray takes a string as one name, commas and all.
    return as_list([value] if isinstance(value, str) and not value.startswith("[") else value, EXTRA_SANS)


def _requested_sans(variables: Variables, settings: Settings, context: Context) -> list[str]:
    problems = context.problems
    names = kubeadm.accepted_sans([settings.lb_address], LB, problems)
    if settings.domain_variable == DOMAIN or (settings.external and settings.domain == OLD_DOMAIN):
        names += kubeadm.accepted_sans([settings.domain], DOMAIN, problems)
    for variable in (EXTRA_SANS, "kube_vip_address"):
        try:
            names += kubeadm.accepted_sans(_extra_sans(lookup(variables, variable)), variable, problems)
        except VariableError as error:
            # These often refer to facts, which only a plan can ask for.
            (problems.error if context.planning else problems.warning)("variable-unreadable", variable, str(error))
    return names


def _incidental_sans(variables: Variables, settings: Settings) -> list[str]:
    """What `_requested_sans` holds only because the load balancer has that name or address."""
    lists, ignored = [], Problems()  # `_requested_sans` has reported them.
    for variable in ("kube_vip_address", EXTRA_SANS):
        try:
            lists.append(kubeadm.accepted_sans(_extra_sans(lookup(variables, variable)), variable, ignored))
        except VariableError:
            lists.append([])
    names = kubeadm.accepted_sans([settings.lb_address, settings.domain], LB, ignored)
    return [name for name in [*names, *lists[0]] if name not in lists[1]]


def _warn(settings: Settings, context: Context) -> None:
    problems = context.problems
    if release(context) < (2, 20):
        problems.warning(
            "installer-too-old",
            "installer_version",
            "kubespray before 2.20 is modelled only in part. Check installer_version, and verify the plan.",
        )
    if settings.external and settings.domain_variable == LOCAL:
        problems.warning(
            "load-balancer-unused",
            LOCAL,
            f"With {LOCAL} on and no {DOMAIN}, kubespray from 2.30 sends every client to localhost and none to {LB}. "
            f"Set {LOCAL} to false, or set {DOMAIN}.",
        )
    if settings.external and settings.domain == OLD_DOMAIN and release(context) == (2, 29):
        problems.warning(
            "name-not-provided",
            DOMAIN,
            f"kubespray 2.29 uses {OLD_DOMAIN} but no longer writes it to /etc/hosts. Set {DOMAIN} to a name that "
            "every node resolves.",
        )
    if not settings.external and settings.local_port not in (None, settings.api_port):
        problems.warning(
            "local-proxy-port",
            LOCAL_PORT,
            f"The local proxy is on port {settings.local_port}, but kubespray points kube-proxy at loopback port "
            f"{settings.api_port}. Set {LOCAL_PORT} to the value of kube_apiserver_port.",
        )


def runs_kube_vip(variables: Variables, context: Context) -> bool:
    return all(
        switch(variables, name, False, context) for name in ("kube_vip_enabled", "kube_vip_controlplane_enabled")
    )


def uses_kube_vip(variables: Variables, settings: Settings, context: Context) -> bool:
    if not settings.external or not runs_kube_vip(variables, context):
        return False
    vip = fields.text(variables, "kube_vip_address")
    return (as_ip(vip) or vip) in [as_ip(text) or text for text in (settings.lb_address, settings.domain) if text]


def read_cluster(variables: Variables, context: Context) -> Cluster:
    settings = read_settings(variables, context)
    _warn(settings, context)
    endpoint = read_endpoint(settings, context)
    if not context.planning and settings.domain_variable == LOCAL and is_loopback(settings.domain):
        # What this yields depends on the release and was not chosen, so the cluster has to say.
        endpoint = None
    unnamed = endpoint and settings.domain_variable == LB and not context.planning and not context.installer_version
    pins = unnamed or release(context) <= (2, 28)
    return Cluster(
        endpoint=endpoint,
        older_endpoint=Endpoint(OLD_DOMAIN, settings.lb_port, LB) if unnamed else None,
        no_local_proxy=not settings.external and not settings.local_port,
        api_port=settings.api_port,
        local_proxy_port=settings.local_port if context.use_defaults or LOCAL in variables else None,
        sans=tuple(_requested_sans(variables, settings, context)),
        incidental_sans=tuple(_incidental_sans(variables, settings)),
        provider="kube-vip" if context.planning and uses_kube_vip(variables, settings, context) else None,
        pinned_address=settings.lb_address if pins and as_ip(settings.lb_address) else None,
    )


@dataclass(frozen=True)
class Host:
    """A node as kubespray sees it. A worker has only a name and settings."""

    name: str
    settings: Settings
    address: str = ""
    bind: str = ""
    default_bind: bool = False
    sans: tuple[str, ...] = ()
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
        return f"its scheduler and controller manager connect to {host.address}, where nothing then listens"
    if settings.external:
        return None
    if host.bind in _WILDCARDS:
        return "kubespray then connects to that address, which is not in the certificate"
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


def _check_release(first: Host, workers: list[Host], context: Context) -> None:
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
    unserved = [host.name for host in hosts if not host.listens(settings.lb_port)]
    if unserved or len(control_plane) > 1:
        fault = (
            f"nothing listens there on {some(unserved)}"
            if unserved
            else "a new control-plane node cannot join through itself"
        )
        context.problems.error(
            "load-balancer-unused",
            settings.domain_variable,
            f"Every client is sent to {settings.domain}:{settings.lb_port} instead of a load balancer, and {fault}. "
            f"Set {LOCAL} to false, or set {DOMAIN} to a name for {LB}.address.",
        )
    return not unserved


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
        if unserved := [host for host in hosts if not host.listens(port)]:
            works = works and client != "kube-proxy"
            variable = LOCAL_PORT if unserved[0].settings.local_port else LOCAL
            context.problems.error(
                "local-proxy-port",
                variable,
                f"kubespray points {client} at loopback port {port} on every node, but nothing listens there on "
                f"{some([host.name for host in unserved])}. Give all hosts the same {LOCAL}, and set {LOCAL_PORT} "
                "to the value of kube_apiserver_port.",
            )
    return works


def _any_address(context: Context) -> str:
    return "::" if release(context) >= (2, 28) else "0.0.0.0"


def _control_plane_host(name: str, variables: Variables, context: Context) -> Host:
    ipv4 = switch(variables, "ipv4_stack", True, context)
    suffix = "" if ipv4 else "6"
    routes = [fields.default_route(variables, 4), fields.default_route(variables, 6)]
    address = fields.address(variables, f"ip{suffix}") or routes[0 if ipv4 else 1]
    access = fields.text(variables, f"access_ip{suffix}", address)
    names = kubeadm.accepted_sans([address, access, *routes], f"access_ip{suffix}", context.problems)
    for fact in ("hostname", "fqdn"):
        value = as_text(fields.fact(variables, fact), f"ansible_{fact}")
        names += kubeadm.accepted_sans([value], f"ansible_{fact}", context.problems)
    if release(context) <= (2, 29):
        names += kubeadm.accepted_sans([name], "inventory_hostname", context.problems)
    settings = read_settings(variables, context)
    bind = fields.address(variables, _BIND) or _any_address(context)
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


def _common_sans(variables: Variables, context: Context) -> list[str]:
    variable = "kube_service_addresses" + ("" if switch(variables, "ipv4_stack", True, context) else "_ipv6")
    domain = fields.text(variables, "dns_domain") or fields.text(variables, "cluster_name", "cluster.local")
    return [
        *kubeadm.accepted_sans(kubeadm.service_names(domain), "dns_domain", context.problems),
        fields.service_address(fields.text(variables, variable, _RANGES[variable][1]), variable),
        "localhost",
        "127.0.0.1",
        *(["::1"] if release(context) >= (2, 28) else []),
        *([OLD_DOMAIN] if read_settings(variables, context).domain == OLD_DOMAIN else []),
    ]


def _own_sans(host: Host, variables: Variables, context: Context) -> list[str]:
    node_name = fields.text(variables, "kube_override_hostname", host.name)
    names = kubeadm.accepted_sans([node_name], "kube_override_hostname", context.problems)
    return [*names, *_requested_sans(variables, host.settings, context)]


def _deploys_kube_proxy(variables: Variables, plugin: str, context: Context) -> bool:
    if _SKIPPED in variables:
        return "addon/kube-proxy" not in as_list(lookup(variables, _SKIPPED), _SKIPPED)
    skipped = as_list(lookup(variables, "kubeadm_init_phases_skip_default"), "kubeadm_init_phases_skip_default")
    if plugin == "cilium":
        mode = str(lookup(variables, "cilium_kube_proxy_replacement")).lower()
        replaced = mode in ("strict", "true", "yes", "on", "1")
    else:
        name = {"calico": "calico_bpf_enabled", "kube-router": "kube_router_run_service_proxy"}.get(plugin)
        replaced = name is not None and switch(variables, name, False, context)
    return not (replaced or "addon/kube-proxy" in skipped or switch(variables, "kube_proxy_remove", False, context))


def _kubelet_is_local(variables: Variables, context: Context) -> bool | None:
    name = "kubeadm_feature_gates"
    gates = dict(gate.partition("=")[::2] for gate in as_list(lookup(variables, name), name))
    gate = as_bool(gates[kubeadm.LOCAL_MODE_GATE], name) if kubeadm.LOCAL_MODE_GATE in gates else None
    version = context.kubernetes_version or as_version(lookup(variables, "kube_version"), "kube_version")
    local = kubeadm.kubelet_is_local(version, gate, name, context.problems)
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
    ranges = []
    for name, (kind, default) in _RANGES.items():
        try:
            if stacks["_ipv6" if name.endswith("_ipv6") else ""]:
                ranges += fields.ranges(kind, as_list(lookup(variables, name, default), name), name)
        except VariableError as error:
            context.problems.warning("variable-unreadable", name, str(error))
    return tuple(ranges)


def _every_node(inventory: Inventory, hosts: dict[str, Host], context: Context) -> Node:
    """The task that points kube-proxy runs once, so the play's first host decides for all."""
    order = inventory.groups.get(CLUSTER_GROUP) or inventory.groups["all"]
    first = hosts[next((name for name in order if name in hosts), next(iter(hosts)))]
    if first.settings.external:
        return Node(WORKER, balancer=_balancer(first.settings, context))
    uses_loopback = not first.bind or first.default_bind
    return Node(WORKER, proxy_port=first.settings.api_port if first.settings.local_port and uses_loopback else None)


def read_layout(inventory: Inventory, context: Context) -> Layout:
    variables = {name: inventory.variables(name) for name in inventory.control_plane}
    first = next(iter(variables.values()))
    control_plane = [_control_plane_host(name, own, context) for name, own in variables.items()]
    workers = [Host(name, read_settings(inventory.variables(name), context)) for name in inventory.workers]
    _report_unknown(control_plane, variables, context)

    shared = _common_sans(first, context) + [name for host in control_plane for name in host.sans]
    own = {host.name: _own_sans(host, variables[host.name], context) for host in control_plane}
    # A node that joins takes certSANs from the cluster, where the first node has put its own list.
    shared += own[control_plane[0].name]
    nodes = {host.name: _control_plane_node(host, [*shared, *own[host.name]], context) for host in control_plane}
    kinds = {settings: _worker(settings, context) for settings in dict.fromkeys(host.settings for host in workers)}
    nodes |= {host.name: kinds[host.settings] for host in workers}

    plugin = fields.text(first, "kube_network_plugin", "calico")
    deployed = _deploys_kube_proxy(first, plugin, context)
    every_node = _every_node(inventory, {host.name: host for host in control_plane + workers}, context)
    _check_groups(inventory, context)
    _check_kube_vip(control_plane, first, context)
    _check_bind(control_plane, context)
    _check_proxy_type(workers, first, context)
    _check_export(control_plane[0], first, nodes[control_plane[0].name].sans, context)
    _check_agreement(control_plane[0], control_plane[1:] + workers, context)
    _check_release(control_plane[0], workers, context)
    works = check_loopback(control_plane, workers, every_node.proxy_port if deployed else None, plugin, context)
    is_local = _kubelet_is_local(first, context)
    return Layout(nodes, deployed, works, every_node, is_local, _ranges(first, context), tuple(shared))


def _built(node: NodeFacts) -> bool:
    in_ssl = node.serving_certificate.endswith("/ssl/apiserver.crt")
    return in_ssl or any(path.endswith(_OWN_FILES) for path in node.files)


def _lines_without_balancer(local_proxy: Address | None) -> list[str]:
    lines = [
        f"# Remove {LB}, wherever it is set.",
        # Up to 2.29 this name has a default, and in every release it goes into the certificate.
        inventory_line(DOMAIN, "localhost"),
        inventory_line(LOCAL, bool(local_proxy)),
    ]
    return [*lines, inventory_line(LOCAL_PORT, local_proxy.port)] if local_proxy else lines


def _lines_with_balancer(state: ClusterState, balancer: Address) -> list[str]:
    if ":" in balancer.host:
        return [
            f"# kubespray cannot write an IPv6 address into controlPlaneEndpoint, so {LB} cannot hold this one.",
            "# These lines keep the clients on it through cluster.yml. Run repair after that, for kubeadm's file.",
            "# An upgrade undoes the move, unless you first migrate to a DNS name for this address.",
            *_lines_without_balancer(None),
            inventory_line("kube_apiserver_endpoint", balancer.url),
            inventory_line("kube_apiserver_global_endpoint", balancer.url),
        ]
    address = state.balancer_ip if state.balancer_ip and state.balancer_ip in state.issued_sans else balancer.host
    lines = [
        inventory_line(DOMAIN, balancer.host),
        inventory_line(LB, {"address": address, "port": balancer.port}),
        inventory_line(LOCAL, False),
    ]
    if not as_ip(address):
        # Up to 2.28 the address would replace the name's line in /etc/hosts.
        lines.append(inventory_line("populate_loadbalancer_apiserver_to_hosts_file", False))
    return lines


def _endpoint_lines(state: ClusterState) -> list[str]:
    balancer, local_proxy, endpoints = state.balancer, state.local_proxy, state.inventory.get("endpoints", [])
    if balancer:
        same = any(is_written_as(balancer, written, state.api_port) for written in endpoints)
    else:
        port = state.inventory.get("local_proxy_port", state.api_port)
        same = not endpoints and port == (local_proxy.port if local_proxy else None)
    # kubespray replaces the API server's certificate and key if one SAN that it expects is missing.
    if same and state.issued_sans.issuperset(state.inventory.get("incidental_sans", [])):
        return []
    return _lines_with_balancer(state, balancer) if balancer else _lines_without_balancer(local_proxy)


def _sans_line(state: ClusterState, moves: bool) -> list[str]:
    """kubespray issues its next certificate with only the SANs that it knows."""
    listed = [san for san in state.inventory.get("sans", []) if san not in state.inventory["incidental_sans"]]
    balancer, automatic, needed = state.balancer, set(state.built_in_sans), state.declared_sans
    if balancer and ":" in balancer.host:
        needed = [balancer.host, *needed]
    elif balancer:
        automatic.update(filter(None, (balancer.host, state.balancer_ip)))
    if moves:
        needed = [*needed, *state.earlier_sans]
    sans = dict.fromkeys([*listed, *(san for san in needed if san not in automatic)])
    kept = [san for san in sans if san in state.issued_sans]
    return [inventory_line(EXTRA_SANS, kept)] if kept != listed or (moves and kept) else []


def _inventory_lines(state: ClusterState) -> InventoryLines:
    lines = []
    # An inventory with none of the variables need not be kubespray's.
    if not state.only_restored:
        lines = _endpoint_lines(state)
        lines += [*_sans_line(state, moves=bool(lines)), *state.own_lines]
    advice = "kubespray's next run follows its inventory. Set these there, and remove any other value of each:"
    # The roles and kubespray both make this group, and its variables win over those of `all`.
    return InventoryLines(advice, CLUSTER_GROUP, lines)


KUBESPRAY = Installer(
    name="kubespray",
    markers=(LB, LOCAL, LOCAL_PORT, DOMAIN, EXTRA_SANS, "loadbalancer_apiserver_type"),
    built=_built,
    read_cluster=read_cluster,
    read_layout=read_layout,
    cluster_variables=(
        "kube_apiserver_port",
        "kube_service_addresses",
        "kube_pods_subnet",
        "kube_network_plugin",
        "kube_vip_enabled",
        "kube_vip_controlplane_enabled",
        "kube_vip_address",
    ),
    convention=_CONVENTION,
    earlier_releases=EarlierReleases(
        last=(2, 30),
        convention=replace(_CONVENTION, one_control_plane_server=True),
        kubernetes_below=(1, 33),
        san=OLD_DOMAIN,
    ),
    proxy_manifests=("nginx-proxy.yml", "haproxy.yml"),
    has_idle_addon_label=True,
    etcd_renewal=(
        "Run kubespray's cluster.yml, which issues etcd's certificates again with the key on the first etcd host, "
        "unless force_etcd_cert_refresh is false."
    ),
    sans_setting=EXTRA_SANS,
    upstreams_setting="its kube_control_plane group",
    api_server_flags_setting="kube_kubeadm_apiserver_extra_args",
    kubelet_settings={
        "node-ip": "ip",
        "hostname-override": "kube_override_hostname",
        "address": "kubelet_bind_address",
        "serverTLSBootstrap": "kubelet_rotate_server_certificates",
        "IPAddressAllow": "kubelet_secure_addresses",
        "NO_PROXY": "additional_no_proxy",
        "kubelet-preferred-address-types": "kubelet_preferred_address_types",
    },
    nat_setting="access_ip",
    inventory_lines=_inventory_lines,
)
