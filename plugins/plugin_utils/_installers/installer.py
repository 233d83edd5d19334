"""The interface of an installer. Other code asks what is true of one, and never which one it is."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ...module_utils._errors import InputError
from .._base.address import Address, parse_address
from .model import ByInstaller, Cluster, Context, Inventory, Layout, StoredOwner, Variables, Version


@dataclass(frozen=True)
class NodeFacts:
    """What an installer is recognised by on a node. Text is empty where the node has no such thing."""

    files: Collection[str]
    serving_certificate: str
    api_server_flags: Mapping[str, str]
    kubelet_kubeconfig: str
    kubelet_server_host: str


@dataclass(frozen=True)
class Convention:
    """How an installer points the clients. The defaults are kubeadm's."""

    # A control-plane node's components connect to its API server on loopback.
    components_on_loopback: bool = False
    # Every run gives a control-plane node's kubeconfigs one server: the load balancer, or else its own API server.
    one_control_plane_server: bool = False
    # kube-proxy is a static pod, so each node has a server of its own for it.
    static_kube_proxy: bool = False
    # With no load balancer, workers get a node-local proxy whose upstreams are single control-plane nodes.
    proxies_by_default: bool = False
    # Every run writes kubeadm's configuration to each node anew, so those files show its inventory.
    renders_kubeadm_files: bool = False


@dataclass(frozen=True)
class EarlierReleases:
    """Releases that had another convention, and the signs that one of them built a cluster."""

    last: Version
    convention: Convention
    # Later releases install no Kubernetes below this one, and do not put this SAN in a certificate.
    kubernetes_below: Version
    san: str


@dataclass(frozen=True)
class Rebuild:
    """How an installer that owns its nodes' files takes a change, for when its own file was not given."""

    sans_setting: str
    command: str


@dataclass(frozen=True)
class ObjectLabel:
    """The label on the API objects that an installer applies again."""

    key: str
    # None for any value.
    value: str | None
    tool: str
    # Where a change lasts, as a noun phrase.
    source: str

    def is_in(self, labels: Mapping[str, str]) -> bool:
        return labels.get(self.key) == self.value if self.value else bool(labels.get(self.key))


@dataclass(frozen=True)
class ClusterState:
    """A cluster as a job has left it, which the installer's next run must keep."""

    endpoint: Address
    api_port: int
    # The load balancer, the one IP address that its name has, and the node-local proxy.
    balancer: Address | None
    balancer_ip: str | None
    local_proxy: Address | None
    # What the installer makes of the inventory as it stands.
    inventory: ByInstaller
    # The lines that our own variables need.
    own_lines: list[str]
    # A repair only put back what was, and no variable says anything of the cluster.
    only_restored: bool
    # The SANs that the variables ask for, those in use before a move, and those of the nodes and the Service.
    declared_sans: list[str]
    earlier_sans: list[str]
    built_in_sans: set[str]
    # Of the names in all these fields, those that every API server's certificate has.
    issued_sans: set[str]


@dataclass(frozen=True)
class InventoryLines:
    advice: str
    # The group whose variables should get the lines.
    group: str
    lines: list[str]


@dataclass(frozen=True, kw_only=True)
class Installer:
    name: str

    # Detection: the variables whose presence shows that it is in use, and else the look of a node.
    markers: tuple[str, ...]
    built: Callable[[NodeFacts], bool] = lambda node: False

    # Its variables.
    read_cluster: Callable[[Variables, Context], Cluster]
    read_layout: Callable[[Inventory, Context], Layout]
    # A host's role, in an inventory without the usual groups.
    read_role: Callable[[Variables], str | None] = lambda variables: None
    # Besides the markers, those that are the same for every node.
    cluster_variables: tuple[str, ...] = ()
    # Its file describes the cluster even if the inventory has no control-plane node.
    stands_alone: bool = False

    # What it builds. The files that a node reads are listed in module_utils/_layout.py.
    convention: Convention = Convention()
    earlier_releases: EarlierReleases | None = None
    # The file names of its node-local proxies' static pods.
    proxy_manifests: tuple[str, ...] = ()
    creates_machines: bool = False
    etcd_binds_advertised_address: bool = True
    # What it publishes in DNS until a control-plane node has replaced it.
    dns_placeholders: tuple[str, ...] = ()
    # Its command connects to an address of its own choosing, whatever the kubeconfig says.
    ignores_kubeconfig: bool = False

    # What it owns.
    rebuild: Rebuild | None = None
    object_label: ObjectLabel | None = None
    # Its manifests have the addon-manager's label, though it runs no addon-manager.
    has_idle_addon_label: bool = False
    # How to renew a host's etcd certificates, if it issues them itself and names them after the inventory's hosts.
    etcd_renewal: str | None = None

    # The setting that lasts, for each thing that it writes again on its next run.
    sans_setting: str | None = None
    upstreams_setting: str | None = None
    api_server_flags_setting: str | None = None
    # By the flag, field or variable that it sets on the way to a kubelet.
    kubelet_settings: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Where the address that NAT gives a node belongs.
    nat_setting: str = "apiwire_external_endpoints"
    inventory_lines: Callable[[ClusterState], InventoryLines] | None = None
    # The cause and the fix when the address in an Owner fails: from why it does, a URL that works, and its proxy.
    explain_address: Callable[[StoredOwner, str, str | None, str | None], tuple[str, str]] | None = None

    def convention_of(self, release: Version | None) -> Convention:
        """With no release, that of the newest."""
        earlier = self.earlier_releases
        return earlier.convention if earlier and release and release <= earlier.last else self.convention


def inventory_line(variable: str, value: object) -> str:
    return f"{variable}: {json.dumps(value)}"


def is_written_as(address: Address, written: str, default_port: int) -> bool:
    with suppress(InputError):
        return parse_address(written, default_port) == address
    return False
