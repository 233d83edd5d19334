"""The report as one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._base.text import counted, escaped, some
from .diagram import draw, fold, gravity, icon, kind_of

_MOST_ROWS = 1000
_KINDS = {"error": "broken", "warning": "stale", "unknown": "unchecked"}
_LEGEND = {"ok": "works", "broken": "broken", "stale": "works, but is stale", "unchecked": "not checked"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# The clients of the paths that lead from the API server to its extensions.
_OUTWARD = ("apiserver", "port-forward")


def _code(text: object) -> str:
    return f"<code>{escaped(text)}</code>" if text else ""


def _hosts(hosts: Sequence[str]) -> str:
    if len(hosts) <= 5:
        return escaped(", ".join(hosts))
    return f"<details><summary>{escaped(some(hosts))}</summary>{escaped(', '.join(hosts))}</details>"


def _terms(pairs: Iterable[tuple[str, str | None]], style: str = "") -> str:
    rows = "".join(f"<div><dt>{term}</dt><dd>{value}</dd></div>" for term, value in pairs if value)
    return f'<dl class="{style}">{rows}</dl>' if rows else ""


def _rest(total: int) -> str:
    return f'<p class="soft">{total - _MOST_ROWS:,} more are in report.json.</p>' * (total > _MOST_ROWS)


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows[:_MOST_ROWS])
    table = f'<div class="panel"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    return f"<section><h2>{title}</h2>{table}{_rest(len(rows))}</section>" if rows else ""


def _header(report: dict[str, Any]) -> str:
    verdict, kind = ("Passed", "ok") if report["passed"] else ("Failed", "broken")
    run = f"apiwire.k8s.{report['job']}{', check mode' * report['check_mode']}"
    endpoint, api = report["endpoint"], report["api"]
    planes = list(report["nodes"].values()).count("control_plane")
    nodes = f"{planes:,} control plane, {counted(len(report['nodes']) - planes, 'worker')}"
    facts = [
        ("Endpoint", endpoint and f"{_code(endpoint['address'])}<small>from {escaped(endpoint['source'])}</small>"),
        (
            "API read at",
            api and f"{_code(api['server'])}<small>{escaped(api['via'])}: {escaped(api['identity'])}</small>",
        ),
        ("Nodes", report["nodes"] and f"{nodes}<small>{escaped(report['installer'] or '')}</small>"),
    ]
    notes = "".join(f'<p class="note">{escaped(note)}</p>' for note in report["notes"] if note.strip())
    commands = [("Next", _code(report["next"])), ("To undo", _code(report["rollback"]))]
    return (
        f'<header class="panel {kind}"><p class="run">{escaped(run)}<time>{escaped(report["time"])}</time></p>'
        f'<h1>{icon(kind)}{verdict}</h1><p class="summary">{escaped(report["summary"])}</p>'
        f"{_terms(facts, 'facts')}{notes}{_terms(commands, 'commands')}</header>"
    )


def _diagrams(report: dict[str, Any]) -> Iterator[str]:
    own, endpoint = report.get("api_servers", {}), (report["endpoint"] or {}).get("address")
    legend = "".join(f"<span>{icon(kind)}{meaning}</span>" for kind, meaning in _LEGEND.items())
    inward = [path for path in report["paths"] if path["client"] not in _OUTWARD]
    outward = [path for path in report["paths"] if path["client"] in _OUTWARD]
    for title, paths, servers, headings in (
        ("Paths to the API server", inward, own, ("Clients", "Addresses dialled", "API servers")),
        ("Paths from the API server", outward, {}, ("API servers", "Extensions", "Backends")),
    ):
        if paths:
            picture = draw(fold(paths, report["nodes"], servers), headings, servers, endpoint)
            heading = f'<h2>{title}<span class="legend">{legend}</span></h2>'
            yield f'<section>{heading}<div class="panel">{picture}</div></section>'


def _finding(finding: dict[str, Any]) -> str:
    kind = "unchecked" if finding["accepted"] else _KINDS[finding["severity"]]
    mends = f"repair mends it{' on request' * finding['opt_in']}" * finding["repairable"]
    tags = "".join(f'<span class="tag">{tag}</span>' for tag in ("accepted" * finding["accepted"], mends) if tag)
    terms = [
        ("Where", _hosts(finding["hosts"])),
        ("Found", _code(finding["found"])),
        ("Expected", _code(finding["expected"])),
        ("Why", escaped(finding["cause"])),
        ("Fix", escaped(finding["fix"])),
    ]
    return (
        f'<article class="panel {kind}"><h3><span class="severity">{icon(kind)}{escaped(finding["severity"])}</span>'
        f"<span>{escaped(finding['rule'])}</span>{_code(finding['subject'])}{tags}</h3>{_terms(terms)}</article>"
    )


def _path_rows(paths: Sequence[dict[str, Any]]) -> list[list[str]]:
    hosts: dict[tuple[str, str, str], list[str]] = {}
    for path in paths:
        hosts.setdefault((path["status"], path["client"], path["server"]), []).extend(filter(None, [path["host"]]))
    return [
        [
            f"{icon(kind_of(status))}{escaped(status)}",
            escaped(client),
            _code(server),
            _hosts(list(dict.fromkeys(where))),
        ]
        for (status, client, server), where in sorted(hosts.items(), key=lambda entry: -gravity(entry[0][0]))
    ]


def _change_row(change: dict[str, Any]) -> list[str]:
    what = f"{escaped(change['title'])}<small>{escaped(change['subject'])}</small>"
    moved = " &rarr; ".join(filter(None, (_code(change["before"]), _code(change["after"]))))
    return [escaped(change["status"]), escaped(change["host"]), what, moved, escaped(change["restarts"] or "")]


def as_html(report: dict[str, Any]) -> str:
    findings = "\n".join(map(_finding, report["findings"][:_MOST_ROWS])) + _rest(len(report["findings"]))
    left_out = [
        [escaped(one["subject"]), escaped(one["reason"]), _hosts(one["hosts"])] for one in report["out_of_scope"]
    ]
    sections = [
        _header(report),
        *_diagrams(report),
        findings and f"<section><h2>Findings</h2>{findings}</section>",
        _table("Steps", ("Status", "On", "Step", "Value", "Restarts"), list(map(_change_row, report["changes"]))),
        _table("Not examined", ("What", "Why", "Hosts"), left_out),
        _table("All paths", ("Status", "Client", "Server", "Hosts"), _path_rows(report["paths"])),
    ]
    title = f"{'Passed' if report['passed'] else 'Failed'}: apiwire.k8s.{report['job']}"
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{escaped(title)}</title>',
            f"<style>\n{Path(__file__).with_suffix('.css').read_text()}</style></head><body><main>",
            *filter(None, sections),
            "</main></body></html>\n",
        ]
    )
