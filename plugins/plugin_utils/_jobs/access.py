"""Check the operator's own kubeconfig, and repair or export it. No node is changed."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Mapping
from typing import Any, cast

from ...module_utils._errors import InputError
from .._base.address import parse_address
from .._base.rounds import CONTROLLER, Conversation, Round, read
from .._base.variables import VariableError
from .._checks.external import access_rules as rules
from .._checks.judge import judge
from .._checks.registry import read_cluster
from .._client.requests import Access, Change, chosen_proxy
from .._cluster.cluster import CONFIGMAPS
from .._cluster.context import Context
from .._cluster.edit_target import in_configmap
from .._cluster.snapshot import Snapshot
from .._formats.kubeconfig import read_kubeconfig
from .._installers.fields import blaming
from .._installers.model import DEFAULT_PORT
from .._report.outcome import Outcome

_RULES = (rules.operator_gets_in, rules.operator_is_safe, rules.operator_followed_the_cluster, rules.package_agrees)
_REPORTED = (
    *("files", "context", "server", "tls_server_name", "proxy", "proxy_source"),
    *("user_name", "user", "credential", "expires", "step"),
)


def prepare(context: Context, variables: Mapping[str, Any]) -> dict[str, Any]:
    settings = context.settings
    chosen_proxy(variables)
    if settings.access_mend and settings.access_export:
        raise VariableError("apiwire_access_mend", "cannot go with apiwire_access_export, which repairs what it writes")
    for name in ("from", "name"):
        if getattr(settings, f"access_{name}") and not settings.access_export:
            raise VariableError(f"apiwire_access_{name}", "needs apiwire_access_export, the file to write")
    if settings.access_from and settings.access_from not in context.hosts:
        raise VariableError("apiwire_access_from", f"names {settings.access_from!r}, which is no node of this play")
    with blaming("apiwire_access_address"):
        endpoint = context.declared.endpoint
        port = parse_address(endpoint, DEFAULT_PORT).port if endpoint else DEFAULT_PORT
        return {"chosen": [str(parse_address(settings.access_address, port))] if settings.access_address else []}


def run(context: Context) -> Conversation[Outcome]:
    settings, readings = context.settings, {}
    if not settings.access_export:
        readings = (yield from read("Check the kubeconfig", {CONTROLLER: {"access": {"op": "access"}}}))[CONTROLLER]
        if "error" in readings["access"]:
            return Outcome(error=f"The kubeconfig could not be checked: {readings['access']['error']}")
        if readings["access"]["route_works"]:
            return _outcome(context, readings)

    may_write = bool(settings.access_export or settings.access_mend)
    known = [] if context.prepared["chosen"] else (yield from _known_addresses(context))
    request = {"kubeconfig": {"chosen": context.prepared["chosen"], "known": known, "run_id": context.run_id}}
    title = "Export the kubeconfig" if settings.access_export else "Look for a route that works"
    (replies,) = yield [Round(title, {CONTROLLER: request}, writes=may_write and not context.check_mode)]
    change = cast(Change, replies[CONTROLLER])
    if not may_write or "error" in change:
        outcome = _outcome(context, {**readings, "mend": change})
        outcome.error = f"Nothing was changed. {change['error']}" if may_write else None
        outcome.details["next"] = _repair_command(context) if change.get("fields") else None
        return outcome
    if context.check_mode and readings:
        outcome = _outcome(context, {**readings, "mend": change})
        outcome.planned = [] if change["seen"]["step"] else outcome.judgement.failing
    else:
        outcome = _outcome(context, {"access": change["seen"]})
    _add_change(context, outcome, change)
    return outcome


def _known_addresses(context: Context) -> Conversation[list[str]]:
    """Where the cluster may be found: external addresses first, then the declared endpoint, then what it publishes."""
    declared = context.declared
    known = [*declared.external_endpoints, *filter(None, [declared.endpoint])]
    namespace, key = CONFIGMAPS["cluster-info"]
    spec = {"path": f"/api/v1/namespaces/{namespace}/configmaps/cluster-info", "keep": [["data", key]], "digests": True}
    query = {"query": {"op": "query", "queries": {"cluster-info": spec}}}
    hosts = [host for host, role in context.hosts.items() if role != "worker"][:5]
    for reply in (yield from read("Read the cluster's endpoint", dict.fromkeys(hosts, query))).values():
        configmap = reply["query"].get("results", {}).get("cluster-info", {}).get("object")
        with contextlib.suppress(InputError):
            if kubeconfig := in_configmap(configmap, namespace, "cluster-info", key):
                known.append(str(parse_address(read_kubeconfig(kubeconfig.text, kubeconfig.subject).server, 443)))
    return [str(parse_address(text, DEFAULT_PORT)) for text in known]


def _outcome(context: Context, readings: dict[str, Any]) -> Outcome:
    judgement = judge(read_cluster(context, Snapshot(context.started, {CONTROLLER: readings})), _RULES)
    access: Access = readings.get("access", {})
    reported = {key: access.get(key) or None for key in _REPORTED} if access else None
    details = {"access": reported, "next": None, "rollback": None}
    notes = _in_effect(access) if "server" in access else []
    if notes and access["route_works"] and context.prepared["chosen"] not in ([], [access["address"]]):
        notes.append("This server works, so apiwire_access_address does not replace it. Export under another name.")
    return Outcome(None, judgement, notes=notes, details=details)


def _in_effect(access: Access) -> list[str]:
    name = f", verified as {access['tls_server_name']}" if access["tls_server_name"] else ""
    route = f"through {access['proxy']}, from {access['proxy_source']}" if access["proxy"] else "direct"
    identity = access["user"] or ("not confirmed" if access["step"] else "accepted")
    end = f", until {access['expires']}" if access.get("expires") else ""
    return [
        f"Context:  {access['context']}, in {os.pathsep.join(access['files']) or access['cluster_file']}",
        f"Server:   {access['server']}{name}",
        f"Route:    {route}",
        f"Identity: {identity} (user {access['user_name']}, credential: {access.get('credential', 'unusable')}{end})",
    ]


def _add_change(context: Context, outcome: Outcome, change: Change) -> None:
    outcome.changed = bool(change["fields"]) and not context.check_mode
    outcome.changes = [
        {
            "title": f"Set {field['name']}",
            "subject": change["path"],
            "host": CONTROLLER,
            "before": field["before"] or None,
            "after": field["after"],
            "restarts": None,
            "status": "planned" if context.check_mode else "done",
        }
        for field in change["fields"]
    ]
    if change["backup"]:
        outcome.details["rollback"] = shlex.join(["cp", change["backup"], change["path"]])


def _repair_command(context: Context) -> str:
    settings = context.settings
    given = {name: getattr(settings, name) for name in ("kubeconfig", "context", "endpoint", "access_address")}
    return context.command("access", **given, access_mend="true")
