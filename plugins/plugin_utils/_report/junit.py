"""The report as JUnit XML. It has a failure or an error exactly when the run fails."""

from __future__ import annotations

from collections import Counter
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .text import printable

_TAGS = {"error": "failure", "unknown": "error"}


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = text and printable(text)
    return element


def _describe(finding: dict[str, Any]) -> str:
    fields = {**finding, "hosts": ", ".join(finding["hosts"])}
    return "\n".join(f"{key}: {fields[key]}" for key in ("hosts", "found", "expected", "cause", "fix") if fields[key])


def _cases(suite: Element, report: dict[str, Any]) -> None:
    seen: Counter[tuple[str, str]] = Counter()

    def case(group: str, name: str) -> Element:
        # CI systems keep one case of each name.
        seen[group, name] += 1
        name += f" ({seen[group, name]})" if seen[group, name] > 1 else ""
        return _add(suite, "testcase", classname=f"apiwire.{group}", name=name)

    for finding in report["findings"]:
        element, severity = case(finding["rule"], finding["subject"]), finding["severity"]
        if severity == "warning":
            _add(element, "system-out", f"warning\n{_describe(finding)}")
        elif finding["accepted"] or report["passed"]:
            excuse = "accepted" if finding["accepted"] else "the planned steps would mend it"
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


def as_junit(report: dict[str, Any]) -> str:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=f"apiwire.k8s.{report['job']}", timestamp=report["time"].removesuffix("Z"))
    _cases(suite, report)
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(where))) for name, where in counted.items()})
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
