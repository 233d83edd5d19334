"""The names that each API server's certificate needs, and those that it lacks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...module_utils._errors import InputError
from .._address import Address, as_ip, canonical_host, split_address
from .._formats.kubeadm import KubeadmConfig
from .._values import VariableError
from .cluster import Cluster, derived
from .copies import Use, copies
from .held import Held, in_file
from .intent import LOCALHOST, intent
from .pki import serving
from .targets import misplaced

MISSING, NOT_ISSUED = "certificate-name-missing", "certificate-name-not-issued"


@dataclass
class Need:
    name: str
    rule: str
    # Who needs it, as the start of a sentence.
    why: str
    # The control-plane hosts that need it.
    hosts: set[str] = field(default_factory=set)
    # By address, the nodes that dial it. Empty for a name that only outsiders use.
    dialled: dict[Address, set[str]] = field(default_factory=dict)


def _towards(cluster: Cluster, address: Address, hosts: Sequence[str], own: bool) -> list[str]:
    """The control-plane hosts that a client may meet there. `own` says that it stands on one node."""
    every = [node.name for node in cluster.control_plane]
    if own and address.host in LOCALHOST:
        server = cluster.nodes[hosts[0]].own_server
        if server and server.port == address.port:
            return list(hosts[:1])
    # A name that leads to one node today may be given to another, so a new endpoint goes into every certificate.
    moving = cluster.context.job == "migrate" and address == intent(cluster).endpoint
    single = cluster.api_servers.get(address) if moving else cluster.server_at(address, hosts)
    return [host for host in every if cluster.nodes[host].node_name == single] if single else every


def _dialled(cluster: Cluster) -> Iterator[tuple[str, str, Address, Sequence[str], bool]]:
    meant, hosts = intent(cluster), list(cluster.nodes)
    if meant.endpoint:
        yield meant.endpoint.host, "The endpoint is", meant.endpoint, hosts, False
    for copy in copies(cluster):
        # While the endpoint is unclear nothing moves, so no target needs a name.
        address = copy.address if copy not in misplaced(cluster) else not meant.candidates and misplaced(cluster)[copy]
        if address and copy.hosts:
            name = (copy.server_name or address.host).lower()
            yield name, f"{copy.client} dials", address, copy.hosts, copy.use in (Use.NODE, Use.JOIN)


@derived
def declared_names(cluster: Cluster) -> list[str]:
    """What the operator asked for by name, without what an installer adds of its own accord."""
    declared = cluster.context.declared
    names = [name for name in declared.sans if name not in declared.incidental_sans]
    return list(dict.fromkeys([*names, *(split_address(address)[0] for address in declared.external_endpoints)]))


def canonical_names(written: Sequence[str]) -> list[str]:
    """The certSANs that kubeadm would put in a certificate."""
    names = []
    for name in written:
        with contextlib.suppress(InputError):
            names.append(canonical_host(name))
    return names


def kubeadm_configs(cluster: Cluster) -> Iterator[tuple[Held, KubeadmConfig]]:
    """Where kubeadm takes the names of its next certificate from."""
    if cluster.kubeadm and cluster.kubeadm.has_cluster and (held := cluster.configmap("kubeadm-config")):
        yield held, cluster.kubeadm
    for node in cluster.control_plane:
        yield from ((in_file(node, path), one) for path, one in node.kubeadm_files.items() if one.has_cluster)


@derived
def retired_names(cluster: Cluster) -> list[str]:
    try:
        return list(dict.fromkeys(map(canonical_host, cluster.settings.retire_sans)))
    except InputError as error:
        raise VariableError("apiwire_retire_sans", f"is wrong: {error}") from None


def balancer_address(cluster: Cluster, balancer: Address) -> str | None:
    """The one address that its name has. A cloud's load balancer has several, and they change."""
    resolved = {ip for host in cluster.nodes for ip in cluster.reach(host, balancer).addresses if ip not in LOCALHOST}
    # A control-plane node may send the name to itself.
    shared = {ip for ip in resolved if Address(ip, balancer.port) not in cluster.api_servers} or resolved
    first_family = {ip for ip in shared if ":" not in ip} or shared
    return balancer.host if as_ip(balancer.host) else first_family.pop() if len(first_family) == 1 else None


def _wanted_by_kubespray(cluster: Cluster) -> list[str]:
    """Once its inventory follows a move, it replaces the key of a certificate that lacks the balancer's address."""
    balancer, theirs = intent(cluster).balancer, cluster.context.declared.by_installer
    if cluster.context.job != "migrate" or cluster.installer != "kubespray" or not balancer:
        return []
    if str(balancer) in theirs.get("endpoints", []):
        return list(theirs["sans"])
    return list(filter(None, [balancer_address(cluster, balancer)]))


@derived
def needs(cluster: Cluster) -> dict[str, Need]:
    found: dict[str, Need] = {}
    for name, why, address, hosts, own in _dialled(cluster):
        need = found.setdefault(name, Need(name, MISSING, why))
        need.hosts.update(_towards(cluster, address, hosts, own))
        need.dialled.setdefault(address, set()).update(hosts)
    every = [node.name for node in cluster.control_plane]
    for name in declared_names(cluster):
        found.setdefault(name, Need(name, MISSING, "The variables ask for")).hosts.update(every)
    for name in _wanted_by_kubespray(cluster):
        if name not in retired_names(cluster):
            found.setdefault(name, Need(name, MISSING, "kubespray's next run will ask for")).hosts.update(every)
    for name in canonical_names(cluster.kubeadm.cert_sans if cluster.kubeadm else []):
        if name not in retired_names(cluster):
            found.setdefault(name, Need(name, NOT_ISSUED, "certSANs in kubeadm-config lists")).hosts.update(every)
    return found


def _has(cluster: Cluster, host: str, name: str) -> bool:
    node = cluster.nodes[host]
    if serving(cluster)[host].certificate.covers(name):
        return True
    if "tls-sni-cert-key" not in node.api_server_flags or not node.own_server:
        return False
    # The server has further certificates, and picks one by the name that it is asked for.
    met = [attempt.certificate for attempt in cluster.reach(host, node.own_server, name=name).attempts]
    return all(one and one.covers(name) for one in met)


@derived
def lacking(cluster: Cluster) -> dict[str, list[str]]:
    """By name, the hosts whose certificate on disk lacks it."""
    found = {
        name: [host for host in serving(cluster) if host in need.hosts and not _has(cluster, host, name)]
        for name, need in needs(cluster).items()
    }
    return {name: hosts for name, hosts in found.items() if hosts}
