"""How a job ended, and the report that says so."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, cast

from .._base.text import counted
from .._checks.finding import ERROR, UNKNOWN, WARNING, Finding
from .._checks.judge import Judgement
from .._cluster.cluster import Cluster
from .._cluster.context import Context, Goal, bears_on
from .._cluster.intent import intent
from .causes import Cause, group_by_cause
from .coverage import Coverage, account_for_paths

FORMAT = 1


class ReportedStep(TypedDict):
    text: str
    command: str | None


class ReportedFinding(TypedDict):
    rule: str
    severity: str
    subject: str
    hosts: list[str]
    expected: str | None
    found: str | None
    cause: str
    fix: str
    steps: list[ReportedStep]
    repairable: bool
    opt_in: bool
    accepted: bool


class ReportedPath(TypedDict):
    kind: str
    client: str
    host: str | None
    server: str
    status: str
    backends: list[str]


class NotExamined(TypedDict):
    subject: str
    kind: str | None
    reason: str
    hosts: list[str]


class Report(TypedDict):
    """As schemas/report.schema.json describes it. A job may add keys of its own."""

    format: int
    job: str
    time: str
    check_mode: bool
    fail_on_warnings: bool
    passed: bool
    summary: str
    error: str | None
    endpoint: dict[str, str] | None
    installer: str | None
    api: dict[str, str] | None
    nodes: dict[str, str]
    api_servers: dict[str, str]
    findings: list[ReportedFinding]
    causes: list[Cause]
    coverage: list[Coverage]
    paths: list[ReportedPath]
    out_of_scope: list[NotExamined]
    changes: list[dict[str, Any]]
    run_id: str | None
    notes: list[str]
    next: str | None
    rollback: str | None


@dataclass
class Outcome:
    cluster: Cluster | None = None
    judgement: Judgement = field(default_factory=Judgement)
    changes: list[dict[str, Any]] = field(default_factory=list)
    changed: bool = False
    # Why the run was refused or stopped.
    error: str | None = None
    # The journal's id, if the run wrote one.
    run_id: str | None = None
    # In check mode, the findings that the listed steps would repair.
    planned: list[Finding] = field(default_factory=list)
    # The findings only describe the cluster, and do not decide whether the job did its work.
    informative: bool = False
    # Lines for the operator, and the keys that this job adds to its report.
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


def _finding(finding: Finding) -> ReportedFinding:
    blocked = f" This cannot be repaired yet: {finding.blocked}." if finding.blocked else ""
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "subject": finding.subject,
        "hosts": list(finding.hosts),
        "expected": finding.expected,
        "found": finding.found,
        "cause": finding.cause,
        "fix": finding.fix + blocked,
        "steps": [ReportedStep(text=step.text, command=step.command) for step in finding.steps],
        "repairable": bool(finding.remedies) and not finding.blocked,
        "opt_in": bool(finding.remedies) and finding.opt_in,
        "accepted": finding.accepted,
    }


def _summary(context: Context, outcome: Outcome) -> str:
    if outcome.error:
        return outcome.error
    findings = outcome.judgement.findings
    counts = Counter(finding.severity for finding in findings if not finding.accepted)
    parts = [counted(counts[ERROR], "error"), counted(counts[WARNING], "warning"), f"{counts[UNKNOWN]} unknown"]
    if counts[WARNING] and context.settings.fail_on_warnings and not outcome.informative:
        parts[1] += " (apiwire_fail_on_warnings is set)"
    if accepted := sum(finding.accepted for finding in findings):
        parts.append(f"{accepted} accepted")
    if outcome.changes:
        parts.append(f"{counted(len(outcome.changes), 'step')} {'planned' if context.check_mode else 'done'}")
    return ", ".join(parts) + (". Nothing was changed." if context.check_mode and outcome.changes else ".")


def _next(context: Context, outcome: Outcome) -> str | None:
    """The command that the operator most likely wants now."""
    if context.settings.snapshots and outcome.cluster:
        context = replace(outcome.cluster.context, job=context.job)  # It has the inventory and the endpoint.
    repairable = [finding for finding in outcome.judgement.failing if finding.remedies and not finding.blocked]
    if context.goal is Goal.UNDO:
        return None
    if not repairable and not (outcome.error and outcome.changes):
        return None
    on_request = [finding.rule for finding in repairable if finding.opt_in]
    opted = ",".join(dict.fromkeys([*context.settings.also_repair, *on_request]))
    job = "repair" if context.job == "verify" else context.job
    settings = context.settings
    given = {"endpoint": settings.endpoint, "kubeconfig": settings.kubeconfig, "context": settings.context}
    return context.command(job, **given, also_repair=opted) + (" --check --diff" if context.job == "verify" else "")


def _withheld(context: Context, report: Report) -> list[str]:
    """What the suggested commands lack."""
    texts = [report["next"], report["rollback"], *(finding["fix"] for finding in report["findings"])]
    names = [name for name in context.withheld if bears_on(context.job, name)]
    if not names or not any("ansible-playbook " in text for text in filter(None, texts)):
        return []
    return [f"The commands here leave out what may be secret. Give them {', '.join(names)} again.", ""]


def as_report(context: Context, outcome: Outcome) -> Report:
    cluster, judgement = outcome.cluster, outcome.judgement
    meant = intent(cluster) if cluster else None
    api = cluster.snapshot.api if cluster else {}
    planned = set(map(id, outcome.planned))
    unaccepted = [finding for finding in judgement.findings if not finding.accepted]
    failing = unaccepted if context.settings.fail_on_warnings else judgement.failing
    rollback = outcome.run_id and context.goal is not Goal.UNDO
    report: Report = {
        "format": FORMAT,
        "job": context.job,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(cluster.now if cluster else context.started)),
        "check_mode": context.check_mode,
        "fail_on_warnings": context.settings.fail_on_warnings,
        "passed": not outcome.error and (outcome.informative or planned.issuperset(map(id, failing))),
        "summary": _summary(context, outcome),
        "error": outcome.error,
        "endpoint": {"address": str(meant.endpoint), "source": meant.source} if meant and meant.endpoint else None,
        "installer": cluster.installer if cluster else None,
        "api": {key: api[key] for key in ("via", "server", "identity")} if "via" in api else None,
        "nodes": {
            name: "control_plane" if node.is_control_plane else "worker"
            for name, node in (cluster.nodes if cluster else {}).items()
        },
        "api_servers": {
            node.name: str(node.advertised) for node in (cluster.control_plane if cluster else []) if node.advertised
        },
        "findings": [_finding(finding) for finding in judgement.findings],
        "causes": group_by_cause(judgement.findings),
        "coverage": account_for_paths(judgement, context.job),
        "paths": [
            ReportedPath(
                kind=path.kind.key,
                client=path.client,
                host=path.host,
                server=path.server,
                status=path.status,
                backends=list(path.backends),
            )
            for path in judgement.paths
        ],
        "out_of_scope": [
            NotExamined(
                subject=gap.subject, kind=gap.kind.key if gap.kind else None, reason=gap.reason, hosts=list(gap.hosts)
            )
            for gap in judgement.out_of_scope
        ],
        "changes": outcome.changes,
        "run_id": outcome.run_id,
        "notes": outcome.notes,
        "next": _next(context, outcome),
        "rollback": context.command("rollback", run_id=outcome.run_id or "") if rollback else None,
    }
    return cast("Report", {**report, **outcome.details, "notes": [*outcome.notes, *_withheld(context, report)]})
