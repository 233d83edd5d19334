"""The members' own certificates, where no static pod on a control-plane node names them, and their reissue."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..._base.rounds import Conversation
from ..._base.tbs_certificate import Revision
from ..._base.x509 import show_day, show_time
from ..._cluster.cluster import Cluster, derived
from ..._repair.model import Phase, Reload, Remedy, Step
from ..certificates import pki
from ..certificates.issue import Order, issue, with_lifetime
from ..certificates.pki import EXPIRED, EXPIRING, Leaf
from ..finding import ERROR, UNKNOWN, WARNING, Finding, rule
from .members import Instance, instances
from .repair import await_api_servers
from .steps import action, certificate_target

_OWNERS = {
    "cert-file": "etcd",
    "peer-cert-file": "etcd's peer",
    "client-cert-file": "etcd's own client",
    "peer-client-cert-file": "etcd's peer client",
}


def leaf_of(instance: Instance, flag: str) -> Leaf | None:
    if not (chain := instance.bundle(flag)):
        return None
    return Leaf(instance.host, instance.settings[flag], _OWNERS[flag], pki.Purpose.ETCD, chain[0])


@derived
def _own_leaves(cluster: Cluster) -> list[tuple[Instance, Leaf]]:
    """Each file once. kubespray's two clusters share one, which serves clients and peers alike."""
    known = {(leaf.host, leaf.path) for leaf in pki.control_plane_leaves(cluster)}
    leaves = []
    for instance in instances(cluster):
        for leaf in filter(None, (leaf_of(instance, flag) for flag in _OWNERS)):
            if (leaf.host, leaf.path) not in known:
                known.add((leaf.host, leaf.path))
                leaves.append((instance, leaf))
    return leaves


def why_not_reissue(cluster: Cluster, instance: Instance, leaf: Leaf) -> str | None:
    if cluster.context.declared.owner:
        return "the installer owns it"
    if not (by := pki.signer(cluster, leaf)):
        return "no host of this run has the key of the CA that signed it"
    if instance.reading["certificates"][leaf.path].get("key") != "match":
        return "it does not match its key"
    return pki.cannot_sign(cluster, by)


def _why_not_renew(cluster: Cluster, instance: Instance, leaf: Leaf) -> str | None:
    by = pki.signer(cluster, leaf)
    if by and by.certificate.not_after <= leaf.certificate.not_after:
        return f"it cannot outlive its CA, which ends on {show_day(by.certificate.not_after)}"
    return why_not_reissue(cluster, instance, leaf)


def by_hand(cluster: Cluster, leaf: Leaf) -> str:
    return pki.installer_renewal(cluster, leaf) or "Have its CA issue it again. etcd loads it with no restart."


def _is_served(instance: Instance, path: str) -> Reload:
    """etcd reads the file for each connection. A member that waits for a quorum serves only its peers."""
    sides = ["peer-"] if instance.runs else []
    if "status" in instance.reading or instance.has_quorum:
        sides.append("")
    served = (side for side in sides if instance.settings.get(f"{side}cert-file") == path)
    return Reload(proofs=[action("etcd_serves", instance, side=side) for side in served])


@dataclass(frozen=True)
class Reissue(Remedy):
    """One file of a member, with the key that it has: renewed if that is due, and with these SANs added."""

    instance: Instance
    leaf: Leaf
    sans: tuple[str, ...] = ()

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        leaf, old, by = self.leaf, self.leaf.certificate, pki.signer(cluster, self.leaf)
        if not by:
            return []
        order = Order(leaf, by, Revision(self.sans, renew=not self.sans))
        (pem,) = yield from issue(cluster, [order])
        if self.sans:
            title = f"Add a SAN to the certificate of {leaf.owner}"
            before, after = (", ".join(names) for names in (old.names, order.revision.sans(old)))
        else:
            title = f"Renew the certificate of {leaf.owner}"
            end = with_lifetime(cluster, order).dates(old, by.certificate, pki.clock(cluster))[1]
            before, after = (f"valid until {show_day(day)}" for day in (old.not_after, end))
        target, proof = certificate_target(self.instance, leaf.path), _is_served(self.instance, leaf.path)
        rewrite = (lambda _: [{"certificate": pem}]) if pem else None
        step = Step(Phase.RENEW, leaf.host, title, leaf.path, before, after, target, rewrite, proof, proof)
        if pki.has_expired(cluster, leaf):
            why = f"the old certificate in {leaf.path} expired on {show_time(old.not_after)}"
            # Nothing restarts, and the API servers cannot be proved until a quorum of members has its new file.
            step = replace(step, together=True, restore=False, remember={"refuse": why})
        else:
            step = replace(step, remember={"expires": old.not_after})
        return [step, *await_api_servers(cluster, self.instance)]


def _expiry(cluster: Cluster, instance: Instance, leaf: Leaf) -> Iterator[Finding]:
    if rule_id := pki.leaf_expiry(cluster, leaf):
        fix, remedies = "Renew it.", [Reissue(instance, leaf)]
        if why := _why_not_renew(cluster, instance, leaf):
            fix, remedies = f"It cannot be renewed from here: {why}. {by_hand(cluster, leaf)}", []
        verb, severity = ("expired", ERROR) if rule_id == EXPIRED else ("expires", WARNING)
        cause = f"The certificate of {leaf.owner} {verb} on {show_day(leaf.certificate.not_after)}."
        yield Finding(rule_id, severity, leaf.path, cause, fix, [leaf.host], remedies=remedies)
    elif pki.is_out_of_date(cluster, leaf.certificate):
        cause = f"The certificate of {leaf.owner} is not valid before {show_time(leaf.certificate.not_before)}."
        fix = f"Correct the clocks. If they are right, its signer's was not. {by_hand(cluster, leaf)}"
        yield Finding("certificate-not-yet-valid", ERROR, leaf.path, cause, fix, [leaf.host])


def _key(cluster: Cluster, instance: Instance, leaf: Leaf) -> Iterator[Finding]:
    file = instance.reading["certificates"][leaf.path]
    if file.get("key") == "unreadable":
        cause = f"{file['key_path']} cannot be read, so it is not known whether it belongs to this certificate."
        yield Finding("certificate-key-mismatch", UNKNOWN, leaf.path, cause, "Run as root.", [leaf.host])
    elif file.get("key") in ("missing", "mismatch"):
        state = "is missing" if file["key"] == "missing" else "is not the key of this certificate"
        cause = f"The key in {file['key_path']} {state}, so {leaf.owner} can make or accept no new connection."
        fix = f"Restore the pair from a backup. Or: {by_hand(cluster, leaf)}"
        yield Finding("certificate-key-mismatch", ERROR, leaf.path, cause, fix, [leaf.host])


def _unreadable(cluster: Cluster, instance: Instance) -> Iterator[Finding]:
    node = cluster.nodes.get(instance.host)
    for flag, path in instance.settings.items():
        file = instance.reading["certificates"].get(path)
        if file is not None and not instance.bundle(flag) and not (node and path in node.unreadable):
            cause = f"{path}: {file.get('error', 'it holds no whole certificate')}. etcd needs it."
            fix = "Restore the file from a backup or another host."
            yield Finding("file-unreadable", UNKNOWN, path, cause, fix, [instance.host])


@rule(EXPIRED, EXPIRING, "certificate-not-yet-valid", "certificate-key-mismatch", "file-unreadable")
def members_certificates_are_sound(cluster: Cluster) -> Iterator[Finding]:
    for instance, leaf in _own_leaves(cluster):
        yield from _expiry(cluster, instance, leaf)
        yield from _key(cluster, instance, leaf)
    for instance in instances(cluster):
        yield from _unreadable(cluster, instance)
