"""The report as a tired operator reads it: what is wrong, where, why, and the next command."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.text import some
from .outcome import NotExamined, Report, ReportedFinding

_WIDTH = 110
_MOST_FINDINGS = 20
_MOST_STEPS = 60


def _row(label: str, text: str) -> str:
    indent = f"  {label:<7}"
    wrapper = textwrap.TextWrapper(_WIDTH, indent, " " * len(indent), break_long_words=False, break_on_hyphens=False)
    # A command must stay on one line, so that it can be pasted.
    words, marker, command = text.partition("ansible-playbook ")
    return wrapper.fill(words) + (f"\n{' ' * len(indent)}{marker}{command}" if marker else "")


def _finding(finding: ReportedFinding) -> Iterator[str]:
    severity = "accepted" if finding["accepted"] else finding["severity"].upper()
    yield f"{severity:<8} {finding['rule']}  {finding['subject']}"
    if finding["hosts"]:
        yield _row("where", some(finding["hosts"]))
    if finding["expected"] and finding["found"]:
        yield _row("found", f"{finding['found']}, expected {finding['expected']}")
    yield _row("why", finding["cause"])
    yield _row("fix", finding["fix"])
    for number, step in enumerate(finding["steps"], 1):
        yield _row(f"{number:>5}.", step["text"])
        if step["command"]:
            yield textwrap.indent(step["command"], " " * 11)
    yield ""


def _step(number: int, change: dict[str, Any]) -> str:
    restarts = f", restarts {change['restarts']}" if change["restarts"] and change["after"] else ""
    return f"{number:>3}. {change['status']:<8}{change['host']}: {change['title']} ({change['subject']}{restarts})"


def _lines(report: Report, directory: str) -> Iterator[str]:
    yield ""
    if report["endpoint"]:
        yield f"Endpoint: {report['endpoint']['address']}, from {report['endpoint']['source']}"
    if api := report["api"]:
        yield f"API:      {api['server']} from {api['via']}, as {api['identity']}"
    yield ""
    for finding in report["findings"][:_MOST_FINDINGS]:
        yield from _finding(finding)
    if len(report["findings"]) > _MOST_FINDINGS:
        yield f"{len(report['findings']) - _MOST_FINDINGS} more findings are in the report.\n"
    yield from (_step(number, change) for number, change in enumerate(report["changes"][:_MOST_STEPS], 1))
    if len(report["changes"]) > _MOST_STEPS:
        yield f"{len(report['changes']) - _MOST_STEPS} more steps are in the report."
    if report["changes"]:
        yield ""
    yield from report["notes"]
    if left_out := list(dict.fromkeys(_left_out(entry) for entry in report["out_of_scope"])):
        yield textwrap.fill(
            f"Not examined: {'; '.join(left_out[:12])}", _WIDTH, subsequent_indent="  ", break_on_hyphens=False
        )
    yield f"{'PASSED' if report['passed'] else 'FAILED'}: {report['summary']}"
    yield f"Reports:  {directory}"
    for label, command in (("Next:", report["next"]), ("To undo:", report["rollback"])):
        if command:
            yield f"{label:<10}{command}"


def _left_out(entry: NotExamined) -> str:
    return f"node {some(entry['hosts'])}" if entry["subject"] == "node" else entry["subject"]


def render(report: Report, directory: str) -> str:
    # Text from the cluster must not steer the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", "\n".join(_lines(report, directory)))


def diffs(report: Mapping[str, Any]) -> list[dict[str, str]]:
    """Each value that moves, in the form that Ansible prints for --diff."""
    return [
        {
            "before_header": f"{change['host']}: {change['subject']}",
            "after_header": f"{change['host']}: {change['subject']}",
            "before": f"{change['before'] or ''}\n",
            "after": f"{change['after']}\n",
        }
        for change in report["changes"]
        if change["after"] is not None
    ]
