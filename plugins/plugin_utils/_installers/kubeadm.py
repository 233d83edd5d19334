"""kubeadm: what it accepts, whichever installer calls it, and its configuration where one is given."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from ...module_utils._errors import InputError
from .._base.address import Address, as_ip, canonical_host, is_loopback, split_address, without_empty_port
from .._base.variables import VariableError, as_bool, as_list, as_text, as_version, lookup
from .._formats.fields import Field
from .._formats.kubeadm import GROUP, Documents, find_documents, is_v1beta4, named_args
from . import fields
from .installer import ClusterState, Installer, InventoryLines, inventory_line, is_written_as
from .model import (
    CONTROL_PLANE,
    DEFAULT_PORT,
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

VARIABLE = "apiwire_kubeadm_config"
_SERVICES = "10.96.0.0/12"
LOCAL_MODE_GATE = "ControlPlaneKubeletLocalMode"
LOCAL_MODE_FROM = (1, 33)

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")


def _is_host(text: str) -> bool:
    return (bool(as_ip(text)) and "%" not in text) or (len(text) <= 253 and bool(_SUBDOMAIN.fullmatch(text)))


def service_names(dns_domain: str) -> list[str]:
    return ["kubernetes", "kubernetes.default", "kubernetes.default.svc", f"kubernetes.default.svc.{dns_domain}"]


def accepted_sans(names: Iterable[str], variable: str, problems: Problems) -> list[str]:
    """The SANs that kubeadm takes, in canonical form. The others become a problem."""
    accepted, refused = [], []
    for name in filter(None, names):
        wildcard = name.startswith("*.") and not as_ip(name[2:])
        if _is_host(name[2:].lower() if wildcard else name.lower()):
            accepted.append(canonical_host(name))
        else:
            refused.append(repr(name))
    if refused:
        problems.error(
            "san-rejected",
            variable,
            f"kubeadm refuses {', '.join(refused)} as a SAN. Change {variable} so that each entry is "
            "one DNS name or IP address, with no port, brackets, comma, underscore or trailing dot.",
        )
    return accepted


def _accepts_endpoint(written: str) -> bool:
    parts = re.fullmatch(r"\[(.*)\]:([0-9]{0,10})", written) or re.fullmatch(r"([^:]*):([0-9]{0,10})", written)
    return _is_host(parts[1]) and (not parts[2] or 0 < int(parts[2]) < 65536) if parts else _is_host(written)


def read_endpoint(written: str, variable: str, problems: Problems) -> Endpoint | None:
    """A controlPlaneEndpoint. One that kubeadm refuses is a problem, and is still read if its meaning is plain."""
    endpoint = None
    with suppress(InputError):
        host, port = split_address(without_empty_port(written))
        endpoint = Endpoint(host, port or (443 if "://" in written else None), variable)
    if not _accepts_endpoint(written):
        shown = "this value" if "@" in written else repr(written)
        problems.error(
            "endpoint-rejected",
            variable,
            f"kubeadm refuses {shown} as controlPlaneEndpoint. Change {variable}: the host must be an IP address or "
            "a lower-case DNS name with no scheme, path, underscore or trailing dot, an IPv6 address needs brackets "
            "before a port, and the port must be between 1 and 65535.",
        )
    return endpoint


def check_spelling(endpoint: Endpoint, problems: Problems) -> None:
    """Warn of an endpoint that is valid, but probably not what its author meant."""
    host, variable = endpoint.host, endpoint.source
    if not endpoint.port and re.search(r":[0-9]*(443|6443|8443)$", host):
        problems.warning(
            "endpoint-ambiguous",
            variable,
            f"{host} is read as one IPv6 address with no port. If it ends in a port, write {variable} as "
            "[address]:port.",
        )
    elif re.fullmatch(r"[0-9.]+", host) and not as_ip(host):
        problems.warning(
            "endpoint-ambiguous",
            variable,
            f"{host} is no IPv4 address, so it is taken as a DNS name. Check {variable}.",
        )


def kubelet_is_local(version: Version | None, gate: bool | None, variable: str, problems: Problems) -> bool | None:
    """Whether a control-plane kubelet connects to its own node's API server."""
    if gate is None:
        return version >= LOCAL_MODE_FROM if version else None
    if version and version < (1, 31):
        problems.error(
            "kubeadm-config-rejected",
            variable,
            f"kubeadm knows {LOCAL_MODE_GATE} from 1.31. Remove it from {variable}.",
        )
    return gate


def read_config(variables: Variables) -> Documents:
    """A host's configuration, which is empty if it has none."""
    roots = fields.read_documents(variables, VARIABLE)
    ours = [root for root in roots or [] if root["kind"].value and str(root["apiVersion"].value).startswith(GROUP)]
    config = find_documents(ours, Field(None, VARIABLE, in_variable=True))
    if roots is not None and config.is_empty:
        raise VariableError(
            VARIABLE,
            "holds no ClusterConfiguration, InitConfiguration or JoinConfiguration; give a file's text, not its path",
        )
    return config


def _name(path: str) -> str:
    return f"{path} in {VARIABLE}"


def _api_port(variables: Variables, local_endpoint: Field) -> int:
    bind_port = local_endpoint["bindPort"].value or None
    return fields.port(variables, "apiwire_api_port", fields.as_port(bind_port, _name("bindPort"), DEFAULT_PORT))


def read_role(variables: Variables) -> str | None:
    config = read_config(variables)
    if config.init.value or config.join["controlPlane"].value is not None:
        return CONTROL_PLANE
    return WORKER if config.join.value else None


def read_cluster(variables: Variables, context: Context) -> Cluster:
    config = read_config(variables)
    written = config.endpoint.raw()
    endpoint = read_endpoint(written, _name("controlPlaneEndpoint"), context.problems) if written else None
    names = config.cert_sans.value or []
    if not isinstance(names, list):
        context.problems.error("kubeadm-config-rejected", _name("certSANs"), f"Make {_name('certSANs')} a list.")
    return Cluster(
        endpoint=endpoint,
        api_port=_api_port(variables, config.init_endpoint if config.init.value else config.join_endpoint),
        sans=tuple(accepted_sans(as_list(names, _name("certSANs")), _name("certSANs"), context.problems)),
    )


def _check_format(config: Documents, version: Version | None, context: Context) -> None:
    newer = [is_v1beta4(document) for document in (config.cluster, config.init, config.join)]
    if any(newer) and version and version < (1, 31):
        context.problems.error(
            "kubeadm-config-rejected",
            _name("apiVersion"),
            f"kubeadm reads v1beta4 from 1.31. Change {_name('apiVersion')} to kubeadm.k8s.io/v1beta3.",
        )
    shape, form = (list, "a list of name and value in v1beta4") if newer[0] else (dict, "a mapping in v1beta3")
    for path in ("apiServer.extraArgs", "controllerManager.extraArgs", "scheduler.extraArgs", "etcd.local.extraArgs"):
        if not isinstance(config.cluster.at(path).value, shape | None):
            context.problems.error("kubeadm-config-rejected", _name(path), f"{_name(path)} must be {form}.")


def _control_plane_node(host: str, variables: Variables, first: Documents, is_first: bool, context: Context) -> Node:
    config = read_config(variables)
    # An InitConfiguration that every host shares describes the first one alone.
    joins = not config.init.value or (not is_first and (config.join.value or config.init == first.init))
    document, local = (config.join, config.join_endpoint) if joins else (config.init, config.init_endpoint)
    advertised = fields.as_address(local["advertiseAddress"].value, _name("advertiseAddress"))
    address = (
        fields.address(variables, "apiwire_node_address")
        or ("" if advertised in ("0.0.0.0", "::") else advertised)
        or (fields.address(variables, "ip") if config.is_empty else "")
        or (fields.default_route(variables, 4) if advertised != "::" else "")
        or fields.default_route(variables, 6)
    )
    name = (
        fields.text(variables, "apiwire_node_name")
        or document.at("nodeRegistration.name").raw()
        or as_text(fields.fact(variables, "nodename") or fields.fact(variables, "hostname"), "ansible_nodename")
    )
    if not address:
        context.problems.error(
            "node-address-unknown",
            "apiwire_node_address",
            f"The address of {host} is not known. Gather facts, or set apiwire_node_address.",
        )
    elif is_loopback(address):
        context.problems.error(
            "kubeadm-config-rejected",
            _name("advertiseAddress"),
            f"kubeadm does not advertise the loopback address of {host}. Change its advertiseAddress or "
            "apiwire_node_address.",
        )
    if not name:
        context.problems.warning(
            "facts-missing",
            "apiwire_node_name",
            f"The node name of {host} is not known, so cert_sans lacks it. Gather facts, or set apiwire_node_name.",
        )
    return Node(
        CONTROL_PLANE,
        api=Address(address, _api_port(variables, local)) if address else None,
        sans=(
            *accepted_sans([name, address], "apiwire_node_name", context.problems),
            *_service_sans(variables, first, context),
        ),
        address_variable=_name("advertiseAddress") if address == advertised else "apiwire_node_address",
        bind=_bind_address(first),
    )


def _bind_address(config: Documents) -> str:
    if not isinstance(config.extra_args.value, list | dict):
        return ""  # `_check_format` reports what is neither.
    written = dict(named_args(config.extra_args)).get("bind-address")
    return fields.as_address(written.value if written else None, _name("bind-address"))


def _ranges(variables: Variables, config: Documents, kind: str, default: str) -> list[Range]:
    variable = f"apiwire_{kind}_subnet"
    if ours := as_list(lookup(variables, variable), variable):
        return fields.ranges(kind, ours, variable)
    theirs = config.cluster["networking"][f"{kind}Subnet"].texts()
    return fields.ranges(kind, theirs or [default], variable if config.is_empty else _name(f"{kind}Subnet"))


def _service_sans(variables: Variables, config: Documents, context: Context) -> list[str]:
    first = _ranges(variables, config, "service", _SERVICES)[0]
    service = fields.service_address(first.network, first.variable)
    domain = fields.text(variables, "apiwire_dns_domain")
    names = service_names(domain or config.dns_domain.raw() or "cluster.local")
    variable = "apiwire_dns_domain" if domain else _name("dnsDomain")
    return accepted_sans([*names, service], variable, context.problems)


def _deploys_kube_proxy(variables: Variables, config: Documents) -> bool:
    if (chosen := lookup(variables, "apiwire_kube_proxy")) is not None:
        return as_bool(chosen, "apiwire_kube_proxy")
    skipped = {"addon", "addon/kube-proxy"}.intersection(config.init["skipPhases"].texts())
    return not skipped and not config.cluster["proxy"]["disabled"].switch()


def read_layout(inventory: Inventory, context: Context) -> Layout:
    hosts = {host: inventory.variables(host) for host in inventory.control_plane}
    first_host, variables = next(iter(hosts.items()))
    config = read_config(variables)
    written = config.kubernetes_version.raw()
    # Labels such as "stable-1" name no release.
    version = context.kubernetes_version or (
        as_version(written, _name("kubernetesVersion")) if "." in written else None
    )
    _check_format(config, version, context)
    gate = config.cluster["featureGates"][LOCAL_MODE_GATE].switch()
    nodes = {host: _control_plane_node(host, own, config, host == first_host, context) for host, own in hosts.items()}
    if len(nodes) > 1 and not config.endpoint.raw() and not fields.text(variables, "apiwire_endpoint"):
        context.problems.error(
            "endpoint-missing",
            "apiwire_endpoint",
            "kubeadm joins no second control-plane node to a cluster without a controlPlaneEndpoint. Set "
            f"apiwire_endpoint, or {_name('controlPlaneEndpoint')}.",
        )
    return Layout(
        nodes | dict.fromkeys(inventory.workers, Node(WORKER)),
        kube_proxy_deployed=_deploys_kube_proxy(variables, config),
        kubelet_local=kubelet_is_local(version, gate, _name("featureGates"), context.problems),
        ranges=(*_ranges(variables, config, "service", _SERVICES), *_ranges(variables, config, "pod", "")),
    )


def _inventory_lines(state: ClusterState) -> InventoryLines:
    lines = list(state.own_lines)
    for written in state.inventory.get("endpoints", []):
        if not is_written_as(state.endpoint, written, state.api_port):
            lines.append(f"# In {VARIABLE}, set {inventory_line('controlPlaneEndpoint', str(state.endpoint))}")
    return InventoryLines("The inventory names another endpoint. Correct it where it is set:", "all", lines)


KUBEADM = Installer(
    name="kubeadm",
    markers=(VARIABLE,),
    read_cluster=read_cluster,
    read_layout=read_layout,
    read_role=read_role,
    cluster_variables=(
        "apiwire_api_port",
        "apiwire_dns_domain",
        "apiwire_kube_proxy",
        "apiwire_pod_subnet",
        "apiwire_service_subnet",
    ),
    inventory_lines=_inventory_lines,
)
