"""The snapshot, read: the one view that collectors, rules and steps share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from ...module_utils._errors import InputError
from ...module_utils._layout import HOME_CLIENTS
from .._base.address import Address, as_ip
from .._base.x509 import Certificate, read_certificates, trusted
from .._formats.kubeadm import KubeadmConfig, read_kubeadm
from .._installers.installer import Installer, NodeFacts
from .._installers.model import CONTROL_PLANE_LABEL
from .._installers.registry import detect, installer_named
from .context import Context
from .edit_target import EditTarget, in_configmap
from .node import Node
from .path import Kind, Path, Reach, Trust
from .snapshot import Snapshot

if TYPE_CHECKING:
    from .copies import Copy, Unreadable

T = TypeVar("T")
CopyFinder = Callable[["Cluster"], Iterable["Copy | Unreadable"]]
# By the name of its query: the namespace, and the key that holds the endpoint.
CONFIGMAPS = {
    "kubeadm-config": ("kube-system", "ClusterConfiguration"),
    "kube-proxy": ("kube-system", "kubeconfig.conf"),
    "cluster-info": ("kube-public", "kubeconfig"),
}


class Cluster:
    def __init__(self, context: Context, snapshot: Snapshot, copy_finders: Sequence[CopyFinder]) -> None:
        self.copy_finders = copy_finders
        self.context, self.snapshot, self.settings = context, snapshot, context.settings
        self.now = snapshot.time
        # The hosts that were examined and are nodes, control plane first.
        self.nodes: dict[str, Node] = {}
        for host in context.hosts:
            readings = snapshot.readings.get(host, {})
            survey = readings.get("survey", {})
            if survey.get("kubeconfigs", {}).keys() - set(HOME_CLIENTS) or survey.get("own_server"):
                self.nodes[host] = Node(host, readings, snapshot.hosts.get(host, {}))
        self.nodes = dict(sorted(self.nodes.items(), key=lambda entry: not entry[1].is_control_plane))
        self.control_plane = [node for node in self.nodes.values() if node.is_control_plane]
        self.derived: dict[Any, Any] = {}
        self._reached: dict[Any, Reach] = {}

    def reading(self, place: str, name: str) -> dict[str, Any] | None:
        return self.snapshot.readings.get(place, {}).get(name)

    def object(self, name: str) -> dict[str, Any] | None:
        """A query's object. None if it is absent or could not be read; the latter is a finding of its own."""
        return self.snapshot.objects.get(name, {}).get("object")

    def items(self, name: str) -> list[dict[str, Any]] | None:
        """A query's list. None if it could not be read."""
        return self.snapshot.objects.get(name, {}).get("items")

    def configmap(self, name: str) -> EditTarget | None:
        namespace, key = CONFIGMAPS[name]
        return in_configmap(self.object(name), namespace, name, key)

    @cached_property
    def kubeadm(self) -> KubeadmConfig | None:
        """The configuration in the kubeadm-config ConfigMap."""
        stored = self.configmap("kubeadm-config")
        try:
            return read_kubeadm(stored.text, stored.subject) if stored else None
        except InputError:
            return None  # Reported where the copies are read.

    @cached_property
    def installed_by(self) -> Installer:
        if self.context.declared.installer:
            return installer_named(self.context.declared.installer)
        return detect([_facts(node) for node in self.nodes.values()]) or installer_named(None)

    @property
    def installer(self) -> str | None:
        """The installer's name, for the report. None if nothing shows one."""
        return self.installed_by.name if self.context.declared.installer or self.nodes or self.kubeadm else None

    @property
    def runs_controller_manager(self) -> bool:
        """Without one, nothing signs cluster-info."""
        return any("controller-manager" not in node.not_running for node in self.control_plane)

    @cached_property
    def bind_port(self) -> int:
        return next((node.own_server.port for node in self.control_plane if node.own_server), 6443)

    @cached_property
    def intermediates(self) -> list[Certificate]:
        chains = (node.certificates.get(node.serving_path or "", ()) for node in self.control_plane)
        return [certificate for chain in chains for certificate in chain[1:]]

    @cached_property
    def authority(self) -> tuple[Certificate, ...]:
        """This cluster's CA: the one most kubeconfigs trust, among those that accept an API server's certificate."""
        clients = (
            client
            for node in self.nodes.values()
            for client in node.clients.values()
            if client.name not in HOME_CLIENTS
        )
        bundles = [bundle for bundle, _ in Counter(client.authority for client in clients).most_common() if bundle]
        leaves = [
            node.certificates[path][0]
            for node in self.control_plane
            if (path := node.serving_path) in node.certificates
        ]
        accepting = (bundle for bundle in bundles if any(trusted(leaf, bundle, self.intermediates) for leaf in leaves))
        return next(accepting, bundles[0] if bundles else ())

    @cached_property
    def trust(self) -> Trust:
        return Trust(self.authority, self.intermediates, self.now)

    def reach(self, host: str, address: Address, credential: str | None = None, name: str | None = None) -> Reach:
        """How `address` answers on a host. A 401 or 403 counts only if `credential` was presented."""
        key = (host, address, credential, name)
        if key not in self._reached:
            probes = self.nodes[host].probes.get(address, [])
            probes = [probe for probe in probes if probe.get("server_name") == name] or probes
            self._reached[key] = Path(Kind.API_SERVER, host, address, self.trust, name, credential).judge(*probes)
        return self._reached[key]

    def served(self, node: Node) -> Certificate | None:
        """The certificate that a node's own API server presents."""
        for probe in node.probes.get(node.own_server, []) if node.own_server else []:
            for attempt in probe["attempts"]:
                try:
                    return read_certificates(attempt.get("certificate", ""), node.name)[0]
                except InputError:
                    continue
        return None

    @cached_property
    def api_servers(self) -> dict[Address, str]:
        """The addresses of single API servers, each with its node's name. Nodes that were not examined count too."""
        servers: dict[Address, str] = {}
        for item in self.items("nodes") or []:
            if CONTROL_PLANE_LABEL in item["metadata"].get("labels", {}):
                for entry in item.get("status", {}).get("addresses", []):
                    host = str(as_ip(entry["address"]) or entry["address"].lower())
                    servers[Address(host, self.bind_port)] = item["metadata"]["name"]
        for node in self.control_plane:
            if node.advertised:
                servers[node.advertised] = servers[Address(node.node_name, node.advertised.port)] = node.node_name
        return servers

    def server_at(self, address: Address, hosts: Sequence[str]) -> str | None:
        """The node whose API server is all that `address` leads to from these hosts."""
        if address in self.api_servers:
            return self.api_servers[address]
        resolved = {ip for host in hosts[:20] for ip in self.reach(host, address).addresses}
        names = {self.api_servers.get(Address(ip, address.port)) for ip in resolved}
        return names.pop() if len(names) == 1 else None


def _facts(node: Node) -> NodeFacts:
    kubelet = node.clients.get("kubelet")
    return NodeFacts(
        files=node.files,
        serving_certificate=node.serving_path or "",
        api_server_flags=node.api_server_flags,
        kubelet_kubeconfig=kubelet.path if kubelet else "",
        kubelet_server_host=kubelet.address.host if kubelet else "",
    )


def derived(function: Callable[[Cluster], T]) -> Callable[[Cluster], T]:
    """Work a function of the cluster out once."""

    @wraps(function)
    def cached(cluster: Cluster) -> T:
        if function not in cluster.derived:
            cluster.derived[function] = function(cluster)
        value: T = cluster.derived[function]
        return value

    return cached
