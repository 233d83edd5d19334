"""The public modules that write: a copy of the address, or an API server's certificate."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from ...module_utils._errors import ApiwireError, InputError, StepError
from .._base.address import LOCALHOST, Address, canonical_host, parse_server
from .._base.rounds import CONTROLLER, Conversation
from .._base.tbs_certificate import Revision
from .._base.x509 import Certificate, read_certificates
from .._checks.certificates import pki
from .._checks.certificates.repair_expiry import why_not_renew
from .._checks.certificates.repair_sans import Exchange, record, reissue, unsound
from .._checks.endpoint.collect import shared_objects
from .._checks.endpoint.repair import Move, MoveClusterInfo, MoveControlPlaneEndpoint
from .._checks.registry import HOOKS, read_cluster
from .._cluster.cluster import CONFIGMAPS, Cluster
from .._cluster.context import Context
from .._cluster.copies import copies, unreadable_copies
from .._cluster.edit_target import EditTarget, editing
from .._cluster.requests import Request
from .._cluster.snapshot import Snapshot
from .._formats.kubeconfig import Kubeconfig, read_kubeconfig, set_server
from .._repair.model import Phase, Step
from .._repair.schedule import schedule
from .._repair.session import Session, new_record
from .._report.terminal import diffs
from .info_modules import absolute, authority_at, look, place_of, show_api, show_certificate, take, try_address

# Ansible runs the task on every control-plane node at once, and each finds the same SANs missing from one ConfigMap.
_TRIES = 3
# By ConfigMap. kube-proxy's is only written, since the restart of its pods is the caller's to order.
_MOVES = {"cluster-info": MoveClusterInfo, "kubeadm-config": MoveControlPlaneEndpoint, "kube-proxy": Move}


def _configmap_query(name: str) -> list[Request]:
    return [request for request in shared_objects() if request.name == name]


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
            cluster = yield from look(context, _configmap_query("kubeadm-config"))
        except InputError as error:
            raise InputError(f"kubeadm-config cannot be read: {error}. To go on without, set record: false") from None
    return cluster, pki.serving(cluster)[host]


def _revision(cluster: Cluster, leaf: pki.Leaf, names: list[str], renew: bool) -> Revision:
    ending = pki.leaf_expiry(cluster, leaf)
    revision = Revision(tuple(name for name in names if not leaf.certificate.covers(name)), (), bool(renew and ending))
    if ending == pki.EXPIRED and not renew:
        raise StepError(f"Nothing was changed: {leaf.path} has expired. To renew it, set renew: true")
    why = (revision != Revision() and unsound(cluster, leaf.host)) or (revision.renew and why_not_renew(cluster, leaf))
    if why:
        raise StepError(f"Nothing was changed, since {leaf.path} cannot be signed again: {why}")
    return revision


def _plan(cluster: Cluster, leaf: pki.Leaf, revision: Revision) -> Conversation[tuple[list[Step], str | None]]:
    """The steps for the certificate, and what the operator must do if an external CA has yet to answer."""
    if revision == Revision():
        return [], None
    if not pki.signer(cluster, leaf):
        external = Exchange(cluster, leaf, revision)
        for path in (external.request_path, external.answer_path):
            file = yield from take(cluster.context, op="pem", path=path)
            cluster.snapshot.readings[leaf.host][f"pem {path}"] = file
        if waiting := external.waiting():
            return ([] if external.is_requested else [(yield from external.write_request())]), waiting
    return (yield from reissue(cluster, leaf.host, revision, Phase.WIDEN)), None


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
    """`keep` says whether to record the SANs in kubeadm's configuration."""
    names = list(dict.fromkeys(map(canonical_host, sans)))
    cluster, leaf = yield from _look(context, with_api=keep and bool(names))
    revision, session = _revision(cluster, leaf, names, renew), Session(context, HOOKS, context.run_id)
    steps, waiting = yield from _plan(cluster, leaf, revision)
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
        "added": list(revision.add),
        "renewed": revision.renew,
        "certificate": show_certificate(leaf.certificate),
    }


def _refusal(why: str) -> StepError:
    return StepError(f"Nothing was changed. {why}. To write it all the same, set force: true.")


def _gate(context: Context, to: Address, authority: tuple[Certificate, ...], name: str | None) -> Conversation[None]:
    reach = yield from try_address(context, to, authority, name)
    if not reach.works:
        raise _refusal(f"{to} does not verify from {place_of(context)}. {reach.worst.why}")


def _write(cluster: Cluster, step: Step) -> Conversation[dict[str, Any]]:
    """One step, as a run of its own: under the lock, and in the journal that `rollback` reads."""
    context = cluster.context
    session = Session(context, HOOKS, context.run_id)
    record = new_record(context, place_of(context))
    try:
        yield from session.perform(cluster, schedule(cluster, [step]), record)
    except ApiwireError as error:
        yield from session.close({})
        return {"failed": True, "changed": session.changed, "msg": str(error)}
    yield from session.close({"state": "finished"})
    written = {} if context.check_mode else {"run_id": context.run_id}
    return {"changed": True, "diff": diffs({"changes": session.changes}), **written}


def _authority_of(context: Context, path: str, config: Kubeconfig) -> Conversation[tuple[Certificate, ...]]:
    if config.ca_path:
        return (yield from authority_at(context, os.path.join(os.path.dirname(path), config.ca_path)))
    return read_certificates(config.ca_pem, path) if config.ca_pem else ()


def _former_url(written: str) -> str | None:
    """What a rollback would return to. A server that is not an address can still be replaced."""
    try:
        return parse_server(written).url
    except InputError:
        return None


def kubeconfig_server(context: Context, path: str, server: str, name: str | None) -> Conversation[dict[str, Any]]:
    """`name` is that of the file's context."""
    to = parse_server(server)
    file = yield from take(context, op="file", path=absolute(path, "path"), kind="kubeconfig")
    config = read_kubeconfig(file["text"], path, name)
    if not set_server(file["text"], path, to.url, name):
        return {"previous": config.server}
    if not context.settings.force:
        if config.proxy_url:
            raise _refusal(f"{path} goes through a proxy, by which {to} cannot be checked")
        yield from _gate(context, to, (yield from _authority_of(context, path, config)), config.tls_server_name)
    step = Step(
        phase=Phase.NODES,
        place=place_of(context),
        title=f"Point {path} at {to}",
        subject=path,
        before=config.server,
        after=to.url,
        edit_target=EditTarget(place_of(context), path, {"file": path}, [file["text"]], [file["digest"]]),
        rewrite=editing(lambda text: set_server(text, path, to.url, name)),
        remember={"client": os.path.basename(path), "server": _former_url(config.server)},
    )
    return {**(yield from _write(read_cluster(context, Snapshot(context.started)), step)), "previous": config.server}


def _trusted_by_operator(cluster: Cluster) -> tuple[Certificate, ...]:
    pem = (cluster.reading(CONTROLLER, "operator") or {}).get("authority")
    return read_certificates(pem, "kubeconfig") if pem else ()


def configmap_server(context: Context, name: str, server: str) -> Conversation[dict[str, Any]]:
    to, subject = parse_server(server), f"ConfigMap/{CONFIGMAPS[name][0]}/{name}"
    cluster = yield from look(context, _configmap_query(name))
    copy = next((copy for copy in copies(cluster) if copy.subject == subject), None)
    if copy is None:
        reasons = (copy.why for copy in unreadable_copies(cluster) if copy.subject == subject)
        raise InputError(next(reasons, f"{subject} does not exist, or has no key {CONFIGMAPS[name][1]}"))
    result = {"previous": copy.written or None, "api": show_api(cluster)}
    if not copy.rewrite(to)(copy.edit_target.content)[0]["edits"]:
        return result
    if not context.settings.force:
        if to.host in LOCALHOST:
            raise _refusal(f"Every node uses {subject}, and {to} leads elsewhere on each, so one cannot vouch for it")
        yield from _gate(context, to, cluster.authority or _trusted_by_operator(cluster), copy.server_name)
    # The old value was not probed, so it is not restored.
    step = replace(_MOVES[name](copy, to).steps(cluster)[0], restore=False)
    return {**(yield from _write(cluster, step)), **result}
