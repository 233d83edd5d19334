"""Add SANs to the API server's certificate or drop them, with its CA's key or through a CSR, and record them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ....module_utils._errors import InputError
from ....module_utils._files import digest
from ..._base.address import Address
from ..._base.rounds import Conversation
from ..._base.tbs_certificate import Revision, draft_request, finish_request, is_request, unfit_to_serve
from ..._base.text import some
from ..._base.x509 import Certificate, read_certificates, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.edit_target import EditTarget, editing
from ..._cluster.intent import intent
from ..._cluster.servers import absent_nodes
from ..._formats.kubeadm import change_sans
from ..._repair.gates import first_gate
from ..._repair.model import Phase, Remedy, Step
from . import pki
from .collect import RETIRED, canonical_names, kubeadm_configs, lacking, leftovers, needs, still_used
from .issue import Order, install, issue, signatures
from .pki import Leaf


def _step(held: EditTarget, phase: Phase, add: list[str], remove: list[str]) -> Step:
    return Step(
        phase=phase,
        place=held.place,
        title=f"Add {some(add)} to certSANs" if add else f"Take {some(remove)} out of certSANs",
        subject=held.subject,
        before="\n".join(remove) or None,
        after="\n".join(add) or None,
        held=held,
        rewrite=editing(lambda text: change_sans(text, held.subject, add, remove)),
        remember={"added": add},
        # It goes before the certificates, so that a run that is cut short between the two leaves a finding.
        together=True,
    )


def record(cluster: Cluster, names: Sequence[str], phase: Phase) -> list[Step]:
    """Put names into certSANs when widening, and take them out when narrowing."""
    steps = []
    for held, config in kubeadm_configs(cluster):
        listed = canonical_names(config.cert_sans)
        add = [name for name in names if name not in listed and phase is Phase.WIDEN]
        remove = [name for name in names if name in listed and phase is Phase.NARROW]
        if add or remove:
            steps.append(_step(held, phase, add, remove))
    return steps


@dataclass(frozen=True)
class Exchange:
    """The two files beside one certificate. The request has the name that `kubeadm certs generate-csr` gives it."""

    cluster: Cluster
    leaf: Leaf
    revision: Revision

    @property
    def request_path(self) -> str:
        return pki.request_path(self.leaf)

    @property
    def answer_path(self) -> str:
        return pki.answer_path(self.leaf)

    def _file(self, path: str) -> dict[str, str]:
        return self.cluster.reading(self.leaf.host, f"pem {path}") or {"error": "it was not read"}

    def _held(self, path: str) -> EditTarget:
        found = self._file(path)
        return EditTarget(
            self.leaf.host, path, {"file": path}, [found.get("pem")], [found.get("digest") or digest(None)]
        )

    @property
    def is_requested(self) -> bool:
        draft = draft_request(self.leaf.certificate, self.revision)
        return is_request(self._file(self.request_path).get("pem", ""), draft)

    def _chain(self) -> tuple[Certificate, ...]:
        found = self._file(self.answer_path)
        if "error" in found:
            raise InputError(f"{self.answer_path} cannot be read: {found['error']}")
        return read_certificates(found["pem"], self.answer_path) if "pem" in found else ()

    def _present(self) -> tuple[Certificate, ...]:
        return self.cluster.nodes[self.leaf.host].certificates[self.leaf.path][1:]

    def waiting(self) -> str | None:
        """What the operator must do, unless a good answer is there."""
        cluster, fault = self.cluster, ""
        try:
            if chain := self._chain():
                old, now = self.leaf.certificate, min(cluster.now, cluster.nodes[self.leaf.host].survey["time"])
                why = unfit_to_serve([*chain, *self._present()], old, self.revision, cluster.authority, now)
                if not why:
                    return None
                fault = f"{self.answer_path} {why}; "
        except InputError as error:
            fault = f"{error}; "
        request = self.request_path + ("" if self.is_requested else ", which a real run writes,")
        return f"on {self.leaf.host}, {fault}have the CA sign {request} and save the result as {self.answer_path}"

    def answer(self) -> str:
        """What takes the old certificate's place. Any chain that follows it in its file stays."""
        leaf, *chain = self._chain()
        return "".join(one.pem for one in [leaf, *chain] if one not in self._present())

    def write_request(self) -> Conversation[Step]:
        pem, draft = None, draft_request(self.leaf.certificate, self.revision)
        if not self.cluster.context.check_mode:
            key_path = pki.about(self.cluster, self.leaf)["key_path"]
            (signature,) = yield from signatures([(self.leaf.host, key_path, draft)])
            pem = finish_request(draft, signature)
        return Step(
            Phase.WIDEN,
            self.leaf.host,
            "Write a certificate signing request",
            self.request_path,
            after="\n".join(self.revision.names(self.leaf.certificate)),
            held=self._held(self.request_path),
            rewrite=lambda _: [{"value": pem}],
            together=True,
        )

    def tidy(self, phase: Phase) -> list[Step]:
        """Left behind, the two files would be taken for part of the next exchange."""
        paths = [self.answer_path, *[self.request_path] * self.is_requested]
        title = "Remove a file that has served its purpose"
        return [
            Step(phase, self.leaf.host, title, path, held=self._held(path), rewrite=lambda _: [{"value": None}])
            for path in paths
        ]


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
