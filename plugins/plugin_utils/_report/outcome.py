"""How a job ended, and the report that says so."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from .._base.text import counted
from .._checks.finding import ERROR, UNKNOWN, WARNING, Finding
from .._checks.judge import Judgement
from .._cluster.cluster import Cluster
from .._cluster.context import Context, bears_on
from .._cluster.intent import intent

FORMAT = 1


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
    # In check mode, the findings that the listed steps would mend.
    planned: list[Finding] = field(default_factory=list)
    # The findings only describe the cluster, and do not decide whether the job did its work.
    informative: bool = False
    # Lines for the operator, and the keys that this job adds to its report.
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


def _finding(finding: Finding) -> dict[str, Any]:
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
    if accepted := sum(finding.accepted for finding in findings):
        parts.append(f"{accepted} accepted")
    if outcome.changes:
        parts.append(f"{counted(len(outcome.changes), 'step')} {'planned' if context.check_mode else 'done'}")
    return ", ".join(parts) + "."


def _next(context: Context, outcome: Outcome) -> str | None:
    """The command that the operator most likely wants now."""
    if context.settings.snapshots and outcome.cluster:
        context = replace(outcome.cluster.context, job=context.job)  # It has the inventory and the endpoint.
    mendable = [finding for finding in outcome.judgement.failing if finding.remedies and not finding.blocked]
    if context.job == "rollback":
        return None
    if not mendable and not (outcome.error and outcome.changes):
        return None
    opted = ",".join(dict.fromkeys([*context.settings.also_repair, *(one.rule for one in mendable if one.opt_in)]))
    job = "repair" if context.job == "verify" else context.job
    settings = context.settings
    given = {"endpoint": settings.endpoint, "kubeconfig": settings.kubeconfig, "context": settings.context}
    return context.command(job, **given, also_repair=opted) + (" --check --diff" if context.job == "verify" else "")


def _withheld(context: Context, report: dict[str, Any]) -> list[str]:
    """What the suggested commands lack."""
    texts = [report["next"], report["rollback"], *(finding["fix"] for finding in report["findings"])]
    names = [name for name in context.withheld if bears_on(context.job, name)]
    if not names or not any("ansible-playbook " in text for text in filter(None, texts)):
        return []
    return [f"The commands here leave out what may be secret. Give them {', '.join(names)} again.", ""]


def as_report(context: Context, outcome: Outcome) -> dict[str, Any]:
    cluster, judgement = outcome.cluster, outcome.judgement
    meant = intent(cluster) if cluster else None
    api = cluster.snapshot.api if cluster else {}
    planned = set(map(id, outcome.planned))
    rollback = outcome.run_id and context.job != "rollback"
    report = {
        "format": FORMAT,
        "job": context.job,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(cluster.now if cluster else context.started)),
        "check_mode": context.check_mode,
        "passed": not outcome.error and (outcome.informative or planned.issuperset(map(id, judgement.failing))),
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
        "paths": [{**vars(path), "backends": list(path.backends)} for path in judgement.paths],
        "out_of_scope": [asdict(entry) for entry in judgement.out_of_scope],
        "changes": outcome.changes,
        "run_id": outcome.run_id,
        "notes": outcome.notes,
        "next": _next(context, outcome),
        "rollback": context.command("rollback", run_id=outcome.run_id or "")
        if rollback or (outcome.planned and outcome.changes)
        else None,
        **outcome.details,
    }
    return {**report, "notes": [*outcome.notes, *_withheld(context, report)]}
