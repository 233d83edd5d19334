"""Renew a CA with the key that it has, and give its newest certificate to every holder and reader.

What is left to do is read from the cluster and the journal, so a run that was cut short goes on from any point, and
so does a renewal that someone began by hand.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._base.rounds import API, Conversation
from ..._base.tbs_certificate import finish_certificate, pins_serial, prepare_authority
from ..._base.text import some
from ..._base.x509 import Certificate, issued_by, show_day, show_time
from ..._cluster.cluster import Cluster, derived
from ..._cluster.edit_target import Rewrite, editing
from ..._cluster.servers import absent_nodes, unchecked_nodes
from ..._formats.kubeconfig import set_ca
from ..._repair.model import Phase, Reload, Remedy, Step
from ..etcd import members as etcd
from ..processes.collect import CLIENTS
from ..processes.repair import await_signatures, why_no_new_pod
from . import pki
from .authorities import (
    Authority,
    Holder,
    authorities,
    is_accepted,
    lifetime,
    newest,
    own_signer,
    reading,
    server_hosts,
    to_renew,
    to_spread,
)
from .ca_readers import (
    Reader,
    behind,
    former_end,
    managers,
    pods_authority,
    proxy_pods,
    readers,
    stale_proxies,
    stale_readers,
)
from .ca_restarts import await_running_pods, awaits_leaves, cut_off, in_order, replace_proxies, restart, restart_readers
from .external_ca import external_cas
from .issue import Signing, signatures
from .repair_expiry import both

NOT_LOADED = "ca-not-loaded"
PROXY_SUBJECT = "DaemonSet/kube-system/kube-proxy"


@dataclass(frozen=True)
class Renewal:
    """The certificate that a CA's holders are to get. In check mode none is signed, and the old one stands in."""

    certificate: Certificate
    ends: float


def _keeps_serial(cluster: Cluster, old: Certificate) -> bool:
    """Only where it must, since some clients refuse two certificates with one issuer and serial number."""
    signed = [old, *(leaf.certificate for leaves in pki.leaves(cluster).values() for leaf in leaves)]
    signed += [leaf for member in etcd.instances(cluster) for leaf in member.bundle("cert-file")]
    return any(pins_serial(certificate) and issued_by(certificate, old) for certificate in signed)


def _sign(cluster: Cluster, signers: Mapping[Authority, pki.Signer]) -> Conversation[dict[Authority, Renewal]]:
    now, period = pki.clock(cluster), lifetime(cluster)
    if cluster.context.check_mode:
        return {authority: Renewal(by.certificate, now + period) for authority, by in signers.items()}
    signings = [
        Signing(
            by.host, by.key_path, prepare_authority(by.certificate, now, period, _keeps_serial(cluster, by.certificate))
        )
        for by in signers.values()
    ]
    renewals = {}
    for (authority, by), signing, signature in zip(
        signers.items(), signings, (yield from signatures(signings)), strict=True
    ):
        certificate = finish_certificate(signing.tbs, signature, by.certificate, now)
        renewals[authority] = Renewal(certificate, certificate.not_after)
    return renewals


@derived
def _signers(cluster: Cluster) -> dict[Authority, pki.Signer]:
    return {authority: by for authority in to_renew(cluster) if (by := own_signer(cluster, authority))}


@derived
def _answered(cluster: Cluster) -> dict[Authority, Certificate]:
    """What an external CA has signed."""
    externals = filter(None, map(external_cas(cluster).get, to_renew(cluster)))
    return {external.authority: signed for external in externals if (signed := external.answer()[0])}


def _rewrite(holder: Holder, new: Mapping[Certificate, Certificate]) -> Rewrite:
    if holder.embedded:
        return editing(lambda text: set_ca(text, holder.subject, "".join(new.get(ca, ca).pem for ca in holder.bundle)))
    return lambda _: [{"certificates": [new[ca].pem if ca in new else None for ca in holder.bundle]}]


def _write(cluster: Cluster, holder: Holder, renewals: Mapping[Certificate, Renewal]) -> Step:
    """`renewals` is by the certificate that each replaces."""
    end = min(old.not_after for old in renewals)
    remember = {"expires": end, "authorities": {old.identity: old.not_after for old in renewals}}
    refusal = {"refuse": f"the old CA in {holder.subject} expired on {show_time(end)}"}
    step = Step(
        phase=Phase.NODES,
        place=holder.place,
        title=f"Renew the CA {', '.join(old.common_name for old in renewals)}",
        subject=holder.subject,
        before=f"valid until {show_day(end)}",
        after=f"valid until {show_day(min(renewal.ends for renewal in renewals.values()))}",
        edit_target=holder.target,
        rewrite=_rewrite(holder, {old: renewal.certificate for old, renewal in renewals.items()}),
        restore=end > pki.clock(cluster),
        remember=remember if end > pki.clock(cluster) else {**remember, **refusal},
    )
    if holder.place == API:
        return replace(step, phase=Phase.SHARED, reload=await_signatures(cluster), unload=await_signatures(cluster))
    return replace(step, phase=Phase.RENEW, together=True) if holder.place in cut_off(cluster) else step


def _writes(cluster: Cluster, renewals: Mapping[Authority, Renewal]) -> dict[Holder, Step]:
    by_holder: dict[Holder, dict[Certificate, Renewal]] = {}
    for authority, renewal in renewals.items():
        for holder, held in authority.held.items():
            if held.not_after < renewal.ends and not is_accepted(cluster, holder, held):
                by_holder.setdefault(holder, {})[held] = renewal
    return {holder: _write(cluster, holder, own) for holder, own in by_holder.items()}


def _with_unloads(cluster: Cluster, writes: Mapping[Holder, Step], stale: Sequence[Reader]) -> Iterator[Step]:
    """A rollback restarts each client once the first of its files, which it restores last, is back.

    It leaves etcd and the API server running. Their CA accepts the same certificates, and nobody else sees it.
    """
    position, unloads = {holder: number for number, holder in enumerate(writes)}, dict[Holder, Reload]()
    for reader in in_order(stale):
        written = [holder for holder in reader.holders if holder in writes]
        is_server = reader.member or reader.name == "apiserver"
        if written and reader.started is not None and not is_server and (reload := restart(cluster, reader)):
            first = min(written, key=position.__getitem__)
            unloads[first] = both(unloads.get(first, Reload()), reload)
    for holder, step in writes.items():
        yield replace(step, unload=unloads.get(holder, step.unload))


def _to_restart(cluster: Cluster, writes: Mapping[Holder, Step]) -> list[Reader]:
    known = {
        reader
        for authority, stale in stale_readers(cluster).items()
        for reader in stale
        if not pki.is_ignored(cluster, NOT_LOADED, subject_of(authority), reader.host)
    }
    return [reader for reader in readers(cluster) if reader in known or any(map(writes.__contains__, reader.holders))]


def subject_of(authority: Authority) -> str:
    return next(iter(authority.held)).subject


def _for_pods(
    cluster: Cluster, renewals: Mapping[Authority, Renewal], writes: Mapping[Holder, Step]
) -> Certificate | None:
    """The certificate that kube-root-ca.crt is to get, if it lacks it or cannot be read yet."""
    if "via" not in cluster.snapshot.api:
        identities = {ca.identity for ca in cluster.authority}
        return next((new.certificate for authority, new in renewals.items() if authority.identity in identities), None)
    if not (found := pods_authority(cluster)):
        return None
    authority, given = found
    if authority in renewals:
        # A controller manager that has the old one may yet take the lead, and publish that again.
        may_go_back = any(reader.holders[0] in writes for reader in managers(cluster) if not reader.holders[0].embedded)
        return renewals[authority].certificate if may_go_back or given.not_after < renewals[authority].ends else None
    # The controller managers can publish it only once all their files have it.
    on_disk = {authority.held.get(reader.holders[0]) for reader in managers(cluster)}
    return on_disk.pop() if authority in behind(cluster) and len(on_disk) == 1 else None


def _pod_steps(cluster: Cluster, for_pods: Certificate | None) -> Iterator[Step]:
    found = pods_authority(cluster)
    if not found or why_no_new_pod(cluster) or awaits_leaves(cluster) or (behind(cluster) and not for_pods):
        return
    hosts = proxy_pods(cluster) if for_pods else stale_proxies(cluster)
    hosts = [host for host in hosts if not pki.is_ignored(cluster, NOT_LOADED, PROXY_SUBJECT, host)]
    yield from replace_proxies(cluster, hosts, for_pods or found[1])
    # Until then a pod fails even if it reads the file for each connection.
    if min(found[1].not_after, former_end(cluster) or found[1].not_after) < pki.clock(cluster):
        yield from await_running_pods(cluster, for_pods or found[1])


def is_examined(cluster: Cluster) -> bool:
    """Whether every holder is known."""
    return all(reading(cluster, host) for host in (*cluster.nodes, *server_hosts(cluster)))


@derived
def _expired_on_servers(cluster: Cluster) -> list[Certificate]:
    held = (entry for authority in authorities(cluster).values() for entry in authority.held.items())
    return [ca for holder, ca in held if holder.place in server_hosts(cluster) and ca.not_after < pki.clock(cluster)]


def _expired_on_their_own(cluster: Cluster) -> Iterator[pki.Leaf]:
    """The control plane's expired certificates that need not wait for their CA."""
    for leaf in pki.control_plane_leaves(cluster):
        stops_a_process = pki.has_expired(cluster, leaf) and leaf.client_name in (None, *CLIENTS)
        if stops_a_process and not any(issued_by(leaf.certificate, ca) for ca in _expired_on_servers(cluster)):
            yield leaf


@derived
def _obstacle(cluster: Cluster) -> str | None:
    if not cluster.control_plane:
        return "the run must include the control-plane nodes"
    if not is_examined(cluster):
        return "the CA's files could not be listed on every node"
    if not cut_off(cluster) and (leaf := next(_expired_on_their_own(cluster), None)):
        return f"{leaf.path} on {leaf.host} has expired, and must be renewed before anything there is restarted"
    if "via" in cluster.snapshot.api:
        return unchecked_nodes(cluster)
    if absent := [node.name for node in absent_nodes(cluster) if node.control_plane and not node.accepted]:
        return f"{some(absent)} could not be checked. Add every control-plane node to the play"
    return None if _expired_on_servers(cluster) else "the API does not answer, and no CA's expiry explains that"


@derived
def _renews_a_ca(cluster: Cluster) -> bool:
    """Whether this pass writes one. What it has signed is renewed in the next, and so gets its full time."""
    is_chosen = bool(_signers(cluster) or _answered(cluster) or to_spread(cluster))
    return is_chosen and not _obstacle(cluster) and not cluster.installed_by.rebuild


@dataclass(frozen=True)
class RenewAuthorities(Remedy):
    """Every CA that is due, in one remedy, so that a process that reads two of them is restarted once."""

    def obstacle(self, cluster: Cluster) -> str | None:
        return _obstacle(cluster)

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        existing = {**{authority: newest(cluster)[authority] for authority in to_spread(cluster)}, **_answered(cluster)}
        renewals = {authority: Renewal(ca, ca.not_after) for authority, ca in existing.items()}
        renewals.update((yield from _sign(cluster, _signers(cluster))))
        writes = _writes(cluster, renewals)
        stale, for_pods = _to_restart(cluster, writes), _for_pods(cluster, renewals, writes)
        exchanges = (external_cas(cluster)[authority].exchange for authority in _answered(cluster))
        return [
            *_with_unloads(cluster, writes, stale),
            *restart_readers(cluster, stale, for_pods),
            *_pod_steps(cluster, for_pods),
            *(step for exchange in exchanges for step in exchange.remove_files(Phase.NARROW)),
        ]


@dataclass(frozen=True)
class Condition(Remedy):
    """Holds a finding's other remedies back, and has no steps of its own."""

    def steps(self, cluster: Cluster) -> list[Step]:
        return []


@dataclass(frozen=True)
class NeedsNewPods(Condition):
    def obstacle(self, cluster: Cluster) -> str | None:
        return why_no_new_pod(cluster)


@dataclass(frozen=True)
class AfterItsCa(Condition):
    def obstacle(self, cluster: Cluster) -> str | None:
        return "a CA is renewed first" if _renews_a_ca(cluster) else None
