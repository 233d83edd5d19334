"""What the terminal and the page show alike: findings under their cause, commands within a sentence, the verdict."""

from __future__ import annotations

import re
from typing import NamedTuple

from .outcome import Report, ReportedFinding

# In backticks, or a playbook's command, which runs to the end of the text.
_COMMAND = re.compile(r"`([^`]+)`|(ansible-playbook .*)")


class Group(NamedTuple):
    """One cause."""

    first: ReportedFinding
    # Its places, those with the same fix together.
    by_fix: list[list[ReportedFinding]]
    consequences: list[ReportedFinding]


class Part(NamedTuple):
    text: str
    is_command: bool


def groups(report: Report) -> list[Group]:
    findings, grouped = report["findings"], []
    for cause in report["causes"]:
        by_fix: dict[object, list[ReportedFinding]] = {}
        for finding in (findings[position] for position in cause["findings"]):
            procedure = tuple((step["text"], step["command"]) for step in finding["steps"])
            by_fix.setdefault((finding["fix"], procedure), []).append(finding)
        consequences = [findings[position] for position in cause["consequences"]]
        grouped.append(Group(findings[cause["findings"][0]], list(by_fix.values()), consequences))
    return grouped


def split_commands(text: str) -> list[Part]:
    # Split gives the words before each command, and then the pattern's two groups.
    return [Part(piece, position % 3 > 0) for position, piece in enumerate(_COMMAND.split(text)) if piece]


def verdict(report: Report) -> str:
    """A check-mode run that would repair all succeeds, but its cluster has not passed."""
    if not report["passed"]:
        return "Failed"
    return "Planned" if report["check_mode"] and report["changes"] else "Passed"
