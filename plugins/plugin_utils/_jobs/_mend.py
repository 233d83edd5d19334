"""Verify, mend, and verify again: the loop that `repair` and `migrate` share."""

from __future__ import annotations

from collections.abc import Callable

from ...module_utils._errors import ApiwireError
from .._cluster.cluster import Cluster
from .._context import Context
from .._observers._collect import collect
from .._report.outcome import Outcome
from .._rounds import Conversation, together
from .._rules._judge import Judgement, judge
from .._rules._model import Finding
from .._rules.strangers import SEVERAL_CLUSTERS
from .._steps.gates import second_gate
from .._steps.record import Record, begin_or_resume, with_waves
from .._steps.restore import proxy_back
from .._steps.schedule import Wave, schedule
from .._steps.session import Session

# Mending one layer can bring the next into view, as when the API answers again.
_PASSES = 3


def to_mend(cluster: Cluster, judgement: Judgement) -> list[Finding]:
    asked = cluster.settings.also_repair
    wanted = (finding for finding in judgement.findings if not finding.opt_in or finding.rule in asked)
    return [finding for finding in wanted if finding.remedies and not finding.accepted and not finding.blocked]


def _plan(cluster: Cluster, findings: list[Finding], last_sequence: int) -> Conversation[list[Wave]]:
    remedies = list(dict.fromkeys(remedy for finding in findings for remedy in finding.remedies))
    prepared = yield from together([remedy.prepare(cluster) for remedy in remedies])
    steps = [step for listed in prepared for step in listed]
    gates = second_gate(cluster, (gate for remedy in remedies for gate in remedy.gates(cluster)))
    return schedule(cluster, [*steps, *gates], last_sequence) if steps else []


def _identity(finding: Finding) -> set[tuple[str, str, str | None]]:
    return {(finding.rule, finding.subject, host) for host in finding.hosts or [None]}  # type: ignore[list-item]


def _restore(cluster: Cluster, session: Session, record: Record) -> Conversation[str]:
    """What to add to the account of a failure."""
    if not (steps := proxy_back(cluster, session.attempted)):
        return ""
    try:
        yield from session.perform(cluster, schedule(cluster, steps, session.last_sequence), record)
    except ApiwireError as failure:
        return f" Going back to the old value did not help. {failure}"
    return " kube-proxy is back on its old value."


def mend(context: Context, refusal: Callable[[Cluster, Judgement], str | None]) -> Conversation[Outcome]:
    """`refusal` may stop the run before any change."""
    cluster = yield from collect(context)
    judgement = judge(cluster)
    mixed = any(finding.rule == SEVERAL_CLUSTERS for finding in judgement.findings)
    if why := "the hosts belong to more than one cluster." if mixed else refusal(cluster, judgement):
        return Outcome(cluster, judgement, error=f"Nothing was changed: {why}")
    session, record = begin_or_resume(cluster)
    tried: set[tuple[str, str, str | None]] = set()
    error = None
    for _ in range(_PASSES):
        # What one pass did not mend, another would only restart again.
        findings = [finding for finding in to_mend(cluster, judgement) if not _identity(finding) <= tried]
        tried.update(*map(_identity, findings))
        done = len(session.attempted)
        try:
            waves = yield from _plan(cluster, findings, session.last_sequence)
            if not waves:
                break
            record = with_waves(record, waves)
            yield from session.perform(cluster, waves, record)
        except ApiwireError as failure:
            error = str(failure) + (yield from _restore(cluster, session, record))
        if context.check_mode:
            break
        if len(session.attempted) > done:
            cluster = yield from collect(context, "Examine the nodes again")
            judgement = judge(cluster)
        if error:
            break
    if session.run_id != context.run_id and not error:
        yield from session.adopt(cluster)
    yield from session.close({} if error else {"state": "finished"})
    planned = to_mend(cluster, judgement) if context.check_mode and not error else []
    run_id = session.run_id if session.attempted and not context.check_mode else None
    return Outcome(cluster, judgement, session.changes, session.changed, error, run_id, planned)
