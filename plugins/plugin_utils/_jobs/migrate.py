"""Move the cluster to the declared endpoint. Unlike a repair, it is refused unless all of it can be done."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._journal import Record
from .._base.address import LOCALHOST, Address
from .._base.rounds import Conversation, Readings, Replies, read
from .._base.text import some
from .._checks.addons.unlisted import why_still_needed
from .._checks.certificates.repair_sans import san_gate
from .._checks.endpoint.diagnosis import SLOW
from .._checks.endpoint.repair import Move
from .._checks.judge import Judgement
from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.copies import copies
from .._cluster.intent import differs_by_node, intent
from .._cluster.requests import Request
from .._cluster.servers import absent_nodes, unchecked_nodes
from .._repair.gates import first_gate
from .._report.outcome import Outcome
from .inventory_lines import left_by, left_endpoints, with_inventory_lines
from .repair import PlainRepair, repair

# Behind each of these may be a client that would be left on the old endpoint.
_BLIND_SPOTS = ("node-unreachable", "unknown-layout", "file-unreadable", "object-unreadable", "api-unreachable", SLOW)


def _users(cluster: Cluster, address: Address) -> list[str]:
    """On a control-plane node, loopback is the API server itself, which stays."""
    local = differs_by_node(cluster, address) and address.port == cluster.bind_port
    return [name for name, node in cluster.nodes.items() if not (local and node.is_control_plane)]


def _listeners(left: list[Address]) -> list[list[Address]]:
    """The addresses that were left, with the names of one loopback port together. localhost covers the others."""
    names: dict[object, list[Address]] = {}
    for old in left:
        names.setdefault(old.port if old.host in LOCALHOST else old, []).append(old)
    return [sorted(alike, key=lambda old: old.host != "localhost") for alike in names.values()]


def _reading(old: Address) -> str:
    return f"connections to {old}"


def _connections(cluster: Cluster, left: list[Address]) -> Iterator[Request]:
    for old, *_ in _listeners(left):
        for host in _users(cluster, old):
            yield Request(host, _reading(old), {"op": "connections", "server": old.url})


def _assess(cluster: Cluster, judgement: Judgement, names: list[Address], replies: Replies) -> dict[str, Any]:
    old = names[0]
    new, hosts = intent(cluster).endpoint, _users(cluster, old)
    answers = {host: replies[host][_reading(old)] for host in hosts}
    connections = [{"host": host, **process} for host in hosts for process in answers[host].get("connections", [])]
    unchecked = [host for host in hosts if "error" in answers[host]] + [absent.name for absent in absent_nodes(cluster)]
    holding = [copy.subject for copy in copies(cluster) if copy.address in names and set(copy.hosts) & set(hosts)]
    reasons = []
    same_addresses = new and any(
        set(cluster.reach(host, new).addresses) & set(answer.get("addresses", [])) for host, answer in answers.items()
    )
    if new and new.port == old.port and same_addresses:
        connections, reasons = [], [f"it is the same listener as {new}, so only its name can go"]
    if connections:
        reasons.append(f"{sum(process['count'] for process in connections)} connections to it are still open")
    if holding:
        reasons.append(f"{some(list(dict.fromkeys(holding)))} still names it")
    reasons += dict.fromkeys(reason for name in names for reason in why_still_needed(cluster, name))
    if unchecked:
        reasons.append(f"{some(unchecked)} could not be checked")
    if judgement.failing:
        reasons.append("the findings above are not yet repaired")
    return {"address": str(old), "can_close": not reasons, "reasons": reasons, "connections": connections}


def old_endpoints(cluster: Cluster, judgement: Judgement) -> Conversation[tuple[list[dict[str, Any]], list[str]]]:
    """The report's entry for each address that was left, and the same as lines to read."""
    left, readings = left_endpoints(cluster), dict[str, Readings]()
    for request in _connections(cluster, left):
        # A node that had none when it was last examined is not visited again. Any other has had time to drop them.
        if (cluster.reading(request.place, request.name) or {}).get("connections") != []:
            readings.setdefault(request.place, {})[request.name] = request.spec
    latest = yield from read("Look for connections to the old endpoint", readings)
    replies = {host: {**cluster.snapshot.readings[host], **latest.get(host, {})} for host in cluster.nodes}
    entries, lines = [_assess(cluster, judgement, names, replies) for names in _listeners(left)], []
    for entry in entries:
        if entry["can_close"]:
            lines.append(f"{entry['address']} can be closed as far as the nodes can tell: none is connected to it.")
        else:
            lines.append(f"Do not close {entry['address']} yet: {'; '.join(entry['reasons'])}.")
        lines += [
            f"  {process['host']}: {process['process']} (pid {process['pid']}), {process['count']} open"
            for process in entry["connections"][:20]
        ]
    if entries:
        lines += ["Clients outside the cluster cannot be seen from here. Check the load balancer's own log first.", ""]
    return entries, lines


def _refusal(cluster: Cluster, judgement: Judgement) -> str | None:
    meant = intent(cluster)
    if not cluster.nodes or "via" not in cluster.snapshot.api:
        return "a move needs the nodes and a working API server. Run repair first."
    if gap := unchecked_nodes(cluster):
        return gap
    if meant.declared and (closed := first_gate(cluster, list(cluster.nodes), meant.declared)):
        return f"{closed}."
    # An external CA needs its requests written. Every move stays blocked until it has answered.
    asking = any(finding.rule == "certificate-request-missing" for finding in judgement.failing)
    for finding in judgement.failing:
        if finding.rule in _BLIND_SPOTS:
            return f"{finding.rule}: {finding.cause}"
        if finding.blocked and not asking and any(isinstance(remedy, Move) for remedy in finding.remedies):
            return f"{finding.subject} cannot move: {finding.blocked}."
    return None


class _Migration(PlainRepair):
    def refusal(self, cluster: Cluster, judgement: Judgement) -> str | None:
        return _refusal(cluster, judgement)

    def afterwards(self, cluster: Cluster, record: Record) -> Iterator[Request]:
        return _connections(cluster, left_by(cluster, record))

    def conclude(self, outcome: Outcome) -> Conversation[Outcome]:
        if outcome.error or not (cluster := outcome.cluster):
            return outcome
        endpoint = intent(cluster).endpoint
        if endpoint and (waiting := san_gate(cluster, endpoint)):
            return replace(outcome, error=f"No client has moved: {waiting}.")
        old, notes = ([], []) if cluster.context.check_mode else (yield from old_endpoints(cluster, outcome.judgement))
        return replace(outcome, notes=[*outcome.notes, *notes], details={**outcome.details, "old_endpoints": old})


def run(context: Context) -> Conversation[Outcome]:
    if not (context.settings.endpoint or context.declared.endpoint):
        raise InputError("Nothing was changed: say where to move, with -e apiwire_endpoint=HOST:PORT")
    outcome = yield from repair(context, _Migration())
    return outcome if outcome.error else with_inventory_lines(outcome)
