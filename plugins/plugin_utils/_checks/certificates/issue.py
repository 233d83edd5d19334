"""Have nodes sign certificates, and the step that installs one."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from ....module_utils._errors import StepError
from ..._base.rounds import Conversation, read
from ..._base.tbs_certificate import Revision, TbsCertificate, finish_certificate, prepare_certificate
from ..._base.x509 import show_time
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import Rewrite, editing
from ..._formats.kubeconfig import set_client_certificate
from ..._repair.model import Phase, Reload, Step
from . import pki
from .pki import Leaf, Signer


@dataclass(frozen=True)
class Order:
    leaf: Leaf
    by: Signer
    revision: Revision
    # A public key to certify in place of the old one.
    key: CertificatePublicKeyTypes | None = None


class Signing(NamedTuple):
    """What to sign, and the host and file that have the key."""

    host: str
    key_path: str
    tbs: TbsCertificate

    @property
    def reading(self) -> str:
        return f"sign {hashlib.sha256(self.tbs.data).hexdigest()}"


def signatures(signings: Sequence[Signing]) -> Conversation[list[bytes]]:
    requests: dict[str, dict[str, dict[str, str]]] = {}
    for signing in signings:
        data = base64.b64encode(signing.tbs.data).decode()
        spec = {"op": "sign", "key_path": signing.key_path, "hash": signing.tbs.hash, "data": data}
        requests.setdefault(signing.host, {})[signing.reading] = spec
    replies = yield from read("Sign", requests)
    signed = []
    for signing in signings:
        reply = replies[signing.host][signing.reading]
        if "error" in reply:
            raise StepError(f"Signing failed on {signing.host}, so no certificate was changed: {reply['error']}")
        signed.append(base64.b64decode(reply["signature"]))
    return signed


def with_lifetime(cluster: Cluster, order: Order) -> Revision:
    return replace(order.revision, lifetime=pki.lifetime(cluster, order.leaf))


def issue(cluster: Cluster, orders: Sequence[Order]) -> Conversation[list[str | None]]:
    """The new certificates, checked, as PEM. Check mode signs nothing, and gives None for each."""
    if cluster.context.check_mode:
        return [None] * len(orders)
    now = pki.clock(cluster)
    signings = []
    for order in orders:
        revision = with_lifetime(cluster, order)
        tbs = prepare_certificate(order.leaf.certificate, order.by.certificate, revision, now, order.key)
        signings.append(Signing(order.by.host, order.by.key_path, tbs))
    signed = yield from signatures(signings)
    return [
        finish_certificate(signing.tbs, signature, order.by.certificate, now).pem
        for order, signing, signature in zip(orders, signings, signed, strict=True)
    ]


def is_served(cluster: Cluster, leaf: Leaf) -> Reload:
    """The API server loads its certificate by itself, so there is only a proof, and none while it is down."""
    node = cluster.nodes[leaf.host]
    if leaf.purpose is not pki.Purpose.SERVING or not node.own_server or not cluster.served(node):
        return Reload()
    return Reload(proofs=[{"op": "serves", "server": node.own_server.url, "path": leaf.path}])


def _rewrite(leaf: Leaf, pem: str) -> Rewrite:
    if leaf.embedded:
        return editing(lambda text: set_client_certificate(text, leaf.path, pem))
    return lambda _: [{"certificate": pem}]


def install(cluster: Cluster, leaf: Leaf, pem: str | None, phase: Phase, title: str, before: str, after: str) -> Step:
    proof, rewrite = is_served(cluster, leaf), _rewrite(leaf, pem) if pem else None
    target = pki.edit_target(cluster, leaf)
    step = Step(phase, leaf.host, title, leaf.path, before, after, target, rewrite, proof, proof)
    if pki.has_expired(cluster, leaf):
        why = f"the old certificate in {leaf.path} expired on {show_time(leaf.certificate.not_after)}"
        return replace(step, restore=False, remember={"refuse": why})
    return replace(step, remember={"expires": leaf.certificate.not_after})
