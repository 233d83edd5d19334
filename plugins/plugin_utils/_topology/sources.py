"""The table of installers, and the reading that is common to all of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._values import VariableError, as_text, as_version, lookup
from . import fields, kops, kubeadm, kubespray, kubespray_nodes, own, pharos
from .kubeadm_rules import check_spelling
from .model import Cluster, Context, Inventory, Layout, Variables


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
    "kubespray": Source(kubespray.MARKERS, kubespray.read_cluster, kubespray_nodes.read_layout),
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
NODE_VARIABLES = ("apiwire_role", "apiwire_node_address", "apiwire_node_name")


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
