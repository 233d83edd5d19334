"""The public modules that point one copy at another address."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from ...module_utils._errors import ApiwireError, InputError, StepError
from .._address import Address, parse_server
from .._certificates.x509 import Certificate, read_certificates
from .._cluster.cluster import CONFIGMAPS, Cluster
from .._cluster.copies import copies, unreadable_copies
from .._cluster.held import Held, editing
from .._cluster.intent import LOCALHOST
from .._context import Context
from .._formats.kubeconfig import Kubeconfig, read_kubeconfig, set_server
from .._observers.endpoints import shared_objects
from .._report.terminal import diffs
from .._rounds import CONTROLLER, Conversation
from .._snapshot import Snapshot
from .._steps.model import Phase, Step
from .._steps.move import Move
from .._steps.record import new_record
from .._steps.schedule import schedule
from .._steps.session import Session
from ._host import absolute, authority_at, dial, look, place_of, take
from ._shown import show_api


def _refusal(why: str) -> StepError:
    return StepError(f"Nothing was changed. {why}. To write it all the same, set force: true.")


def _gate(context: Context, to: Address, authority: tuple[Certificate, ...], name: str | None) -> Conversation[None]:
    reach = yield from dial(context, to, authority, name)
    if not reach.works:
        raise _refusal(f"{to} does not verify from {place_of(context)}. {reach.worst.why}")


def _write(cluster: Cluster, step: Step) -> Conversation[dict[str, Any]]:
    """One step, as a run of its own: under the lock, and in the journal that `rollback` reads."""
    context = cluster.context
    session = Session(context, context.run_id)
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
    found = yield from take(context, op="file", path=absolute(path, "path"), kind="kubeconfig")
    config = read_kubeconfig(found["text"], path, name)
    if not set_server(found["text"], path, to.url, name):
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
        held=Held(place_of(context), path, {"file": path}, [found["text"]], [found["digest"]]),
        rewrite=editing(lambda text: set_server(text, path, to.url, name)),
        remember={"client": os.path.basename(path), "server": _former_url(config.server)},
    )
    return {**(yield from _write(Cluster(context, Snapshot(context.started)), step)), "previous": config.server}


def _trusted_by_operator(cluster: Cluster) -> tuple[Certificate, ...]:
    pem = (cluster.reading(CONTROLLER, "operator") or {}).get("authority")
    return read_certificates(pem, "kubeconfig") if pem else ()


def configmap_server(context: Context, name: str, server: str) -> Conversation[dict[str, Any]]:
    to, subject = parse_server(server), f"ConfigMap/{CONFIGMAPS[name][0]}/{name}"
    cluster = yield from look(context, [want for want in shared_objects() if want.name == name])
    copy = next((one for one in copies(cluster) if one.subject == subject), None)
    if copy is None:
        reasons = (one.why for one in unreadable_copies(cluster) if one.subject == subject)
        raise InputError(next(reasons, f"{subject} does not exist, or has no key {CONFIGMAPS[name][1]}"))
    result = {"previous": copy.written or None, "api": show_api(cluster)}
    if not copy.rewrite(to)(copy.held.content)[0]["edits"]:
        return result
    if not context.settings.force:
        if to.host in LOCALHOST:
            raise _refusal(f"Every node uses {subject}, and {to} leads elsewhere on each, so one cannot vouch for it")
        yield from _gate(context, to, cluster.authority or _trusted_by_operator(cluster), copy.server_name)
    # The steps after the first restart kube-proxy, which is the caller's to order. The old value was not probed.
    step = replace(Move(copy, to).steps(cluster)[0], restore=False)
    return {**(yield from _write(cluster, step)), **result}
