"""Add SANs to the API server's certificate or drop them, with its CA's key or through a CSR, and record them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ....module_utils._errors import InputError
from ....module_utils._files import digest
from ..._base.address import Address
from ..._base.rounds import Conversation
from ..._base.tbs_certificate import Revision, finish_csr, is_csr_of, prepare_csr, unfit_to_serve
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
from .collect import RETIRED, canonical_sans, comes_by_itself, kubeadm_configs, lacking, leftovers, needs, still_used
from .issue import Order, Signing, install, issue, signatures
from .pki import Leaf


def _record_step(target: EditTarget, phase: Phase, add: list[str], remove: list[str]) -> Step:
    return Step(
        phase=phase,
        place=target.place,
        title=f"Add {some(add)} to certSANs" if add else f"Take {some(remove)} out of certSANs",
        subject=target.subject,
        before="\n".join(remove) or None,
        after="\n".join(add) or None,
        edit_target=target,
        rewrite=editing(lambda text: change_sans(text, target.subject, add, remove)),
        remember={"added": add},
        # It goes before the certificates, so that a run that is cut short between the two leaves a finding.
        together=True,
    )


def record(cluster: Cluster, sans: Sequence[str], phase: Phase) -> list[Step]:
    """Put SANs into certSANs when widening, and take them out when narrowing."""
    steps = []
    for target, config in kubeadm_configs(cluster):
        listed = canonical_sans(config.cert_sans)
        add = [san for san in sans if san not in listed and phase is Phase.WIDEN]
        remove = [san for san in sans if san in listed and phase is Phase.NARROW]
        if add or remove:
            steps.append(_record_step(target, phase, add, remove))
    return steps


@dataclass(frozen=True)
class Exchange:
    """The CSR and the signed certificate beside one certificate. `kubeadm certs generate-csr` names the CSR alike."""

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

    def _target(self, path: str) -> EditTarget:
        file = self._file(path)
        return EditTarget(self.leaf.host, path, {"file": path}, [file.get("pem")], [file.get("digest") or digest(None)])

    @property
    def is_requested(self) -> bool:
        tbs = prepare_csr(self.leaf.certificate, self.revision)
        return is_csr_of(self._file(self.request_path).get("pem", ""), tbs)

    def signed_chain(self) -> tuple[Certificate, ...]:
        file = self._file(self.answer_path)
        if "error" in file:
            raise InputError(f"{self.answer_path} cannot be read: {file['error']}")
        return read_certificates(file["pem"], self.answer_path) if "pem" in file else ()

    def _old_chain(self) -> tuple[Certificate, ...]:
        return self.cluster.nodes[self.leaf.host].certificates[self.leaf.path][1:]

    def waiting(self) -> str | None:
        """What the operator must do, unless a fit certificate has been signed."""
        cluster, fault = self.cluster, ""
        try:
            if chain := self.signed_chain():
                old, now = self.leaf.certificate, min(cluster.now, cluster.nodes[self.leaf.host].survey["time"])
                why = unfit_to_serve([*chain, *self._old_chain()], old, self.revision, cluster.authority, now)
                if not why:
                    return None
                fault = f"{self.answer_path} {why}; "
        except InputError as error:
            fault = f"{error}; "
        request = self.request_path + ("" if self.is_requested else ", which a real run writes,")
        return f"on {self.leaf.host}, {fault}have the CA sign {request} and save the result as {self.answer_path}"

    def signed_pem(self) -> str:
        """What takes the old certificate's place. Any chain that follows it in its file stays."""
        leaf, *chain = self.signed_chain()
        return "".join(certificate.pem for certificate in [leaf, *chain] if certificate not in self._old_chain())

    def write_request(self, key_path: str | None = None) -> Conversation[Step]:
        pem, tbs = None, prepare_csr(self.leaf.certificate, self.revision)
        if not self.cluster.context.check_mode:
            key_path = key_path or pki.about(self.cluster, self.leaf)["key_path"]
            (signature,) = yield from signatures([Signing(self.leaf.host, key_path, tbs)])
            pem = finish_csr(tbs, signature)
        return Step(
            Phase.WIDEN,
            self.leaf.host,
            "Write a certificate signing request",
            self.request_path,
            after="\n".join(self.revision.sans(self.leaf.certificate)) or self.leaf.certificate.common_name,
            edit_target=self._target(self.request_path),
            rewrite=lambda _: [{"value": pem}],
            together=True,
        )

    def remove_files(self, phase: Phase) -> list[Step]:
        """Left behind, the two files would be taken for part of the next exchange."""
        paths = [self.answer_path, self.request_path] if self.is_requested else [self.answer_path]
        title = "Remove the CSR and the signed certificate"
        return [
            Step(
                phase, self.leaf.host, title, path, edit_target=self._target(path), rewrite=lambda _: [{"value": None}]
            )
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


def _why_not_add(cluster: Cluster, san: str) -> Iterator[str | None]:
    meant = intent(cluster)
    for address, hosts in needs(cluster)[san].clients.items():
        if meant.candidates and address == meant.endpoint:
            yield "it is not clear which endpoint is meant"
        yield first_gate(cluster, [host for host in cluster.nodes if host in hosts], address)
    if names := [node.name for node in absent_nodes(cluster) if node.control_plane and not node.accepted]:
        yield (
            f"the certificate on {some(names)} was not checked, and would be left as it is. "
            f"Add every control-plane node to the play, or set -e apiwire_accept_unchecked={','.join(names)}"
        )
    yield from (unsound(cluster, host) for host in lacking(cluster)[san])


def _why_not_drop(cluster: Cluster, san: str) -> Iterator[str | None]:
    yield still_used(cluster, san)
    yield from (unsound(cluster, host) for host in leftovers(cluster)[san])


@derived
def _obstacles(cluster: Cluster) -> dict[tuple[Phase, str], str | None]:
    adding = {(Phase.WIDEN, san): _why_not_add(cluster, san) for san in lacking(cluster)}
    dropping = {(Phase.NARROW, san): _why_not_drop(cluster, san) for san in leftovers(cluster)}
    return {key: next(filter(None, reasons), None) for key, reasons in {**adding, **dropping}.items()}


def _hosts(cluster: Cluster, phase: Phase) -> dict[str, list[str]]:
    return lacking(cluster) if phase is Phase.WIDEN else leftovers(cluster)


def _changing(cluster: Cluster, phase: Phase, host: str) -> tuple[str, ...]:
    def rule(san: str) -> str:
        return needs(cluster)[san].rule if phase is Phase.WIDEN else RETIRED

    return tuple(
        san
        for san, hosts in _hosts(cluster, phase).items()
        if host in hosts and not _obstacles(cluster)[phase, san]
        if not pki.is_ignored(cluster, rule(san), san, host)
    )


def _revision(cluster: Cluster, host: str, phase: Phase) -> Revision:
    """Each phase's certificate is made from the one that was observed, so it repeats what the earlier ones do."""
    drop = _changing(cluster, Phase.NARROW, host) if phase is Phase.NARROW else ()
    return Revision(_changing(cluster, Phase.WIDEN, host), drop, pki.is_due(cluster, pki.serving(cluster)[host]))


def exchange(cluster: Cluster, host: str) -> Exchange | None:
    """The exchange with an external CA that this node needs. One CSR carries every change."""
    leaf, revision = pki.serving(cluster)[host], _revision(cluster, host, Phase.NARROW)
    if pki.signer(cluster, leaf) or not (revision.add or revision.drop):
        return None
    return Exchange(cluster, leaf, revision)


def obstacle(cluster: Cluster, phase: Phase, san: str) -> str | None:
    if why := _obstacles(cluster)[phase, san]:
        return why
    exchanges = filter(None, (exchange(cluster, host) for host in _hosts(cluster, phase)[san]))
    if waiting := list(filter(None, (external.waiting() for external in exchanges))):
        return f"no node has the CA's key. Do this and run again: {'; '.join(waiting)}"
    return None


def san_gate(cluster: Cluster, address: Address, server_name: str | None = None) -> str | None:
    """Why no client may move to an address: a certificate lacks its SAN, and this run cannot add it."""
    san = (server_name or address.host).lower()
    if san in lacking(cluster) and (why := obstacle(cluster, Phase.WIDEN, san)):
        return f"the certificate on {some(lacking(cluster)[san])} lacks {san}, and {why}"
    return None


@dataclass(frozen=True)
class ChangeSan(Remedy):
    """The part of adding or dropping a SAN that concerns the whole cluster: whether it is safe, and its record."""

    san: str
    phase: Phase

    def obstacle(self, cluster: Cluster) -> str | None:
        return obstacle(cluster, self.phase, self.san)

    def steps(self, cluster: Cluster) -> list[Step]:
        if self.phase is Phase.WIDEN and comes_by_itself(cluster, self.san):
            return []
        return record(cluster, [self.san], self.phase)


@dataclass(frozen=True)
class RecordSan(Remedy):
    san: str

    def steps(self, cluster: Cluster) -> list[Step]:
        return record(cluster, [self.san], Phase.WIDEN)


def _title(add: Sequence[str], drop: Sequence[str]) -> str:
    changes = [f"{verb} {some(sans)}" for verb, sans in (("add", add), ("drop", drop)) if sans]
    return f"Reissue the API server's certificate to {' and '.join(changes) or 'renew it'}"


def reissue(cluster: Cluster, host: str, revision: Revision, phase: Phase) -> Conversation[list[Step]]:
    """Sign and install the certificate, or install the one that an external CA has signed."""
    leaf = pki.serving(cluster)[host]
    old, add, removals = leaf.certificate.names, revision.add, []
    if by := pki.signer(cluster, leaf):
        (pem,) = yield from issue(cluster, [Order(leaf, by, revision)])
        if phase is Phase.NARROW:
            old, add = (*old, *add), ()
    else:
        external = Exchange(cluster, leaf, revision)
        pem, removals = external.signed_pem(), external.remove_files(phase)
    before, after = "\n".join(old), "\n".join(revision.sans(leaf.certificate))
    step = install(cluster, leaf, pem, phase, _title(add, revision.drop), before, after)
    return [replace(step, remember={**(step.remember or {}), "added": list(add)}), *removals]


@dataclass(frozen=True)
class Reissue(Remedy):
    """One node's certificate, with every SAN that this phase may change."""

    host: str
    phase: Phase

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        if external := exchange(cluster, self.host):
            # The signed certificate has both changes. A SAN that it drops is one that no client uses even now.
            phase = Phase.WIDEN if external.revision.add else Phase.NARROW
            return (yield from reissue(cluster, self.host, external.revision, phase))
        return (yield from reissue(cluster, self.host, _revision(cluster, self.host, self.phase), self.phase))


@dataclass(frozen=True)
class WriteCsr(Remedy):
    host: str

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        external = exchange(cluster, self.host)
        return [(yield from external.write_request())] if external else []
