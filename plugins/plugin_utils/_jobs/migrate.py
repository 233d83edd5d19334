"""Move the cluster to the declared endpoint. Unlike a repair, it is refused unless all of it can be done."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._errors import InputError
from .._cluster.cluster import Cluster
from .._cluster.coverage import missing_word
from .._cluster.intent import intent
from .._context import Context
from .._report.outcome import Outcome
from .._rounds import Conversation
from .._rules._diagnosis import SLOW
from .._rules._judge import Judgement
from .._steps.gates import first_gate
from .._steps.move import Move
from .._steps.names import name_gate
from ._after_move import old_endpoints
from ._inventory_lines import with_inventory_lines
from ._mend import mend

# Behind each of these may be a client that would be left on the old endpoint.
_BLIND_SPOTS = ("node-unreachable", "unknown-layout", "file-unreadable", "object-unreadable", "api-unreachable", SLOW)


def _refusal(cluster: Cluster, judgement: Judgement) -> str | None:
    meant = intent(cluster)
    if not cluster.nodes or "via" not in cluster.snapshot.api:
        return "a move needs the nodes and a working API server. Run repair first."
    if gap := missing_word(cluster):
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


def run(context: Context) -> Conversation[Outcome]:
    if not (context.settings.endpoint or context.declared.endpoint):
        raise InputError("Nothing was changed: say where to move, with -e apiwire_endpoint=HOST:PORT")
    outcome = yield from mend(context, _refusal)
    if outcome.error or outcome.cluster is None:
        return outcome
    endpoint = intent(outcome.cluster).endpoint
    if endpoint and (waiting := name_gate(outcome.cluster, endpoint)):
        return replace(outcome, error=f"No client has moved: {waiting}.")
    old, notes = ([], []) if context.check_mode else (yield from old_endpoints(outcome.cluster, outcome.judgement))
    details = {**outcome.details, "old_endpoints": old}
    return with_inventory_lines(replace(outcome, notes=[*outcome.notes, *notes], details=details))
