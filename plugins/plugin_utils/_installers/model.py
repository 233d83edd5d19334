"""What the operator meant, whichever installer's variables said it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from .._base.address import Address, is_loopback

CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
CLUSTER_GROUP = "k8s_cluster"
CONTROL_PLANE = "control_plane"
WORKER = "worker"
DEFAULT_PORT = 6443
Variables = Mapping[str, Any]
Version = tuple[int, int]
# Each is described in docs/rules.md.
PROBLEM_IDS = (
    "bind-address",
    "duplicate-address",
    "endpoint-ambiguous",
    "endpoint-fixed",
    "endpoint-missing",
    "endpoint-overridden",
    "endpoint-rejected",
    "endpoint-without-port",
    "export-not-in-certificate",
    "external-endpoint-inside",
    "facts-missing",
    "group-variables-not-loaded",
    "hosts-disagree",
    "installer-too-old",
    "installer-unknown",
    "ipv6-endpoint",
    "kube-vip-port",
    "kube-vip-unused",
    "kubeadm-config-rejected",
    "kubernetes-version-unknown",
    "load-balancer-unused",
    "local-proxy-port",
    "local-proxy-type",
    "name-not-in-installer",
    "name-not-provided",
    "no-control-plane",
    "node-address-unknown",
    "old-group-names",
    "san-rejected",
    "setting-ignored",
    "single-point-of-failure",
    "string-boolean",
    "variable-unreadable",
)

# The current name, the old name, and the role.
GROUPS = (
    ("kube_control_plane", "kube-master", CONTROL_PLANE),
    ("kube_node", "kube-node", WORKER),
    ("calico_rr", "calico-rr", WORKER),
)
# Its hosts need not be nodes.
ETCD_GROUP = "etcd"


def cluster_hosts(groups: Mapping[str, Sequence[str]]) -> dict[str, str] | None:
    """Each cluster host's role, control plane first and in its group's order. None without such groups."""
    roles: dict[str, str] = {}
    for current, old, role in GROUPS:
        for host in (*groups.get(current, ()), *groups.get(old, ())):
            roles.setdefault(str(host), role)
    return roles or None


class Problem(TypedDict):
    rule: str
    severity: str
    message: str
    variable: str


class Problems:
    """One entry for each cause. An error replaces a warning about the same rule and variable."""

    def __init__(self) -> None:
        self._by_cause: dict[tuple[str, str], Problem] = {}

    def error(self, rule: str, variable: str, message: str) -> None:
        earlier = self._by_cause.get((rule, variable))
        if not earlier or earlier["severity"] != "error":
            self._by_cause[rule, variable] = Problem(rule=rule, severity="error", message=message, variable=variable)

    def warning(self, rule: str, variable: str, message: str) -> None:
        problem = Problem(rule=rule, severity="warning", message=message, variable=variable)
        self._by_cause.setdefault((rule, variable), problem)

    def has(self, rule: str) -> bool:
        return any(problem["rule"] == rule for problem in self._by_cause.values())

    def soften(self, rules: Iterable[str]) -> None:
        for problem in self._by_cause.values():
            if problem["rule"] in rules:
                problem["severity"] = "warning"

    def errors_first(self) -> list[Problem]:
        return sorted(self._by_cause.values(), key=lambda problem: problem["severity"])


@dataclass(frozen=True)
class Context:
    """What a reader knows besides the variables."""

    installer: str | None
    installer_version: Version | None
    kubernetes_version: Version | None
    # A plan takes the installer's defaults, and its newest release, for what is unsaid. A running cluster does not.
    use_defaults: bool
    planning: bool
    problems: Problems = field(default_factory=Problems)


@dataclass(frozen=True)
class Endpoint:
    """The shared endpoint as declared, and the variable that declared it."""

    host: str
    port: int | None
    source: str

    def __str__(self) -> str:
        return str(Address(self.host, self.port)) if self.port else self.host

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


class StoredOwner(TypedDict):
    """An Owner as snapshots hold it."""

    names_setting: str
    apply: str
    dials: str
    dials_setting: str
    asks_cloud: bool
    own_names: list[str]


class ByInstaller(TypedDict, total=False):
    """What the installer itself makes of the variables, without ours. Empty if none of its variables is set."""

    endpoints: list[str]
    local_proxy_port: int | None
    sans: list[str]
    incidental_sans: list[str]


@dataclass(frozen=True)
class Owner:
    """An installer that rebuilds its nodes' files, so that only its own settings last."""

    sans_setting: str
    # The command that brings a changed setting to the nodes.
    apply: str
    # What its command-line tool connects to, or writes into a kubeconfig.
    address: Address
    address_setting: str
    # The tool prefers its load balancer's own name, which only the cloud knows. `address` is an alias of that.
    prefers_cloud_name: bool = False
    # SANs that only one node's certificate carries.
    node_sans: tuple[str, ...] = ()

    def stored(self) -> StoredOwner:
        return StoredOwner(
            names_setting=self.sans_setting,
            apply=self.apply,
            dials=str(self.address),
            dials_setting=self.address_setting,
            asks_cloud=self.prefers_cloud_name,
            own_names=list(self.node_sans),
        )


@dataclass(frozen=True)
class Range:
    kind: str  # pod, service or node
    network: str
    variable: str


@dataclass(frozen=True)
class Cluster:
    """The part that needs no facts and no list of nodes."""

    endpoint: Endpoint | None = None
    api_port: int = DEFAULT_PORT
    local_proxy_port: int | None = None
    # The variables turn the node-local proxy off, and give no load balancer in its place.
    no_local_proxy: bool = False
    # What older releases of the installer make of the same variables, if that differs and the release is unknown.
    older_endpoint: Endpoint | None = None
    sans: tuple[str, ...] = ()
    # Those of `sans` that the installer adds of its own accord, and that nobody need connect to.
    incidental_sans: tuple[str, ...] = ()
    external_endpoints: tuple[Address, ...] = ()
    # Our variable names another endpoint than the installer would use.
    overridden: bool = False
    # Whether the endpoint is a load balancer. None if that has to be told from the nodes' addresses.
    balanced: bool | None = None
    # What brings the endpoint to life during the install. Without one it must exist beforehand.
    provider: str | None = None
    # The address that the installer writes to /etc/hosts for the endpoint's name.
    pinned_address: str | None = None
    owner: Owner | None = None


@dataclass(frozen=True)
class Node:
    role: str
    # Where this node's own API server is advertised.
    api: Address | None = None
    # Its certificate's SANs, besides those of the Cluster.
    sans: tuple[str, ...] = ()
    # The load balancer that this host's own variables give, for an installer that reads them host by host.
    balancer: Address | None = None
    # Where the API server answers on the node itself.
    own_server: Address | None = None
    # Where other nodes reach the API server, if that is not `api`.
    access: Address | None = None
    address_variable: str | None = None
    # What the API server listens on. Empty for every address.
    bind: str = ""
    # The loopback port on which the installer runs a proxy here.
    proxy_port: int | None = None


@dataclass(frozen=True)
class Layout:
    """The nodes, control plane first, and what the installer decides from them."""

    nodes: Mapping[str, Node]
    kube_proxy_deployed: bool = True
    kube_proxy_works: bool = True
    # The load balancer or loopback port that the installer takes for every node's, when it points kube-proxy.
    every_node: Node = Node(WORKER)
    # Whether a control-plane kubelet connects to its own API server. None if that cannot be told.
    kubelet_local: bool | None = None
    ranges: tuple[Range, ...] = ()
    # What the installer puts in certSANs of its own accord, besides the Cluster's.
    shared_sans: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inventory:
    """Cluster hosts and their roles, control plane first. A call of `variables` is costly: make one a host."""

    roles: Mapping[str, str]
    groups: Mapping[str, Sequence[str]]
    variables: Callable[[str], Variables]
    # The variables that speak for the whole cluster: the first host's.
    shared: Variables

    @property
    def control_plane(self) -> list[str]:
        return [host for host, role in self.roles.items() if role == CONTROL_PLANE]

    @property
    def workers(self) -> list[str]:
        return [host for host, role in self.roles.items() if role == WORKER]
