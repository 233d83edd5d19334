"""The cluster's CAs: every place that holds one, and the newest certificate of each.

A CA that is issued again with its subject and key is the same CA, so one CA can have several certificates at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import cast

from ....module_utils._authorities import Authorities
from ....module_utils._errors import InputError
from ....module_utils._kubeconfig import referenced_path
from ....module_utils._layout import HOME_CLIENTS
from ....module_utils._survey import CertificateFile
from ..._base.rounds import API
from ..._base.tbs_certificate import DAY, can_sign, unfit_to_succeed
from ..._base.x509 import Certificate, issued_by, read_certificates, share_a_ca
from ..._cluster.cluster import Cluster, derived
from ..._cluster.edit_target import EditTarget, in_file
from ..._cluster.node import Client, Node
from ..._formats.kubeconfig import read_kubeconfig
from ..etcd import members as etcd
from . import pki

CA_EXPIRED, CA_EXPIRING = "ca-expired", "ca-expiring"
READING = "authorities"
_YEAR = 365 * DAY
_FLAGS = ("client-ca-file", "requestheader-client-ca-file", "etcd-cafile")
# Read again only if the node joins again.
_LEFT_FROM_JOIN = ("bootstrap-kubelet", "discovery")


@dataclass(frozen=True, eq=False)
class Holder:
    """A file or an object with CA certificates in it."""

    target: EditTarget
    bundle: tuple[Certificate, ...]
    # In a kubeconfig, and not in a file of certificates.
    embedded: bool
    changed: float = 0
    # The key of its first certificate, if that lies beside it.
    key_path: str | None = None
    is_left_over: bool = False

    @property
    def place(self) -> str:
        return self.target.place

    @property
    def subject(self) -> str:
        return self.target.subject


@dataclass(eq=False)
class Authority:
    identity: str
    # What each holder has of it, control plane first.
    held: dict[Holder, Certificate] = field(default_factory=dict)


def bundle_in(pem: str | None) -> tuple[Certificate, ...]:
    """Empty if it cannot be read, which other rules report."""
    try:
        return read_certificates(pem or "", "a CA")
    except InputError:
        return ()


def best_of(bundle: tuple[Certificate, ...], identity: str) -> Certificate | None:
    """A bundle may keep an old certificate of a CA beside the present one, and a client takes whichever is valid."""
    return max((ca for ca in bundle if ca.identity == identity), key=lambda ca: ca.not_after, default=None)


def reading(cluster: Cluster, host: str) -> Authorities | None:
    """None if it failed, or the snapshot is of a release that did not take it."""
    taken = cluster.reading(host, READING)
    return cast(Authorities, taken) if taken and "error" not in taken else None


def authority_path(client: Client) -> str:
    reference = client.config.ca_path
    return referenced_path(client.path, reference) if reference else client.path


class _Places:
    """Collects the holders. kubespray's certificate directory has two paths, so a file is known by its real one."""

    def __init__(self) -> None:
        self.by_path: dict[tuple[str, str], Holder] = {}
        # Those that the cluster surely depends on, and which so show what its CAs are.
        self.needed: dict[Holder, None] = {}
        self._by_real: dict[tuple[str, str], Holder] = {}

    def add(self, holder: Holder, real: str, is_needed: bool) -> None:
        holder = self.by_path[holder.place, holder.subject] = self._by_real.setdefault((holder.place, real), holder)
        if is_needed:
            self.needed[holder] = None

    def add_file(self, host: str, path: str, files: Mapping[str, CertificateFile], is_needed: bool) -> None:
        file = files.get(path, {})
        if bundle := bundle_in(file.get("pem")):
            target = EditTarget(host, path, {"file": path}, [file["pem"]], [file["digest"]])
            key_path = file["key_path"] if file.get("key") == "match" else None
            self.add(Holder(target, bundle, False, file["changed"], key_path), file.get("real", path), is_needed)

    def add_node(self, node: Node, ours: tuple[Certificate, ...]) -> None:
        files = node.survey["certificates"]
        for path in filter(
            None, [*map(node.api_server_flags.get, _FLAGS), pki.etcd_flags(node).get("trusted-ca-file")]
        ):
            self.add_file(node.name, path, files, True)
        for client in node.clients.values():
            # Another cluster's CA is to be replaced, and has a finding that says so.
            is_ours = not ours or share_a_ca(client.authority, ours)
            is_needed = is_ours and client.name not in (*HOME_CLIENTS, *_LEFT_FROM_JOIN)
            if client.config.ca_path:
                self.add_file(node.name, authority_path(client), files, is_needed)
            elif client.authority:
                file, target = node.files[client.path], in_file(node, client.path)
                holder = Holder(target, client.authority, True, file["changed"], None, client.name in _LEFT_FROM_JOIN)
                self.add(holder, file["real"], is_needed)
        # An intermediate CA may follow the API server's own certificate.
        if len(node.certificates.get(node.serving_path or "", ())) > 1:
            self.add_file(node.name, node.serving_path or "", files, False)


@derived
def _places(cluster: Cluster) -> _Places:
    places = _Places()
    for node in cluster.nodes.values():
        places.add_node(node, cluster.authority)
    for instance in etcd.instances(cluster):
        for path in filter(None, map(instance.settings.get, etcd.AUTHORITIES)):
            places.add_file(instance.host, path, instance.reading["certificates"], True)
    for host in dict.fromkeys([*cluster.nodes, *(instance.host for instance in etcd.instances(cluster))]):
        files = taken["files"] if (taken := reading(cluster, host)) else {}
        for path in files:
            places.add_file(host, path, files, False)
    if target := cluster.configmap("cluster-info"):
        with contextlib.suppress(InputError):
            bundle = bundle_in(read_kubeconfig(target.text, target.subject).ca_pem)
            places.add(Holder(target, bundle, True), target.subject, False)
    return places


def holder_at(cluster: Cluster, host: str, path: str | None) -> Holder | None:
    return _places(cluster).by_path.get((host, path or ""))


def _identities(cluster: Cluster) -> Iterator[str]:
    signed = [*(leaf.certificate for leaf in pki.control_plane_leaves(cluster)), *cluster.intermediates]
    for bundle in dict.fromkeys(holder.bundle for holder in _places(cluster).needed):
        # A bundle may keep a former CA. What counts is the best that signed something.
        issuers = [ca for ca in bundle if any(issued_by(leaf, ca) for leaf in signed)]
        yield max(issuers or bundle, key=lambda ca: ca.not_after).identity
    for leaf in pki.serving(cluster).values():
        yield from (above.identity for above in cluster.intermediates if issued_by(leaf.certificate, above))


@derived
def authorities(cluster: Cluster) -> dict[str, Authority]:
    """By identity: the cluster's, the front proxy's and etcd's."""
    found = {identity: Authority(identity) for identity in _identities(cluster)}
    best = cache(best_of)
    for holder in dict.fromkeys(_places(cluster).by_path.values()):
        for identity in found.keys() & {ca.identity for ca in holder.bundle}:
            found[identity].held[holder] = cast(Certificate, best(holder.bundle, identity))
    return found


@derived
def server_hosts(cluster: Cluster) -> list[str]:
    """Those with an API server or an etcd member."""
    members = (instance.host for instance in etcd.instances(cluster))
    return list(dict.fromkeys([*(node.name for node in cluster.control_plane), *members]))


def is_self_signed(certificate: Certificate) -> bool:
    return issued_by(certificate, certificate)


@derived
def newest(cluster: Cluster) -> dict[Authority, Certificate]:
    """The certificate that every holder should have. A run that was cut short may have left it on its canary alone."""
    chosen, now, servers = {}, pki.clock(cluster), set(server_hosts(cluster))
    for authority in authorities(cluster).values():
        on_servers = {ca for holder, ca in authority.held.items() if holder.place in servers}
        best, *later = sorted(dict.fromkeys(authority.held.values()), key=lambda ca: ca.not_after)
        for ca in later:
            # Only the CA's own key can have made a self-signed one, wherever it lies.
            if (ca in on_servers or is_self_signed(ca)) and not unfit_to_succeed(ca, best, now):
                best = ca
        chosen[authority] = best
    return chosen


def lifetime(cluster: Cluster) -> float:
    """kubeadm's caCertificateValidityPeriod."""
    config = pki.kubeadm_config(cluster)
    return (config and config.ca_validity) or 10 * _YEAR


def ca_expiry(cluster: Cluster, certificate: Certificate) -> str | None:
    """A year ahead, since from then on no renewed certificate gets its full time."""
    # Or one that is issued for a year would be due on its first day.
    span = lifetime(cluster) if is_self_signed(certificate) else certificate.not_after - certificate.not_before
    rule = pki.expiry(cluster, certificate, notice=min(_YEAR, span / 3))
    return {pki.EXPIRED: CA_EXPIRED, pki.EXPIRING: CA_EXPIRING}.get(rule or "")


def files_on_servers(cluster: Cluster, authority: Authority) -> list[Holder]:
    """The files of certificates that have it, with those that have its key first."""
    holders = [holder for holder in authority.held if holder.place in server_hosts(cluster) and not holder.embedded]
    return sorted(holders, key=lambda holder: not has_key(holder, authority))


def has_key(holder: Holder, authority: Authority) -> bool:
    first = holder.bundle[0]
    return bool(holder.key_path) and first.identity == authority.identity and first.is_authority and can_sign(first)


def own_signer(cluster: Cluster, authority: Authority) -> pki.Signer | None:
    """Where it can sign itself again. None for an intermediate CA, or one whose key no host has."""
    certificate = newest(cluster)[authority]
    for holder in files_on_servers(cluster, authority)[:1]:
        if holder.key_path and has_key(holder, authority) and is_self_signed(certificate):
            return pki.Signer(holder.place, holder.key_path, certificate)
    return None


@derived
def subjects(cluster: Cluster) -> dict[Certificate, list[str]]:
    """The places that have each certificate, without their hosts. The first stands for all in a finding."""
    places: dict[Certificate, dict[str, None]] = {}
    for authority in authorities(cluster).values():
        for holder, ca in authority.held.items():
            if not holder.is_left_over:
                places.setdefault(ca, {})[holder.subject] = None
    return {ca: list(names) for ca, names in places.items()}


def is_accepted(cluster: Cluster, holder: Holder, held: Certificate) -> bool:
    rule, subject = ca_expiry(cluster, held), subjects(cluster).get(held, [""])[0]
    return bool(rule and pki.is_ignored(cluster, rule, subject, holder.place))


def has_better(cluster: Cluster, authority: Authority, held: Certificate) -> bool:
    return newest(cluster)[authority].not_after > held.not_after


def is_asked_for(cluster: Cluster, rule: str | None) -> bool:
    """A job that renews a CA ahead of time must not pass it over on the day after it has expired."""
    asked = cluster.settings.also_repair
    return rule in asked or (rule == CA_EXPIRED and CA_EXPIRING in asked)


def _calls_for(cluster: Cluster, authority: Authority) -> Iterator[Certificate]:
    """Its certificates that have a finding which the operator does not accept."""
    for holder, held in authority.held.items():
        if not holder.is_left_over and ca_expiry(cluster, held) and not is_accepted(cluster, holder, held):
            yield held


@derived
def to_renew(cluster: Cluster) -> list[Authority]:
    """Those that this run is to give a new certificate, if it can."""
    return [
        authority
        for authority, certificate in newest(cluster).items()
        if is_asked_for(cluster, ca_expiry(cluster, certificate)) and any(_calls_for(cluster, authority))
    ]


@derived
def to_spread(cluster: Cluster) -> list[Authority]:
    """Those whose newest certificate this run is to give to the holders of an older one."""
    return [
        authority
        for authority in authorities(cluster).values()
        if any(
            has_better(cluster, authority, held)
            and (ca_expiry(cluster, held) == CA_EXPIRED or is_asked_for(cluster, CA_EXPIRING))
            for held in dict.fromkeys(_calls_for(cluster, authority))
        )
    ]


def hosts_of(holder: Holder) -> list[str]:
    return [] if holder.place == API else [holder.place]
