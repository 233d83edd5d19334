"""The public module that adds names to one API server's certificate, or renews it."""

from __future__ import annotations

from typing import Any

from ...module_utils._errors import ApiwireError, InputError, StepError
from .._address import canonical_host
from .._certificates.drafts import Revision
from .._cluster import pki
from .._cluster.cluster import Cluster
from .._context import Context
from .._observers.endpoints import shared_objects
from .._report.terminal import diffs
from .._rounds import Conversation
from .._steps.cert_sans import record
from .._steps.external import Exchange
from .._steps.model import Phase, Step
from .._steps.names import reissue, unsound
from .._steps.record import new_record
from .._steps.renew import why_not_renew
from .._steps.schedule import schedule
from .._steps.session import Session
from ._host import look, place_of, take
from ._shown import show_certificate

# Ansible runs the task on every control-plane node at once, and each finds the same names missing from one ConfigMap.
_TRIES = 3


def _look(context: Context, with_api: bool) -> Conversation[tuple[Cluster, pki.Leaf]]:
    host = place_of(context)
    cluster = yield from look(context)
    node = cluster.nodes.get(host)
    if not node or not node.serving_path:
        raise InputError(f"{host} has no API server: neither a process nor a manifest gives --tls-cert-file")
    if host not in pki.serving(cluster):
        raise InputError(node.unreadable.get(node.serving_path, f"{node.serving_path} cannot be read"))
    if with_api:
        try:
            cluster = yield from look(context, [want for want in shared_objects() if want.name == "kubeadm-config"])
        except InputError as error:
            raise InputError(f"kubeadm-config cannot be read: {error}. To go on without, set record: false") from None
    return cluster, pki.serving(cluster)[host]


def _revision(cluster: Cluster, leaf: pki.Leaf, names: list[str], renew: bool) -> Revision:
    ending = pki.leaf_expiry(cluster, leaf)
    wanted = Revision(tuple(name for name in names if not leaf.certificate.covers(name)), (), bool(renew and ending))
    if ending == pki.EXPIRED and not renew:
        raise StepError(f"Nothing was changed: {leaf.path} has expired. To renew it, set renew: true")
    why = (wanted != Revision() and unsound(cluster, leaf.host)) or (wanted.renew and why_not_renew(cluster, leaf))
    if why:
        raise StepError(f"Nothing was changed, since {leaf.path} cannot be signed again: {why}")
    return wanted


def _plan(cluster: Cluster, leaf: pki.Leaf, wanted: Revision) -> Conversation[tuple[list[Step], str | None]]:
    """The steps for the certificate, and what the operator must do if an external CA has yet to answer."""
    if wanted == Revision():
        return [], None
    if not pki.signer(cluster, leaf):
        external = Exchange(cluster, leaf, wanted)
        for path in (external.request_path, external.answer_path):
            found = yield from take(cluster.context, op="pem", path=path)
            cluster.snapshot.readings[leaf.host][f"pem {path}"] = found
        if waiting := external.waiting():
            return ([] if external.is_requested else [(yield from external.write_request())]), waiting
    return (yield from reissue(cluster, leaf.host, wanted, Phase.WIDEN)), None


def _perform(session: Session, cluster: Cluster, steps: list[Step]) -> Conversation[None]:
    context = cluster.context
    about = new_record(context, place_of(context))
    if steps:
        yield from session.perform(cluster, schedule(cluster, steps, session.last_sequence), about)


def _record(session: Session, cluster: Cluster, names: list[str]) -> Conversation[None]:
    for tries_left in reversed(range(_TRIES)):
        try:
            return (yield from _perform(session, cluster, record(cluster, names, Phase.WIDEN)))
        except StepError:
            seen = cluster.kubeadm
            cluster, _ = yield from _look(cluster.context, with_api=True)
            if not tries_left or cluster.kubeadm == seen:
                raise


def apiserver_certificate(context: Context, sans: list[str], renew: bool, keep: bool) -> Conversation[dict[str, Any]]:
    """`keep` says whether to record the names in kubeadm's configuration."""
    names = list(dict.fromkeys(map(canonical_host, sans)))
    cluster, leaf = yield from _look(context, with_api=keep and bool(names))
    wanted, session = _revision(cluster, leaf, names, renew), Session(context, context.run_id)
    steps, waiting = yield from _plan(cluster, leaf, wanted)
    error = waiting and f"This node does not have the CA's key. Do this and run again: {waiting}"
    try:
        if keep and not waiting:
            yield from _record(session, cluster, names)
        yield from _perform(session, cluster, steps)
    except ApiwireError as failure:
        yield from session.close({})
        error = str(failure)
    yield from session.close({"state": "finished"})
    made = [change for change in session.changes if change["status"] != "failed"]
    result = {"changed": bool(made) or session.changed, "diff": diffs({"changes": made}), "path": leaf.path}
    if session.changed:
        result["run_id"] = context.run_id
    if error:
        return {**result, "failed": True, "msg": error}
    if steps and not context.check_mode:
        _, leaf = yield from _look(context, with_api=False)
    return {
        **result,
        "added": list(wanted.add),
        "renewed": wanted.renew,
        "certificate": show_certificate(leaf.certificate),
    }
