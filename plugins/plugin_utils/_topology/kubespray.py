"""kubespray's endpoint variables, with the defaults of its releases."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._address import as_ip, is_loopback
from .._values import VariableError, as_bool, as_list, as_text, lookup
from . import fields
from . import kubeadm_rules as rules
from .model import DEFAULT_PORT, Cluster, Context, Endpoint, Problems, Variables, Version

LB = "loadbalancer_apiserver"
LOCAL = "loadbalancer_apiserver_localhost"
LOCAL_PORT = "loadbalancer_apiserver_port"
DOMAIN = "apiserver_loadbalancer_domain_name"
EXTRA_NAMES = "supplementary_addresses_in_ssl_keys"
MARKERS = (LB, LOCAL, LOCAL_PORT, DOMAIN, EXTRA_NAMES, "loadbalancer_apiserver_type")

OLD_DOMAIN = "lb-apiserver.kubernetes.local"
_NEWEST = (2, 31)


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
    return rules.read_endpoint(f"{host}:{settings.lb_port}", variable, context.problems)


def _extra_names(value: Any) -> list[str]:
    # kubespray takes a string as one name, commas and all.
    return as_list([value] if isinstance(value, str) and not value.startswith("[") else value, EXTRA_NAMES)


def asked_names(variables: Variables, settings: Settings, context: Context) -> list[str]:
    problems = context.problems
    names = rules.accepted_sans([settings.lb_address], LB, problems)
    if settings.domain_variable == DOMAIN or (settings.external and settings.domain == OLD_DOMAIN):
        names += rules.accepted_sans([settings.domain], DOMAIN, problems)
    for variable in (EXTRA_NAMES, "kube_vip_address"):
        try:
            names += rules.accepted_sans(_extra_names(lookup(variables, variable)), variable, problems)
        except VariableError as error:
            # These often refer to facts, which only a plan can ask for.
            (problems.error if context.planning else problems.warning)("variable-unreadable", variable, str(error))
    return names


def _incidental_names(variables: Variables, settings: Settings) -> list[str]:
    """What `asked_names` holds only because the load balancer has that name or address."""
    lists, unheard = [], Problems()  # `asked_names` has reported them.
    for variable in ("kube_vip_address", EXTRA_NAMES):
        try:
            lists.append(rules.accepted_sans(_extra_names(lookup(variables, variable)), variable, unheard))
        except VariableError:
            lists.append([])
    names = rules.accepted_sans([settings.lb_address, settings.domain], LB, unheard)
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
        sans=tuple(asked_names(variables, settings, context)),
        incidental_sans=tuple(_incidental_names(variables, settings)),
        provider="kube-vip" if context.planning and uses_kube_vip(variables, settings, context) else None,
        pinned_address=settings.lb_address if pins and as_ip(settings.lb_address) else None,
    )
