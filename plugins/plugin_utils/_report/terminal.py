"""The report as a tired operator reads it: each cause once, its fix, the places that it affects, and what to run."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._base.text import counted, some
from .coverage import CHECKED, NOT_EXAMINED, PARTLY_CHECKED
from .outcome import NotExamined, Report, ReportedFinding
from .view import Group, groups, split_commands, verdict

_WIDTH = 110
# What one rule may fill, which leaves the rest of a 24-line screen to the verdict.
_RULE_LINES = 19
_MOST_PLACES, _MOST_RULES, _MOST_STEPS = 8, 20, 60
_NO_BREAK = "\N{NO-BREAK SPACE}"


def _wrap(head: str, text: str) -> list[str]:
    """No command is broken, so that each can be pasted. One that ends the text has a line of its own."""
    parts, indent = split_commands(text), " " * len(head)
    last = [indent + parts.pop().text] if parts and parts[-1].is_command and not text.endswith("`") else []
    words = "".join(f"`{part.text.replace(' ', _NO_BREAK)}`" if part.is_command else part.text for part in parts)
    lines = textwrap.wrap(
        words, _WIDTH, initial_indent=head, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace(_NO_BREAK, " ") for line in lines] + last


def _row(label: str, text: str) -> list[str]:
    return _wrap(f"  {label:<7}", text)


def _fix(finding: ReportedFinding) -> Iterator[str]:
    yield from _row("fix", finding["fix"])
    for number, step in enumerate(finding["steps"], 1):
        yield from _wrap(f"{number:>10}. ", step["text"])
        yield from (f"{'':<14}{line}" for line in (step["command"] or "").splitlines())


def _place(finding: ReportedFinding) -> str:
    return finding["subject"] + (f" on {some(finding['hosts'])}" if finding["hosts"] else "")


def _places(findings: Sequence[ReportedFinding]) -> Iterator[str]:
    shown = findings if len(findings) <= _MOST_PLACES else findings[: _MOST_PLACES - 1]
    for number, finding in enumerate(shown):
        yield from _row("" if number else "where", _place(finding))
    if rest := len(findings) - len(shown):
        yield from _row("", f"and {rest:,} more")


def _group(group: Group) -> list[str]:
    first, places = group.first, sum(map(len, group.by_fix))
    severity = "accepted" if first["accepted"] else first["severity"].upper()
    lines = [f"{severity:<8} {first['rule']}  {first['subject'] if places == 1 else counted(places, 'place')}"]
    if places == 1 and first["hosts"]:
        lines += _row("where", some(first["hosts"]))
    if first["expected"] and first["found"]:
        lines += _row("found", f"{first['found']}, expected {first['expected']}")
    lines += _row("why", first["cause"])
    if group.consequences:
        lines += _row("hence", some(list(dict.fromkeys(finding["rule"] for finding in group.consequences))))
    for number, alike in enumerate(group.by_fix):
        more = [*_fix(alike[0]), *(_places(alike) if places > 1 else ())]
        if number and len(lines) + len(more) >= _RULE_LINES:
            left = sum(map(len, group.by_fix[number:]))
            return [*lines, *_row("", f"The report has {counted(left, 'more place')}, each with its fix.")]
        lines += more
    return lines


def _rule(of_rule: Sequence[Group]) -> list[str]:
    """A fault that every node has in its own words must not fill the screen either."""
    lines: list[str] = []
    for number, group in enumerate(of_rule):
        more = _group(group)
        if number and len(lines) + len(more) >= _RULE_LINES:
            rest = [finding for left in of_rule[number:] for alike in left.by_fix for finding in alike]
            places = dict.fromkeys(place for finding in rest for place in finding["hosts"] or [finding["subject"]])
            also = f"{counted(len(rest), 'more finding')} of this rule, in the report: {some(list(places))}"
            return [*lines[:-1], *_row("also", also), ""]
        lines += [*more, ""]
    return lines


def _findings(report: Report) -> Iterator[str]:
    by_rule: dict[object, list[Group]] = {}
    for group in groups(report):
        by_rule.setdefault((group.first["rule"], group.first["severity"], group.first["accepted"]), []).append(group)
    for of_rule in list(by_rule.values())[:_MOST_RULES]:
        yield from _rule(of_rule)
    if len(by_rule) > _MOST_RULES:
        yield f"The findings of {counted(len(by_rule) - _MOST_RULES, 'more rule')} are in the report.\n"


def _step(number: int, change: dict[str, Any]) -> str:
    restarts = f", restarts {change['restarts']}" if change["restarts"] and change["after"] else ""
    return f"{number:>3}. {change['status']:<8}{change['host']}: {change['title']} ({change['subject']}{restarts})"


def _left_out(entry: NotExamined) -> str:
    return f"{entry['subject']} {some(entry['hosts'])}" if entry["subject"] in ("node", "host") else entry["subject"]


def _scope(report: Report) -> Iterator[str]:
    """What the verdict speaks for. It stands first, since it is the same whatever was found."""
    if report["endpoint"]:
        yield f"Endpoint: {report['endpoint']['address']}, from {report['endpoint']['source']}"
    if api := report["api"]:
        yield f"API:      {api['server']} from {api['via']}, as {api['identity']}"
    if not (report["paths"] or report["out_of_scope"]):
        return
    checked, left_out = [], []
    for kind in report["coverage"]:
        if kind["status"] in (CHECKED, PARTLY_CHECKED):
            checked.append(kind["description"] + ("" if kind["status"] == CHECKED else " (in part)"))
        else:
            left_out.append(kind["description"] + ("" if kind["status"] == NOT_EXAMINED else " (unknown)"))
    left_out += (_left_out(entry) for entry in report["out_of_scope"] if not entry["kind"])
    yield from _wrap("Checked:  ", "; ".join(checked))
    yield from _wrap("Not examined: ", "; ".join(list(dict.fromkeys(left_out))[:12]))


def _lines(report: Report, directory: str) -> Iterator[str]:
    yield from _scope(report)
    yield ""
    yield from _findings(report)
    yield from (_step(number, change) for number, change in enumerate(report["changes"][:_MOST_STEPS], 1))
    if len(report["changes"]) > _MOST_STEPS:
        yield f"{len(report['changes']) - _MOST_STEPS} more steps are in the report."
    if report["changes"]:
        yield ""
    yield from report["notes"]
    yield f"{verdict(report).upper()}: {report['summary']}"
    yield f"Reports:  {directory}"
    for label, command in (("Next:", report["next"]), ("To undo:", report["rollback"])):
        if command:
            yield f"{label:<10}{command}"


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
