"""The list of installers, and the reading that is common to all of them."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._base.variables import VariableError, as_text, as_version, lookup
from . import fields, kops, kubeadm, kubespray, own, pharos
from .kubeadm_rules import check_spelling
from .model import Cluster, Context, Inventory, Layout, Owner, Problems, Variables

# kops publishes this address until a control-plane node has replaced it.
KOPS_PLACEHOLDER = "203.0.113.123"
_REBUILDS = {
    "kops": ("spec.additionalSans", "kops update cluster --yes, then kops rolling-update cluster --force --yes"),
    "pharos": ("api.endpoint", "pharos up"),
}
NODE_VARIABLES = ("apiwire_role", "apiwire_node_address", "apiwire_node_name")


def bridge(installer: str, owner: dict[str, Any], why: str, works: str | None, proxy: str | None) -> tuple[str, str]:
    """The cause and the fix, when the installer's own address fails. `works` is a URL that does, through `proxy`."""
    if installer != "kops":
        cause = f"Pharos writes this address into the operator's kubeconfig, but from the controller {why}."
        return (
            cause,
            f"Set {owner['dials_setting']} to a name that leads to a master from outside, then run {owner['apply']}.",
        )
    own_name = ", or the load balancer behind it," if owner["asks_cloud"] else ""
    cause = f"kops from 1.31 dials this address{own_name} whatever the kubeconfig says, and from the controller {why}."
    if not works:
        return cause, f"Make it reachable, set {owner['dials_setting']}, or give kops an address with --api-server=URL."
    flag = f"--api-server={shlex.quote(works)}"
    through = f"HTTPS_PROXY={shlex.quote(proxy)} (with its login, if any) and " if proxy else ""
    return cause, (
        f"Give kops validate, update and rolling-update --use-kubeconfig (from kops 1.34), or {through}{flag} (from "
        f"1.33, and late 1.32). Give kops export kubeconfig {flag} too, or it resets the server. For a long rolling "
        "update, add --admin=12h so that its credential lasts."
    )


def owns_nodes(installer: str | None) -> bool:
    return installer in _REBUILDS


def lasting_fix(installer: str, owner: dict[str, Any] | None, about_names: bool) -> str:
    """What to do in place of a patch that the installer would undo. `owner` is None if its file was not given."""
    setting, apply = _REBUILDS[installer]
    names = f"give any missing name in {owner['names_setting'] if owner else setting}, and " * about_names
    return f"{installer} would undo a patch, so repair makes none: {names}run {apply}."


@dataclass(frozen=True)
class Source:
    # Variables whose presence shows that this installer is in use.
    markers: tuple[str, ...]
    read_cluster: Callable[[Variables, Context], Cluster]
    read_layout: Callable[[Inventory, Context], Layout]
    # A host's role, in an inventory without kubespray's groups.
    read_role: Callable[[Variables], str | None] = lambda variables: None
    # Its file describes the cluster even if the inventory has no control-plane node.
    stands_alone: bool = False


SOURCES = {
    "kops": Source(kops.MARKERS, kops.read_cluster, kops.read_layout, kops.read_role, stands_alone=True),
    "pharos": Source(pharos.MARKERS, pharos.read_cluster, pharos.read_layout, stands_alone=True),
    "kubeadm": Source(kubeadm.MARKERS, kubeadm.read_cluster, kubeadm.read_layout, kubeadm.read_role),
    "kubespray": Source(kubespray.MARKERS, kubespray.read_cluster, kubespray.read_layout),
}
# The variables that are the same for every node, and those that are not.
CLUSTER_VARIABLES = (
    *own.VARIABLES,
    *(marker for source in SOURCES.values() for marker in source.markers),
    *(f"apiwire_{name}" for name in ("installer", "installer_version", "api_port", "dns_domain", "kube_proxy")),
    *(f"apiwire_{kind}_subnet" for kind in ("pod", "service")),
    *("kube_apiserver_port", "kube_service_addresses", "kube_pods_subnet", "kube_network_plugin"),
    *("kube_vip_enabled", "kube_vip_controlplane_enabled", "kube_vip_address"),
)


def source_of(context: Context) -> Source:
    return SOURCES[context.installer or "kubeadm"]


def read_role(variables: Variables) -> str | None:
    roles = (source.read_role(variables) for source in SOURCES.values())
    return own.read_role(variables) or next(filter(None, roles), None)


def _is_set(variables: Variables, name: str) -> bool:
    """Our own variables may be present but empty, as a role's defaults are."""
    try:
        return name in variables and (not name.startswith("apiwire_") or bool(lookup(variables, name, verbatim=True)))
    except VariableError:
        return True  # Its reader reports why.


def read_context(
    variables: Variables, installer: Any, installer_version: Any, kubernetes_version: Any, *, planning: bool
) -> Context:
    """Arguments win over variables, and variables over detection."""
    given = (as_text(installer, "installer") or fields.text(variables, "apiwire_installer")).lower()
    if given and given not in SOURCES:
        raise VariableError("apiwire_installer", f"(or installer) must be one of {', '.join(SOURCES)}, not {given!r}")
    detected = (name for name, source in SOURCES.items() if any(_is_set(variables, mark) for mark in source.markers))
    return Context(
        installer=given or next(detected, None),
        installer_version=as_version(installer_version, "installer_version")
        or as_version(lookup(variables, "apiwire_installer_version"), "apiwire_installer_version"),
        kubernetes_version=as_version(kubernetes_version, "kubernetes_version"),
        use_defaults=planning or bool(given),
        planning=planning,
    )


def read_cluster(variables: Variables, context: Context) -> tuple[Cluster, bool]:
    """The cluster, and whether the installer's variables could be read. A fault in our own variables raises."""
    try:
        cluster, readable = source_of(context).read_cluster(variables, context), True
    except VariableError as error:
        context.problems.error("variable-unreadable", error.variable, str(error))
        cluster, readable = Cluster(), False
    cluster = own.apply(cluster, variables, context)
    if cluster.endpoint:
        check_spelling(cluster.endpoint, context.problems)
    return cluster, readable


@dataclass(frozen=True)
class Declared:
    """Plain JSON values, so that it passes between tasks."""

    installer: str | None = None
    # "host:port", or "host" where no port was written.
    endpoint: str | None = None
    # The same, if it is on loopback. Only the nodes can tell whether that means a proxy on each of them.
    loopback_endpoint: str | None = None
    source: str | None = None
    local_proxy_port: int | None = None
    # The address that the installer writes to /etc/hosts for the endpoint's name.
    pinned_address: str | None = None
    sans: list[str] = field(default_factory=list)
    incidental_sans: list[str] = field(default_factory=list)
    external_endpoints: list[str] = field(default_factory=list)
    problems: list[dict[str, str]] = field(default_factory=list)
    # Set if the installer rebuilds its nodes' files: the fields of model.Owner, with `dials` as "host:port".
    owner: dict[str, Any] | None = None
    # "major.minor", if the variables give it.
    installer_version: str | None = None
    # As in model.Cluster.
    no_local_proxy: bool = False
    older_endpoint: str | None = None
    # What the installer itself makes of the variables, without ours. Empty if none of its variables is set.
    by_installer: dict[str, Any] = field(default_factory=dict)


def owner_as_json(owner: Owner | None) -> dict[str, Any] | None:
    return {**vars(owner), "dials": str(owner.dials), "own_names": list(owner.own_names)} if owner else None


def _by_installer(variables: Mapping[str, Any], context: Context) -> dict[str, Any]:
    try:
        cluster = source_of(context).read_cluster(variables, replace(context, use_defaults=True, problems=Problems()))
    except VariableError:
        return {}  # It is among the problems already.
    return {
        "endpoints": [str(endpoint) for endpoint in (cluster.endpoint, cluster.older_endpoint) if endpoint],
        "local_proxy_port": cluster.local_proxy_port,
        "sans": list(cluster.sans),
        "incidental_sans": list(cluster.incidental_sans),
    }


def read_declared(
    variables: Mapping[str, Any], installer: str | None = None, installer_version: str | None = None
) -> Declared:
    """Read one control-plane host's variables. A malformed `apiwire_` variable raises InputError."""
    context = read_context(variables, installer, installer_version, None, planning=False)
    cluster, _ = read_cluster(variables, context)
    endpoint = cluster.endpoint
    return Declared(
        installer=context.installer,
        endpoint=str(endpoint) if endpoint and not endpoint.is_loopback else None,
        loopback_endpoint=str(endpoint) if endpoint and endpoint.is_loopback else None,
        source=endpoint.source if endpoint else None,
        local_proxy_port=cluster.local_proxy_port,
        pinned_address=cluster.pinned_address,
        sans=list(cluster.sans),
        incidental_sans=list(cluster.incidental_sans),
        external_endpoints=[str(address) for address in cluster.external_endpoints],
        problems=context.problems.as_list(),
        owner=owner_as_json(cluster.owner),
        installer_version="{}.{}".format(*context.installer_version) if context.installer_version else None,
        no_local_proxy=cluster.no_local_proxy,
        older_endpoint=str(cluster.older_endpoint) if cluster.older_endpoint else None,
        by_installer=_by_installer(variables, context) if context.installer else {},
    )
