"""Write a run's reports, as JSON, JUnit XML, a page and metrics, and leave none of an earlier run's beside them."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...module_utils._errors import InputError
from ...module_utils._files import write_text
from ...module_utils._parallel import describe
from .._base.text import printable
from .._cluster.cluster import Cluster
from .._cluster.snapshot import dump_snapshot, without_collector
from .metrics import as_metrics
from .outcome import Report, ReportedFinding
from .page import as_html

_TAGS = {"error": "failure", "warning": "failure", "unknown": "error"}
# Reported as a run starts, so that one that is killed does not leave an earlier verdict standing.
UNFINISHED = "This run has not finished: it is still going, or it was killed."


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = text and printable(text)
    return element


def _describe(finding: ReportedFinding) -> str:
    fields = {**finding, "hosts": ", ".join(finding["hosts"])}
    lines = [f"{key}: {fields[key]}" for key in ("hosts", "found", "expected", "cause", "fix") if fields[key]]
    for number, step in enumerate(finding["steps"], 1):
        lines += filter(None, [f"{number}. {step['text']}", step["command"]])
    return "\n".join(lines)


def _cases(suite: Element, report: Report) -> None:
    seen: Counter[tuple[str, str]] = Counter()

    def case(group: str, name: str) -> Element:
        # CI systems keep one case of each name.
        seen[group, name] += 1
        name += f" ({seen[group, name]})" if seen[group, name] > 1 else ""
        return _add(suite, "testcase", classname=f"apiwire.{group}", name=name)

    for finding in report["findings"]:
        element, severity = case(finding["rule"], finding["subject"]), finding["severity"]
        if severity == "warning" and not report.get("fail_on_warnings"):
            _add(element, "system-out", f"warning\n{_describe(finding)}")
        elif finding["accepted"] or report["passed"]:
            excuse = "accepted" if finding["accepted"] else "the planned steps would repair it"
            _add(element, "skipped", _describe(finding), message=f"{excuse}: {finding['cause']}")
        else:
            _add(element, _TAGS[severity], _describe(finding), type=severity, message=finding["cause"])
    routes: dict[tuple[str, str], set[str]] = {}
    for path in report["paths"]:
        routes.setdefault((path["client"], path["server"]), set()).add(path["status"])
    # A broken path has its finding above.
    for (client, server), statuses in routes.items():
        if statuses == {"ok"}:
            case("path", f"{client} to {server}")
    for entry in report["out_of_scope"]:
        _add(case("out-of-scope", entry["subject"]), "skipped", ", ".join(entry["hosts"]), message=entry["reason"])
    verdict = case("run", report["job"])
    if report["error"] or not (report["passed"] or suite.findall("*/failure") or suite.findall("*/error")):
        _add(verdict, "error", report["summary"], type="run", message=report["summary"])


def as_junit(report: Report) -> str:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=f"apiwire.k8s.{report['job']}", timestamp=report["time"].removesuffix("Z"))
    _cases(suite, report)
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(where))) for name, where in counted.items()})
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _as_json(report: Report) -> str:
    """One line for each finding and path, for grep and diff."""

    def spell(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f" {json.dumps(key)}: {spell(value)}" for key, value in report.items()) + "\n}\n"


@contextlib.contextmanager
def _alone_in(directory: str) -> Iterator[None]:
    """Two runs may share a directory, and under the free strategy every host writes its refusal there."""
    os.makedirs(directory, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a directory.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@without_collector()
def write_reports(directory: str, report: Report, cluster: Cluster | None, inputs: Sequence[str] = ()) -> None:
    """`inputs` are the snapshots being judged, which stay even if one of them lies in this directory."""
    renderers = {"report.json": _as_json, "junit.xml": as_junit, "report.html": as_html}
    snapshot = os.path.join(directory, "snapshot.json")
    is_input = os.path.realpath(snapshot) in map(os.path.realpath, inputs)
    try:
        with _alone_in(directory):
            # All go first, so that a full disk cannot leave a mixture of two runs.
            for name in renderers if is_input else [*renderers, "snapshot.json"]:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(directory, name))
            for name, render in renderers.items():
                write_text(os.path.join(directory, name), render(report), 0o644)
            if cluster and not is_input:
                write_text(snapshot, dump_snapshot(cluster.context, cluster.snapshot), 0o600)
            # These are never removed or left unfinished, or an alert would clear while a run is going.
            if report["error"] != UNFINISHED:
                metrics = as_metrics(report, cluster, os.path.abspath(directory))
                write_text(os.path.join(directory, "metrics.prom"), metrics, 0o644)
    except OSError as error:
        raise InputError(f"apiwire_report_dir: cannot write to {directory}: {describe(error)}") from None
