"""The SANs that each API server's certificate needs, lacks or should lose, and what a fault there calls for."""

from __future__ import annotations

import contextlib
import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ....module_utils._errors import InputError
from ....module_utils._layout import HOME_CLIENTS
from ..._base.address import LOCALHOST, Address, as_ip, canonical_host, covers, split_address
from ..._base.rounds import CONTROLLER
from ..._base.variables import VariableError
from ..._cluster.cluster import Cluster, derived
from ..._cluster.context import Goal
from ..._cluster.copies import Use, copies, unreadable_copies
from ..._cluster.edit_target import EditTarget, in_file
from ..._cluster.intent import intent
from ..._cluster.node import Node
from ..._cluster.requests import Request, probe
from ..._cluster.servers import issuers, unchecked_nodes
from ..._cluster.wiring import wrong_servers
from ..._formats.kubeadm import KubeadmConfig
from ..addons.objects import SERVICE
from . import pki
from .pki import serving

MISSING, NOT_ISSUED = "certificate-name-missing", "certificate-name-not-issued"
RETIRED = "certificate-name-retired"
_SERVICE = ("kubernetes", "kubernetes.default", "kubernetes.default.svc")


@dataclass
class Need:
    """Why a SAN is needed, and where."""

    rule: str
    # Who needs it, as the start of a sentence.
    why: str
    # The control-plane hosts that need it.
    hosts: set[str] = field(default_factory=set)
    # By address, the nodes that connect to it. Empty for a SAN that only external clients use.
    clients: dict[Address, set[str]] = field(default_factory=dict)


def _towards(cluster: Cluster, address: Address, hosts: Sequence[str], own: bool) -> list[str]:
    """The control-plane hosts that a client may meet there. `own` says that it stands on one node."""
    every = [node.name for node in cluster.control_plane]
    if own and address.host in LOCALHOST:
        server = cluster.nodes[hosts[0]].own_server
        if server and server.port == address.port:
            return list(hosts[:1])
    # A name that leads to one node today may be given to another, so a new endpoint goes into every certificate.
    moving = cluster.context.goal is Goal.MOVE and address == intent(cluster).endpoint
    single = cluster.api_servers.get(address) if moving else cluster.server_at(address, hosts)
    return [host for host in every if cluster.nodes[host].node_name == single] if single else every


def _connections(cluster: Cluster) -> Iterator[tuple[str, str, Address, Sequence[str], bool]]:
    """The SAN, who needs it, the address, the nodes that connect to it, and whether the client stands on one node."""
    meant, hosts = intent(cluster), list(cluster.nodes)
    if meant.endpoint:
        yield meant.endpoint.host, "The endpoint is", meant.endpoint, hosts, False
    for copy in copies(cluster):
        # While the endpoint is unclear nothing moves, so no target needs a SAN.
        address = (
            copy.address
            if copy not in wrong_servers(cluster)
            else not meant.candidates and wrong_servers(cluster)[copy]
        )
        if address and copy.hosts:
            san = (copy.server_name or address.host).lower()
            yield san, f"{copy.client} connects to", address, copy.hosts, copy.use in (Use.NODE, Use.JOIN)


@derived
def declared_sans(cluster: Cluster) -> list[str]:
    """The SANs that the operator lists, without what an installer adds of its own accord."""
    declared = cluster.context.declared
    sans = [san for san in declared.sans if san not in declared.incidental_sans]
    return list(dict.fromkeys([*sans, *(split_address(address)[0] for address in declared.external_endpoints)]))


def canonical_sans(written: Sequence[str]) -> list[str]:
    """The certSANs that kubeadm would put in a certificate."""
    sans = []
    for san in written:
        with contextlib.suppress(InputError):
            sans.append(canonical_host(san))
    return sans


def kubeadm_configs(cluster: Cluster) -> Iterator[tuple[EditTarget, KubeadmConfig]]:
    """Where kubeadm takes the SANs of its next certificate from."""
    if cluster.kubeadm and cluster.kubeadm.has_cluster and (configmap := cluster.configmap("kubeadm-config")):
        yield configmap, cluster.kubeadm
    for node in cluster.control_plane:
        yield from ((in_file(node, path), config) for path, config in node.kubeadm_files.items() if config.has_cluster)


@derived
def retired_sans(cluster: Cluster) -> list[str]:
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


def _needed_by_installer(cluster: Cluster) -> list[str]:
    """Once its inventory follows a move, it replaces the key of a certificate that lacks the balancer's address."""
    balancer, theirs = intent(cluster).balancer, cluster.context.declared.by_installer
    if cluster.context.goal is not Goal.MOVE or not cluster.installed_by.sans_setting or not balancer:
        return []
    if str(balancer) in theirs.get("endpoints", []):
        return list(theirs["sans"])
    return list(filter(None, [balancer_address(cluster, balancer)]))


def _first_service_address(node: Node) -> list[str]:
    network = node.api_server_flags.get("service-cluster-ip-range", "").split(",")[0]
    try:
        return [str(ipaddress.ip_network(network.strip(), strict=False)[1])]
    except (ValueError, IndexError):
        return []


def _service_addresses(cluster: Cluster, node: Node) -> list[str]:
    """What pods connect to. The Service keeps its address when --service-cluster-ip-range changes."""
    written = (cluster.object(SERVICE) or {}).get("spec", {}).get("clusterIPs") or []
    return [str(address) for address in map(as_ip, written) if address] or _first_service_address(node)


def built_in_sans(cluster: Cluster, node: Node) -> list[str]:
    """Those that kubeadm gives the `kubernetes` Service of its own accord."""
    domain = (cluster.kubeadm and cluster.kubeadm.dns_domain) or "cluster.local"
    return [*_SERVICE, f"{_SERVICE[-1]}.{domain}", *_first_service_address(node)]


@derived
def needs(cluster: Cluster) -> dict[str, Need]:
    by_san: dict[str, Need] = {}
    for san, why, address, hosts, own in _connections(cluster):
        need = by_san.setdefault(san, Need(MISSING, why))
        need.hosts.update(_towards(cluster, address, hosts, own))
        need.clients.setdefault(address, set()).update(hosts)
    every = [node.name for node in cluster.control_plane]
    for san in declared_sans(cluster):
        by_san.setdefault(san, Need(MISSING, "The variables list")).hosts.update(every)
    # Kubernetes promises pods a certificate for the Service's address, and none for its names.
    for node in cluster.control_plane:
        for san in _service_addresses(cluster, node):
            by_san.setdefault(san, Need(MISSING, "Pods reach the `kubernetes` Service at")).hosts.add(node.name)
    for san in _needed_by_installer(cluster):
        if san not in retired_sans(cluster):
            by_san.setdefault(san, Need(MISSING, f"{cluster.installer}'s next run will need")).hosts.update(every)
    for san in canonical_sans(cluster.kubeadm.cert_sans if cluster.kubeadm else []):
        if san not in retired_sans(cluster):
            by_san.setdefault(san, Need(NOT_ISSUED, "certSANs in kubeadm-config lists")).hosts.update(every)
    return by_san


def _has(cluster: Cluster, host: str, san: str) -> bool:
    node = cluster.nodes[host]
    if serving(cluster)[host].certificate.covers(san):
        return True
    if "tls-sni-cert-key" not in node.api_server_flags or not node.own_server:
        return False
    # The server has further certificates, and picks one by SNI.
    met = [attempt.certificate for attempt in cluster.reach(host, node.own_server, name=san).attempts]
    return all(certificate and certificate.covers(san) for certificate in met)


def comes_by_itself(cluster: Cluster, san: str) -> bool:
    """kubeadm gives each node its own address, the endpoint that it knows, and the `kubernetes` Service's names."""
    addresses = [*cluster.api_servers, *filter(None, [intent(cluster).recorded])]
    is_built_in = any(san in built_in_sans(cluster, node) for node in cluster.control_plane)
    return is_built_in or any(address.host == san for address in addresses)


@derived
def lacking(cluster: Cluster) -> dict[str, list[str]]:
    """By SAN, the hosts whose certificate on disk lacks it."""
    by_san = {
        san: [host for host in serving(cluster) if host in need.hosts and not _has(cluster, host, san)]
        for san, need in needs(cluster).items()
    }
    return {san: hosts for san, hosts in by_san.items() if hosts}


@derived
def leftovers(cluster: Cluster) -> dict[str, list[str]]:
    """By SAN, the hosts whose certificate has it. The list is empty for a SAN that only certSANs still has."""
    listed = {san for _, config in kubeadm_configs(cluster) for san in canonical_sans(config.cert_sans)}
    by_san = {
        san: [host for host, leaf in serving(cluster).items() if san in leaf.certificate.names]
        for san in retired_sans(cluster)
    }
    return {san: hosts for san, hosts in by_san.items() if hosts or san in listed}


def _built_in(cluster: Cluster, node: Node) -> Iterator[tuple[str, str]]:
    for san in (*_service_addresses(cluster, node), *built_in_sans(cluster, node)):
        yield san, "pods connect to it, as the `kubernetes` Service"
    for url, host in issuers(node).items():
        yield host, f"--service-account-issuer is {url}, where external clients fetch the keys that verify tokens"
    if node.advertised:
        yield node.advertised.host, f"the API server on {node.name} advertises it"


def _in_memory(node: Node) -> Iterator[tuple[str, str]]:
    metrics = (node.process("kube-proxy") or {}).get("metrics")
    for server in metrics["requests"] if metrics else ():
        with contextlib.suppress(InputError):
            yield split_address(server)[0], f"the running kube-proxy on {node.name} connects to it"


def _planned_away(cluster: Cluster) -> bool:
    """A real move drops a SAN on a second pass, once no client has it. Check mode has one pass, so it looks ahead."""
    return cluster.context.check_mode and cluster.context.goal is Goal.MOVE


def _users(cluster: Cluster) -> Iterator[tuple[str, str]]:
    if endpoint := intent(cluster).endpoint:
        yield endpoint.host, "it is the endpoint"
    yield from ((name, "the variables also list it") for name in declared_sans(cluster))
    for copy in copies(cluster):
        address = wrong_servers(cluster).get(copy, copy.address) if _planned_away(cluster) else copy.address
        if address:
            where = f" on {copy.hosts[0]}" if copy.use in (Use.NODE, Use.JOIN) and copy.hosts else ""
            yield (copy.server_name or address.host).lower(), f"{copy.subject}{where} connects to it"
    for node in cluster.nodes.values():
        yield from _built_in(cluster, node) if node.is_control_plane else ()
        yield from () if _planned_away(cluster) else _in_memory(node)
    if name := (cluster.reading(CONTROLLER, "operator") or {}).get("server_name"):
        yield name, "your own kubeconfig connects to it"


@derived
def _used(cluster: Cluster) -> dict[str, str]:
    return dict(reversed(list(_users(cluster))))


@derived
def _doubt(cluster: Cluster) -> str | None:
    """Why some client's server is not known."""
    if gap := unchecked_nodes(cluster):
        return f"any node may connect to it, and {gap}"
    for copy in unreadable_copies(cluster):
        return f"{copy.subject} cannot be read, and may connect to it"
    for reply in cluster.snapshot.objects.values():
        if "error" in reply and not reply.get("own_errors"):
            return f"{reply['path'].partition('?')[0]} cannot be read, and may connect to it"
    for node in cluster.nodes.values():
        for client, path in node.survey["kubeconfigs"].items():
            process = None if client == "kube-proxy" else node.process(client)
            if path in node.unreadable and client not in HOME_CLIENTS:
                return f"{path} on {node.name} cannot be read, and may connect to it"
            if process and process["started"] < node.files[path].get("changed", 0) - 1:
                return f"the {client} on {node.name} is older than {path}, and may still connect to it. Restart it"
    return None


def still_used(cluster: Cluster, san: str) -> str | None:
    """Why a SAN must stay."""
    remaining = [set(leaf.certificate.names) - set(retired_sans(cluster)) for leaf in serving(cluster).values()]
    for used, why in _used(cluster).items():
        if used == san:
            return why
        if covers([san], used) and not all(covers(sans, used) for sans in remaining):
            return f"it covers {used}, and {why}"
    return _doubt(cluster)


def collect(cluster: Cluster) -> Iterator[Request]:
    changing = {host for hosts in [*lacking(cluster).values(), *leftovers(cluster).values()] for host in hosts}
    for host, leaf in pki.serving(cluster).items():
        node = cluster.nodes[host]
        if host in changing and not pki.signer(cluster, leaf):
            for path in (pki.request_path(leaf), pki.answer_path(leaf)):
                yield Request(host, f"pem {path}", {"op": "pem", "path": path})
        if pki.key_fault(cluster, leaf) == "mismatch":
            spec = {"op": "public_key", "key_path": pki.about(cluster, leaf)["key_path"]}
            yield Request(host, f"public key {leaf.path}", spec)
        if node.own_server and "tls-sni-cert-key" in node.api_server_flags:
            for san, hosts in lacking(cluster).items():
                yield from probe(cluster, host, node.own_server, san) if host in hosts and not as_ip(san) else ()
