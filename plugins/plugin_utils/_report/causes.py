"""Findings grouped under their cause, so that a reader meets each cause and its fix once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypedDict

from .._checks.finding import Finding


class Cause(TypedDict):
    rule: str
    severity: str
    cause: str
    # Positions in the report's findings: the places that have the fault, and what only follows from it.
    findings: list[int]
    consequences: list[int]


def _key(finding: Finding) -> Hashable:
    return finding.same_cause or (finding.rule, finding.cause), finding.severity, finding.accepted


def group_by_cause(findings: Sequence[Finding]) -> list[Cause]:
    """The first finding of each cause speaks for it. Each finding is in exactly one cause."""
    roots = {finding.rule: finding for finding in reversed(findings) if not (finding.accepted or finding.caused_by)}
    causes: dict[Hashable, Cause] = {}
    consequences: list[tuple[int, Finding]] = []
    for position, finding in enumerate(findings):
        if root := next((roots[rule] for rule in finding.caused_by if rule in roots), None):
            consequences.append((position, root))
            continue
        new = Cause(rule=finding.rule, severity=finding.severity, cause=finding.cause, findings=[], consequences=[])
        causes.setdefault(_key(finding), new)["findings"].append(position)
    for position, root in consequences:
        causes[_key(root)]["consequences"].append(position)
    return list(causes.values())
