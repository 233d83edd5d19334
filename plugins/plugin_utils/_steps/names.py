"""Add names to the API server's certificate or drop them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .._address import Address
from .._certificates.drafts import Revision
from .._certificates.x509 import trusted
from .._cluster import pki
from .._cluster.cluster import Cluster, derived
from .._cluster.coverage import absent_nodes
from .._cluster.intent import intent
from .._cluster.names import lacking, needs
from .._cluster.retired import RETIRED, leftovers, still_used
from .._rounds import Conversation
from .._topology.model import some
from .cert_sans import record
from .external import Exchange
from .gates import first_gate
from .issue import Order, install, issue
from .model import Phase, Remedy, Step


def unsound(cluster: Cluster, host: str) -> str | None:
    """Why this node's certificate is no base for a new one."""
    leaf = pki.serving(cluster)[host]
    if pki.key_fault(cluster, leaf):
        return f"on {host}, {leaf.path} does not match its key"
    if not trusted(leaf.certificate, cluster.authority, cluster.intermediates):
        return f"on {host}, {leaf.path} was not signed by this cluster's CA"
    by = pki.signer(cluster, leaf)
    return pki.cannot_sign(cluster, by) if by else None


def _gap(cluster: Cluster) -> str | None:
    if names := [one.name for one in absent_nodes(cluster) if one.control_plane and not one.accepted]:
        return (
            f"the certificate on {some(names)} could not be examined, and would be left as it is. "
            f"Include every control-plane node, or go on without: -e apiwire_accept_unchecked={','.join(names)}"
        )
    return None


def _why_not_add(cluster: Cluster, name: str) -> Iterator[str | None]:
    meant = intent(cluster)
    for address, hosts in needs(cluster)[name].dialled.items():
        if meant.candidates and address == meant.endpoint:
            yield "it is not clear which endpoint is meant"
        yield first_gate(cluster, [host for host in cluster.nodes if host in hosts], address)
    yield _gap(cluster)
    yield from (unsound(cluster, host) for host in lacking(cluster)[name])


def _why_not_drop(cluster: Cluster, name: str) -> Iterator[str | None]:
    yield still_used(cluster, name)
    yield from (unsound(cluster, host) for host in leftovers(cluster)[name])


@derived
def _obstacles(cluster: Cluster) -> dict[tuple[Phase, str], str | None]:
    adding = {(Phase.WIDEN, name): _why_not_add(cluster, name) for name in lacking(cluster)}
    dropping = {(Phase.NARROW, name): _why_not_drop(cluster, name) for name in leftovers(cluster)}
    return {key: next(filter(None, reasons), None) for key, reasons in {**adding, **dropping}.items()}


def _hosts(cluster: Cluster, phase: Phase) -> dict[str, list[str]]:
    return lacking(cluster) if phase is Phase.WIDEN else leftovers(cluster)


def _changing(cluster: Cluster, phase: Phase, host: str) -> tuple[str, ...]:
    def rule(name: str) -> str:
        return needs(cluster)[name].rule if phase is Phase.WIDEN else RETIRED

    return tuple(
        name
        for name, hosts in _hosts(cluster, phase).items()
        if host in hosts and not _obstacles(cluster)[phase, name]
        if not pki.is_ignored(cluster, rule(name), name, host)
    )


def revision(cluster: Cluster, host: str, phase: Phase) -> Revision:
    """Each phase's certificate is drafted from the one that was observed, so it repeats what the earlier ones do."""
    drop = _changing(cluster, Phase.NARROW, host) if phase is Phase.NARROW else ()
    return Revision(_changing(cluster, Phase.WIDEN, host), drop, pki.is_due(cluster, pki.serving(cluster)[host]))


def exchange(cluster: Cluster, host: str) -> Exchange | None:
    """The exchange with an external CA that this node needs. One request carries every change."""
    leaf, wanted = pki.serving(cluster)[host], revision(cluster, host, Phase.NARROW)
    return Exchange(cluster, leaf, wanted) if (wanted.add or wanted.drop) and not pki.signer(cluster, leaf) else None


def obstacle(cluster: Cluster, phase: Phase, name: str) -> str | None:
    if why := _obstacles(cluster)[phase, name]:
        return why
    exchanges = filter(None, (exchange(cluster, host) for host in _hosts(cluster, phase)[name]))
    if waiting := list(filter(None, (one.waiting() for one in exchanges))):
        return f"no node has the CA's key. Do this and run again: {'; '.join(waiting)}"
    return None


def name_gate(cluster: Cluster, address: Address, server_name: str | None = None) -> str | None:
    """Why no client may move to an address: a certificate lacks its name, and this run cannot add it."""
    name = (server_name or address.host).lower()
    if name in lacking(cluster) and (why := obstacle(cluster, Phase.WIDEN, name)):
        return f"the certificate on {some(lacking(cluster)[name])} lacks {name}, and {why}"
    return None


@dataclass(frozen=True)
class ChangeName(Remedy):
    """The part of adding or dropping a name that concerns the whole cluster: whether it is safe, and its record."""

    name: str
    phase: Phase

    def obstacle(self, cluster: Cluster) -> str | None:
        return obstacle(cluster, self.phase, self.name)

    def steps(self, cluster: Cluster) -> list[Step]:
        if self.phase is Phase.WIDEN:
            # kubeadm gives each node its own address by itself, and the endpoint that it already knows.
            known = intent(cluster).recorded
            if self.name in {address.host for address in [*cluster.api_servers, *filter(None, [known])]}:
                return []
        return record(cluster, [self.name], self.phase)


@dataclass(frozen=True)
class RecordName(Remedy):
    name: str

    def steps(self, cluster: Cluster) -> list[Step]:
        return record(cluster, [self.name], Phase.WIDEN)


def _title(add: Sequence[str], drop: Sequence[str]) -> str:
    changes = [f"add {some(add)}"] * bool(add) + [f"drop {some(drop)}"] * bool(drop)
    return f"Reissue the API server's certificate to {' and '.join(changes) or 'renew it'}"


def reissue(cluster: Cluster, host: str, wanted: Revision, phase: Phase) -> Conversation[list[Step]]:
    """Sign and install the certificate, or install the one that an external CA has signed."""
    leaf = pki.serving(cluster)[host]
    old, add, tidy = leaf.certificate.names, wanted.add, []
    if by := pki.signer(cluster, leaf):
        (pem,) = yield from issue(cluster, [Order(leaf, by, wanted)])
        if phase is Phase.NARROW:
            old, add = (*old, *add), ()
    else:
        external = Exchange(cluster, leaf, wanted)
        pem, tidy = external.answer(), external.tidy(phase)
    before, after = "\n".join(old), "\n".join(wanted.names(leaf.certificate))
    step = install(cluster, leaf, pem, phase, _title(add, wanted.drop), before, after)
    return [replace(step, remember={**(step.remember or {}), "added": list(add)}), *tidy]


@dataclass(frozen=True)
class Reissue(Remedy):
    """One node's certificate, with every name that this phase may change."""

    host: str
    phase: Phase

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        if external := exchange(cluster, self.host):
            # The answer holds both changes. A name that it drops is one that no client uses even now.
            phase = Phase.WIDEN if external.revision.add else Phase.NARROW
            return (yield from reissue(cluster, self.host, external.revision, phase))
        return (yield from reissue(cluster, self.host, revision(cluster, self.host, self.phase), self.phase))


@dataclass(frozen=True)
class WriteRequest(Remedy):
    host: str

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        external = exchange(cluster, self.host)
        return [(yield from external.write_request())] if external else []
