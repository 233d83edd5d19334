"""Verify, repair what is safe to repair, and verify again. `migrate` runs the same loop."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._errors import ApiwireError
from ...module_utils._journal import Record
from .._base.rounds import Conversation, together
from .._checks.addresses.advice import advice
from .._checks.certificates.rules import SEVERAL_CLUSTERS
from .._checks.collect import collect
from .._checks.finding import Finding
from .._checks.judge import Judgement, judge
from .._checks.registry import HOOKS
from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.requests import Request
from .._repair.gates import second_gate
from .._repair.model import SharedClient, Step
from .._repair.schedule import schedule
from .._repair.session import Session, begin_or_resume, unexpected, with_waves
from .._report.outcome import Outcome
from .inventory_lines import with_inventory_lines

# Repairing one layer can bring the next into view, as when the API answers again.
_PASSES = 4


def to_repair(cluster: Cluster, judgement: Judgement) -> list[Finding]:
    asked = cluster.settings.also_repair
    chosen = (finding for finding in judgement.findings if not finding.opt_in or finding.rule in asked)
    return [finding for finding in chosen if finding.remedies and not finding.accepted and not finding.blocked]


def _steps(cluster: Cluster, findings: list[Finding]) -> Conversation[list[Step]]:
    remedies = list(dict.fromkeys(remedy for finding in findings for remedy in finding.remedies))
    prepared = yield from together([remedy.prepare(cluster) for remedy in remedies])
    steps = [step for listed in prepared for step in listed]
    gates = second_gate(cluster, HOOKS, (gate for remedy in remedies for gate in remedy.gates(cluster)))
    return [*steps, *gates] if steps else []


def _identity(finding: Finding) -> set[tuple[str, str, str | None]]:
    return {(finding.rule, finding.subject, host) for host in finding.hosts or [None]}  # type: ignore[list-item]


class _Repair:
    """The state of one run, kept outside the conversation so that it can be reported however that ends."""

    def __init__(self, cluster: Cluster, judgement: Judgement) -> None:
        self.cluster, self.judgement, self.context = cluster, judgement, cluster.context
        self.session = Session(self.context, HOOKS, self.context.run_id)
        self.record: Record = {}
        self.errors: list[str] = []

    def passes(self, job: PlainRepair) -> Conversation[None]:
        tried: set[tuple[str, str, str | None]] = set()
        for number in range(_PASSES):
            repairable = to_repair(self.cluster, self.judgement)
            # What one pass did not repair, another would only restart again.
            findings = [finding for finding in repairable if not _identity(finding) <= tried]
            alone = [finding for finding in findings if any(remedy.goes_alone for remedy in finding.remedies)]
            findings = alone or findings
            tried.update(*map(_identity, findings))
            steps = yield from _steps(self.cluster, findings)
            if number == 0:
                self.session, self.record = begin_or_resume(self.cluster, HOOKS, steps)
            if not steps:
                break
            done = len(self.session.attempted)
            yield from self._perform(steps)
            if len(self.session.attempted) > done and not self.context.check_mode:
                also = job.afterwards(self.cluster, self.record)
                self.cluster = yield from collect(self.context, "Examine the nodes again", also)
                self.judgement = judge(self.cluster)
            if self.errors or self.context.check_mode:
                return
        if self.session.run_id != self.context.run_id:
            yield from self.session.adopt(self.cluster)

    def _perform(self, steps: list[Step]) -> Conversation[None]:
        waves = schedule(self.cluster, steps, self.session.last_sequence)
        self.record = with_waves(self.record, waves)
        try:
            yield from self.session.perform(self.cluster, waves, self.record)
        except ApiwireError as failure:
            self.errors.append(str(failure))
            for client in HOOKS.shared_clients:
                yield from self._restore(client)

    def _restore(self, client: SharedClient) -> Conversation[None]:
        if steps := client.restore(self.cluster, self.session.attempted):
            try:
                waves = schedule(self.cluster, steps, self.session.last_sequence)
                yield from self.session.perform(self.cluster, waves, self.record)
                self.errors.append(f"{client.name} is back on its old value.")
            except ApiwireError as failure:
                self.errors.append(f"Going back to the old value did not help. {failure}")

    def outcome(self) -> Outcome:
        session, check_mode, error = self.session, self.context.check_mode, " ".join(self.errors) or None
        planned = to_repair(self.cluster, self.judgement) if check_mode and not error else []
        run_id = session.run_id if session.attempted and not check_mode else None
        changes, changed = session.changes, session.changed
        notes = [*session.warnings, *(advice(self.cluster) if changes else [])]
        return Outcome(self.cluster, self.judgement, changes, changed, error, run_id, planned, notes=notes)


class PlainRepair:
    """The points at which a job that runs this loop has its say."""

    def refusal(self, cluster: Cluster, judgement: Judgement) -> str | None:
        """Why the run must stop before any change."""
        return None

    def afterwards(self, cluster: Cluster, record: Record) -> Iterable[Request]:
        """What else to read when the nodes are examined again."""
        return ()

    def conclude(self, outcome: Outcome) -> Conversation[Outcome]:
        """Last, before the lock is given back."""
        yield from ()
        return outcome


def repair(context: Context, job: PlainRepair) -> Conversation[Outcome]:
    cluster = yield from collect(context)
    judgement = judge(cluster)
    mixed = any(finding.rule == SEVERAL_CLUSTERS for finding in judgement.findings)
    if why := "the hosts belong to more than one cluster." if mixed else job.refusal(cluster, judgement):
        return Outcome(cluster, judgement, error=f"Nothing was changed: {why}")
    repair = _Repair(cluster, judgement)
    try:
        yield from repair.passes(job)
        outcome = yield from job.conclude(repair.outcome())
    except Exception as error:  # The lock must be given back, and the changes told.
        repair.errors.append(str(error) if isinstance(error, ApiwireError) else unexpected(error))
        outcome = repair.outcome()
    yield from repair.session.close({} if repair.errors else {"state": "finished"})
    return outcome


def run(context: Context) -> Conversation[Outcome]:
    outcome = yield from repair(context, PlainRepair())
    return with_inventory_lines(outcome)
