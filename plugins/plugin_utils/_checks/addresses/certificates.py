"""Add the new addresses to the certificates. The old ones stay, and etcd needs them until its member list changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..._base.rounds import Conversation
from ..._base.tbs_certificate import Revision, can_sign
from ..._base.text import some
from ..._base.x509 import issued_by
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import EditTarget
from ..._cluster.moves import NodeMove
from ..._cluster.servers import lost_addresses
from ..._repair.model import Phase, Reload, Step
from ..certificates import pki
from ..certificates.issue import Order, is_served, issue
from ..certificates.pki import Leaf, Purpose, Signer
from ..etcd.members import authority_keys
from ..etcd.steps import certificate_target
from .collect import etcd_on

_ETCD_FLAGS = {"cert-file": "etcd", "peer-cert-file": "etcd's peer", "peer-client-cert-file": "etcd's peer client"}


@dataclass(frozen=True)
class Addition:
    leaf: Leaf
    target: EditTarget
    sans: tuple[str, ...]


def _additions_on(cluster: Cluster, host: str, own: Sequence[str], moves: Mapping[str, str]) -> Iterator[Addition]:
    def lacking(leaf: Leaf) -> tuple[str, ...]:
        """An installer may give every certificate every node's address."""
        others = (moves[name] for name in leaf.certificate.names if name in moves)
        return tuple(san for san in dict.fromkeys([*own, *others]) if not leaf.certificate.covers(san))

    if leaf := pki.serving(cluster).get(host):
        yield Addition(leaf, pki.edit_target(cluster, leaf), lacking(leaf))
    for instance in etcd_on(cluster, host) if own else ():
        by_path = {instance.settings[flag]: flag for flag in reversed(_ETCD_FLAGS) if instance.bundle(flag)}
        for path, flag in by_path.items():
            leaf = Leaf(host, path, _ETCD_FLAGS[flag], Purpose.ETCD, instance.bundle(flag)[0])
            # etcd checks no address against a certificate that has no SAN at all.
            if leaf.certificate.names:
                yield Addition(leaf, certificate_target(instance, path), lacking(leaf))


def additions(cluster: Cluster, moves: Sequence[NodeMove]) -> list[Addition]:
    mapping = {move.old: move.new for move in moves}
    return [
        addition
        for node in cluster.control_plane
        for addition in _additions_on(
            cluster, node.name, [move.new for move in moves if move.host == node.name], mapping
        )
        if addition.sans
    ]


def _signer(cluster: Cluster, leaf: Leaf) -> Signer | None:
    of_etcd = (Signer(*key) for key in authority_keys(cluster) if issued_by(leaf.certificate, key[2]))
    return pki.signer(cluster, leaf) or next((by for by in of_etcd if can_sign(by.certificate)), None)


def why_not_add(cluster: Cluster, addition: Addition) -> str | None:
    leaf, by = addition.leaf, _signer(cluster, addition.leaf)
    if not by:
        return (
            f"no host of this run has the key of the CA that signed {leaf.path} on {leaf.host}. "
            f"Have it issued again with {some(addition.sans)} beside its present SANs, and run again"
        )
    return pki.cannot_sign(cluster, by)


def add_sans(cluster: Cluster, moves: Sequence[NodeMove]) -> Conversation[list[Step]]:
    """Both programs read a new certificate by themselves."""
    wanted = [(addition, by) for addition in additions(cluster, moves) if (by := _signer(cluster, addition.leaf))]
    pems = yield from issue(cluster, [Order(addition.leaf, by, Revision(addition.sans)) for addition, by in wanted])
    return [_install(cluster, addition, pem) for (addition, _), pem in zip(wanted, pems, strict=True)]


def _install(cluster: Cluster, addition: Addition, pem: str | None) -> Step:
    leaf, names = addition.leaf, addition.leaf.certificate.names
    # An API server whose node has lost its address may exit at any moment. It is proved once it has started again.
    is_steady = "via" in cluster.snapshot.api and leaf.host not in lost_addresses(cluster)
    proof = is_served(cluster, leaf) if is_steady else Reload()
    return Step(
        phase=Phase.PREPARE,
        place=leaf.host,
        title=f"Add the new address to the certificate of {leaf.owner}",
        subject=leaf.path,
        before="\n".join(names),
        after="\n".join([*names, *addition.sans]),
        edit_target=addition.target,
        rewrite=lambda _: [{"certificate": pem}],
        reload=proof,
        unload=proof,
        remember={"expires": leaf.certificate.not_after},
        together=True,
    )
