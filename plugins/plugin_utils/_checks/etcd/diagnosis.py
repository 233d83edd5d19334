"""Why a connection to etcd fails. A cause is named only on evidence; otherwise the finding says what was seen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from ....module_utils._firewall import Connection
from ..._base.address import as_ip
from ..._base.x509 import Certificate, trusted
from ..._cluster.cluster import Cluster
from ..._cluster.path import State
from ..._cluster.requests import Request
from ..._cluster.servers import down_servers, lost_addresses
from ..._repair.model import Remedy
from ..certificates import pki
from ..certificates.ca_readers import refusing
from ..certificates.pki import Leaf
from ..endpoint.diagnosis import SLOW
from ..finding import FixStep
from ..firewall import allow_steps, blamed, describe_block, firewall_request
from .certificates import Reissue, by_hand, leaf_of, why_not_reissue
from .links import Link, all_links, has_no_etcd, main_links, peer_links
from .members import Instance, cluster_of
from .membership import lacks_quorum
from .repair import SERVERS
from .stores import is_wrong

STOPPED, NO_QUORUM, UNHEALTHY = "process-not-running", "etcd-no-quorum", "etcd-unhealthy"
UNREACHABLE, PEER_UNREACHABLE = "etcd-unreachable", "etcd-peer-unreachable"
MOVED, DOWN = "node-address-changed", "api-server-down"


@dataclass(frozen=True)
class Cause:
    # Whole sentences.
    cause: str
    fix: str
    steps: Sequence[FixStep] = ()
    remedies: Sequence[Remedy] = ()
    follows_from: str | None = None


def logs_of(instance: Instance | None) -> str:
    if instance and instance.unit:
        return f"`journalctl -u {instance.unit}`"
    return "`crictl logs $(crictl ps -a -q -l --name etcd)`" if instance and instance.is_static_pod else "etcd's log"


def why_stopped(cluster: Cluster, instance: Instance) -> str:
    """The rule that tells of a member that does not run."""
    if instance.host in lost_addresses(cluster):
        return MOVED
    return DOWN if instance.is_static_pod and instance.host in down_servers(cluster) else STOPPED


def _dates_fault(cluster: Cluster, chain: Sequence[Certificate]) -> str | None:
    if not chain or not pki.is_out_of_date(cluster, chain[0]):
        return None
    return pki.EXPIRED if chain[0].not_after < cluster.now else "certificate-not-yet-valid"


def _authority_fault(cluster: Cluster, bundle: Sequence[Certificate]) -> str | None:
    return "ca-expired" if bundle and all(ca.not_after < cluster.now for ca in bundle) else None


def _files_fault(cluster: Cluster, instance: Instance, prefix: str) -> str | None:
    """The rule that tells of a fault in the files of one of a member's listeners."""
    flag, ca_flag = f"{prefix}cert-file", f"{prefix}trusted-ca-file"
    if any(name in instance.settings and not instance.bundle(name) for name in (flag, ca_flag)):
        return "file-unreadable"
    if instance.reading["certificates"].get(instance.settings.get(flag, ""), {}).get("key", "match") != "match":
        return "certificate-key-mismatch"
    if any(reader.member is instance for reader in refusing(cluster)):
        return "ca-not-loaded"
    return _authority_fault(cluster, instance.bundle(ca_flag)) or _dates_fault(cluster, instance.bundle(flag))


def why_silent(cluster: Cluster, instance: Instance) -> str | None:
    """The rule that tells why a running member does not answer even its own host."""
    if instance.host in lost_addresses(cluster):
        return MOVED
    return _files_fault(cluster, instance, "peer-") or _files_fault(cluster, instance, "")


def _credential_fault(cluster: Cluster, link: Link) -> str | None:
    credential = link.credential
    if (credential.path and not credential.chain) or (credential.ca_path and not credential.anchors):
        return "file-unreadable"
    if credential.path and credential.identity != "loaded":
        return "certificate-key-mismatch"
    return _authority_fault(cluster, credential.anchors) or _dates_fault(cluster, credential.chain)


def explained_by(cluster: Cluster, link: Link) -> str | None:
    """The rule of another finding that has this failure's cause."""
    lost, server = lost_addresses(cluster), link.server
    if link.host in lost or any(link.address.host in addresses for addresses in lost.values()):
        return MOVED
    if server and not server.runs:
        return why_stopped(cluster, server)
    if not link.connects:
        return None
    if fault := _credential_fault(cluster, link) or (server and _files_fault(cluster, server, link.prefix)):
        return fault
    etcd = cluster_of(cluster, server) if server and not link.client else None
    if server and etcd and (link.is_accepted or link.reach.is_late):
        if lacks_quorum(cluster, etcd):
            return NO_QUORUM
        if "status" in server.reading and server.reading["status"]["alarms"]:
            return UNHEALTHY
        if any(peer.client is server and not peer.reach.works for peer in peer_links(cluster)):
            return PEER_UNREACHABLE
    return SLOW if link.reach.is_late else None


def why_no_etcd(cluster: Cluster, *hosts: str) -> tuple[str, ...]:
    """The rules that tell why the API servers on these hosts cannot use etcd. Empty if they can."""
    causes = []
    for host in hosts:
        links = main_links(cluster, host)
        is_unhealthy = all(not link.reach.works and (link.is_accepted or link.reach.is_late) for link in links)
        for link in links if is_unhealthy or has_no_etcd(cluster, host) else ():
            own = UNHEALTHY if link.is_accepted else UNREACHABLE
            causes.append(SERVERS if is_wrong(cluster, link) else explained_by(cluster, link) or own)
    return tuple(cause for cause in dict.fromkeys(causes) if cause not in (DOWN, SLOW))


def _source_of(cluster: Cluster, link: Link) -> str | None:
    """The address that the client most likely connects from."""
    if link.client:
        addresses = link.client.addresses(["listen-peer-urls", "initial-advertise-peer-urls"])
    else:
        addresses = list(filter(None, [cluster.nodes[link.host].advertised]))
    ips = filter(None, (as_ip(address.host) for address in addresses))
    return next((str(ip) for ip in ips if not ip.is_unspecified and not ip.is_loopback), None)


def firewall_requests(cluster: Cluster, link: Link) -> Iterator[Request]:
    ip = link.reach.worst.ip
    if link.connects or not (ip and link.server and link.server.runs and link.is_listened_on):
        return
    outgoing: Connection = {"hook": "output", "destination": ip, "port": link.address.port}
    if source := ip if link.server.host == link.host else _source_of(cluster, link):
        yield firewall_request(link.server.host, {**outgoing, "hook": "input", "source": source})
    yield firewall_request(link.host, outgoing)


def _blocked(cluster: Cluster, link: Link) -> Cause | None:
    port = link.address.port
    for request in firewall_requests(cluster, link):
        if not (block := blamed(cluster.reading(request.place, request.name))):
            continue
        where, sources = "these hosts", list[str | None]([None])
        if request.spec["connection"]["hook"] == "input":
            # etcd holds every Secret, so the port is opened to its clients alone.
            alike = (one for one in all_links(cluster) if one.server is link.server and one.address.port == port)
            asked = (one.spec["connection"] for other in alike for one in firewall_requests(cluster, other))
            where, sources = request.place, sorted({one["source"] for one in asked if "source" in one})
        steps = dict.fromkeys(step for source in sources for step in allow_steps(block, f"On {where}", source, port))
        verb = "stops" if block["certain"] else "may be what stops"
        cause = f"On {where}, {describe_block(block)} {verb} connections to {link.address}."
        commands_first = sorted(steps, key=lambda step: not step.command)
        return Cause(cause, f"Allow TCP port {port} between the hosts.", commands_first)
    return None


def _not_connected(cluster: Cluster, link: Link) -> Cause:
    seen, server = link.reach.worst.why, link.server
    if server and not link.is_listened_on:
        flag = "--listen-peer-urls" if link.client else "--listen-client-urls"
        cause = f"{seen}. The etcd on {server.host} does not have that address in its {flag}."
        return Cause(cause, f"Add {link.url} there, in {server.reading['source'] or 'its settings'}, and restart it.")
    if blocked := _blocked(cluster, link):
        return blocked
    if server:
        fix = f"Check the route, and open TCP port {link.address.port} in the firewalls on the way."
        return Cause(f"{seen}, although etcd runs on {server.host} and is set to listen there.", fix)
    return Cause(f"{seen}.", "Start the etcd at that address, or correct the route or the firewall on the way.")


def _is_for_clients(certificate: Certificate) -> bool:
    usages = (extension.value for extension in certificate.parsed.extensions)
    accepted = {ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
    return all(accepted.intersection(usage) for usage in usages if isinstance(usage, x509.ExtendedKeyUsage))


def _lacking_san(cluster: Cluster, link: Link) -> tuple[Instance, Leaf, str] | None:
    """The member whose certificate lacks one of its own addresses, if that is why the connection fails."""
    attempt, server, chain = link.reach.worst, link.server, link.credential.chain
    if attempt.state is State.WRONG_NAME and server:
        leaf = leaf_of(server, f"{link.prefix}cert-file")
        return (server, leaf, link.address.host) if leaf and leaf.certificate == attempt.certificate else None
    # A member checks the address that a peer connects from, after the handshake and with no alert.
    if not (link.client and server and chain and link.is_closed):
        return None
    source = _source_of(cluster, link)
    leaf = leaf_of(link.client, "peer-client-cert-file") or leaf_of(link.client, "peer-cert-file")
    is_trusted = trusted(chain[0], server.bundle("peer-trusted-ca-file"), chain[1:]) and _is_for_clients(chain[0])
    if leaf and source and is_trusted and chain[0].names and not chain[0].covers(source):
        return link.client, leaf, source
    return None


def _add_san(cluster: Cluster, instance: Instance, leaf: Leaf, san: str) -> Cause:
    cause = f"{leaf.path} on {instance.host} has no SAN for {san}."
    if why := why_not_reissue(cluster, instance, leaf):
        return Cause(cause, f"That SAN cannot be added from here: {why}. {by_hand(cluster, leaf)}")
    # One file is issued once, whichever connections need it.
    links = (link for link in all_links(cluster) if not explained_by(cluster, link))
    needs = [need for link in links if (need := _lacking_san(cluster, link))]
    needs = [need for need in needs if (need[1].host, need[1].path) == (leaf.host, leaf.path)]
    sans = tuple(sorted({need[2] for need in needs}))
    return Cause(cause, "Issue it again with that SAN.", remedies=[Reissue(*needs[0][:2], sans)] if needs else [])


def _refused(cluster: Cluster, link: Link) -> Cause:
    chain, server = link.credential.chain, link.server
    if not chain:
        flags = "--peer-cert-file and --peer-key-file" if link.client else "--etcd-certfile and --etcd-keyfile"
        return Cause(f"{link.address} refuses a client with no certificate.", f"Set {flags}.")
    seen = f"{link.address} refuses the client certificate"
    if not _is_for_clients(chain[0]):
        fix = f"Have etcd's CA issue {link.credential.path} again, with the extended key usage clientAuth."
        return Cause(f"{seen}, which is not for client authentication.", fix)
    flag = f"{link.prefix}trusted-ca-file"
    if server and (bundle := server.bundle(flag)):
        path = server.settings[flag]
        if not trusted(chain[0], bundle, chain[1:]):
            fix = f"Have that CA issue {link.credential.path} again. If the CA file is the wrong one, restore it."
            return Cause(f"{seen}, which the CA in {path} on {server.host} did not sign.", fix)
        if server.reading["certificates"][path]["changed"] > (server.reading["started"] or 0):
            cause = f"{seen}. The etcd on {server.host} has not been restarted since {path} changed."
            return Cause(cause, "Restart that etcd, one member at a time.", follows_from="ca-not-loaded")
    seen = seen if link.is_rejected else f"{link.address} closes the connection after the handshake"
    return Cause(f"{seen}.", f"Look for `rejected connection` in {logs_of(server)} on that host.")


def diagnose(cluster: Cluster, link: Link) -> Cause:
    attempt, server = link.reach.worst, link.server
    if not link.connects:
        return _not_connected(cluster, link)
    if need := _lacking_san(cluster, link):
        return _add_san(cluster, *need)
    if link.is_rejected or link.is_closed:
        return _refused(cluster, link)
    if attempt.state is State.OTHER_CA:
        cause = f"{link.address} serves a certificate that the CA in {link.credential.ca_path} did not sign."
        return Cause(cause, "Compare that file with etcd's CA on the other hosts, and restore whichever is wrong.")
    if attempt.state in (State.WRONG_NAME, State.EXPIRED):
        fix = "Have its CA issue it again. With its host in the play, and the CA's key on some host, repair does so."
        return Cause(f"{attempt.why}.", fix)
    if link.is_accepted:
        cause = f"The etcd at {link.address} says that it is not healthy, as it does with no quorum or a full database."
        return Cause(cause, f"Read {logs_of(server)} on that host.")
    return Cause(f"{attempt.why}.", f"Check that this is etcd's address, and read {logs_of(server)} on that host.")
