"""Have nodes sign certificates, and the step that installs one."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....module_utils._errors import StepError
from ..._base.rounds import Conversation, read
from ..._base.tbs_certificate import Revision, TbsCertificate, draft_certificate, finish_certificate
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
    key: Any = None


def signatures(drafts: Sequence[tuple[str, str, TbsCertificate]]) -> Conversation[list[bytes]]:
    """Have each draft signed on a host, with the key in a file there."""
    asked: dict[str, dict[str, dict[str, Any]]] = {}
    names = [f"sign {hashlib.sha256(draft.data).hexdigest()}" for _, _, draft in drafts]
    for name, (host, key_path, draft) in zip(names, drafts, strict=True):
        data = base64.b64encode(draft.data).decode()
        asked.setdefault(host, {})[name] = {"op": "sign", "key_path": key_path, "hash": draft.hash, "data": data}
    answers = yield from read("Sign", asked)
    signed = []
    for name, (host, _, _) in zip(names, drafts, strict=True):
        if "error" in answers[host][name]:
            raise StepError(f"Signing failed on {host}, so no certificate was changed: {answers[host][name]['error']}")
        signed.append(base64.b64decode(answers[host][name]["signature"]))
    return signed


def with_lifetime(cluster: Cluster, order: Order) -> Revision:
    return replace(order.revision, lifetime=pki.lifetime(cluster, order.leaf))


def issue(cluster: Cluster, orders: Sequence[Order]) -> Conversation[list[str | None]]:
    """The new certificates, checked, as PEM. Check mode signs nothing, and gives None for each."""
    if cluster.context.check_mode:
        return [None] * len(orders)
    now = pki.clock(cluster)
    drafts = [
        draft_certificate(one.leaf.certificate, one.by.certificate, with_lifetime(cluster, one), now, one.key)
        for one in orders
    ]
    signed = yield from signatures([(one.by.host, one.by.key_path, d) for one, d in zip(orders, drafts, strict=True)])
    return [
        finish_certificate(draft, signature, order.by.certificate, now).pem
        for order, draft, signature in zip(orders, drafts, signed, strict=True)
    ]


def is_served(cluster: Cluster, leaf: Leaf) -> Reload:
    """The API server loads its certificate by itself, so there is only a proof, and none while it is down."""
    node = cluster.nodes[leaf.host]
    if leaf.owner != pki.SERVING or not node.own_server or not cluster.served(node):
        return Reload()
    return Reload(proofs=[{"op": "serves", "server": node.own_server.url, "path": leaf.path}])


def _rewrite(leaf: Leaf, pem: str) -> Rewrite:
    if leaf.embedded:
        return editing(lambda text: set_client_certificate(text, leaf.path, pem))
    return lambda _: [{"certificate": pem}]


def install(cluster: Cluster, leaf: Leaf, pem: str | None, phase: Phase, title: str, before: str, after: str) -> Step:
    proof, rewrite = is_served(cluster, leaf), _rewrite(leaf, pem) if pem else None
    step = Step(phase, leaf.host, title, leaf.path, before, after, pki.held(cluster, leaf), rewrite, proof, proof)
    if pki.leaf_expiry(cluster, leaf) == pki.EXPIRED:
        why = f"the old certificate in {leaf.path} expired on {show_time(leaf.certificate.not_after)}"
        return replace(step, restore=False, remember={"refuse": why})
    return replace(step, remember={"expires": leaf.certificate.not_after})
