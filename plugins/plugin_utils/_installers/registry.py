"""The list of installers, and the reading that is common to all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._base.variables import VariableError, as_text, as_version, lookup
from . import fields, own
from .installer import Installer, NodeFacts
from .kops import KOPS
from .kubeadm import KUBEADM, check_spelling
from .kubespray import KUBESPRAY
from .model import ByInstaller, Cluster, Context, Problem, Problems, StoredOwner, Variables
from .pharos import PHAROS

# The first that is detected counts.
INSTALLERS = (KOPS, PHAROS, KUBEADM, KUBESPRAY)

# The variables that are the same for every node.
CLUSTER_VARIABLES = (
    *own.VARIABLES,
    *(marker for installer in INSTALLERS for marker in installer.markers),
    "apiwire_installer",
    "apiwire_installer_version",
    *(name for installer in INSTALLERS for name in installer.cluster_variables),
)
OBJECT_LABELS = tuple(installer.object_label for installer in INSTALLERS if installer.object_label)
_BY_NAME = {installer.name: installer for installer in INSTALLERS}


def installer_named(name: str | None) -> Installer:
    """Where none is known, kubeadm's ways apply."""
    return _BY_NAME.get(name or "", KUBEADM)


def detect(nodes: Sequence[NodeFacts]) -> Installer | None:
    return next((installer for installer in INSTALLERS if any(map(installer.built, nodes))), None)


def read_role(variables: Variables) -> str | None:
    roles = (installer.read_role(variables) for installer in INSTALLERS)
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
    if given and given not in _BY_NAME:
        raise VariableError("apiwire_installer", f"(or installer) must be one of {', '.join(_BY_NAME)}, not {given!r}")
    detected = (known.name for known in INSTALLERS if any(_is_set(variables, marker) for marker in known.markers))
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
        cluster, readable = installer_named(context.installer).read_cluster(variables, context), True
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
    problems: list[Problem] = field(default_factory=list)
    # Set if the installer rebuilds its nodes' files.
    owner: StoredOwner | None = None
    # "major.minor", if the variables give it.
    installer_version: str | None = None
    # As in model.Cluster.
    no_local_proxy: bool = False
    older_endpoint: str | None = None
    by_installer: ByInstaller = field(default_factory=lambda: ByInstaller())


def _by_installer(variables: Variables, context: Context) -> ByInstaller:
    installer = installer_named(context.installer)
    try:
        cluster = installer.read_cluster(variables, replace(context, use_defaults=True, problems=Problems()))
    except VariableError:
        return {}  # It is among the problems already.
    return {
        "endpoints": [str(endpoint) for endpoint in (cluster.endpoint, cluster.older_endpoint) if endpoint],
        "local_proxy_port": cluster.local_proxy_port,
        "sans": list(cluster.sans),
        "incidental_sans": list(cluster.incidental_sans),
    }


def read_declared(variables: Variables, installer: str | None = None) -> Declared:
    """Read one control-plane host's variables. A malformed `apiwire_` variable raises InputError."""
    context = read_context(variables, installer, None, None, planning=False)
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
        problems=context.problems.errors_first(),
        owner=cluster.owner.stored() if cluster.owner else None,
        installer_version="{}.{}".format(*context.installer_version) if context.installer_version else None,
        no_local_proxy=cluster.no_local_proxy,
        older_endpoint=str(cluster.older_endpoint) if cluster.older_endpoint else None,
        by_installer=_by_installer(variables, context) if context.installer else {},
    )
