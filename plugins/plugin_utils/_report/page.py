"""The report as one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader

from .._base.text import counted, printable, some
from .diagram import Diagram, fold, gravity, kind_of, lay_out
from .outcome import Report, ReportedPath

_MOST_ROWS = 1000
# The clients of the paths that lead from the API server to its extensions.
_OUTWARD = ("apiserver", "port-forward")


class _PathRow(NamedTuple):
    status: str
    client: str
    server: str
    hosts: list[str]


def _path_rows(paths: Sequence[ReportedPath]) -> list[_PathRow]:
    hosts: dict[tuple[str, str, str], list[str]] = {}
    for path in paths:
        hosts.setdefault((path["status"], path["client"], path["server"]), []).extend(filter(None, [path["host"]]))
    rows = (_PathRow(*key, list(dict.fromkeys(names))) for key, names in hosts.items())
    return sorted(rows, key=lambda row: -gravity(row.status))


def _diagrams(report: Report) -> dict[str, Diagram]:
    endpoint = report["endpoint"]["address"] if report["endpoint"] else None
    servers, diagrams = report["api_servers"], {}
    if inward := [path for path in report["paths"] if path["client"] not in _OUTWARD]:
        graph = fold(inward, report["nodes"], servers)
        diagrams["Paths to the API server"] = lay_out(graph, ("Clients", "Addresses", "API servers"), servers, endpoint)
    if outward := [path for path in report["paths"] if path["client"] in _OUTWARD]:
        graph = fold(outward, report["nodes"], {})
        diagrams["Paths from the API server"] = lay_out(graph, ("API servers", "Extensions", "Backends"), {}, endpoint)
    return diagrams


def as_html(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, kind_of=kind_of, some=some)
    page = environment.get_template("page.html.j2").render(
        report=report, diagrams=_diagrams(report), path_rows=_path_rows(report["paths"]), most_rows=_MOST_ROWS
    )
    return printable(page).lstrip()
