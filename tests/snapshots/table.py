"""A row is a cluster, and every finding that `verify` must give for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


def _finding(severity, rule, subject, hosts="", *, repairable=False, **fields):
    """`hosts` is one text. Further fields of the report's finding, such as `expected` and `found`, count if given."""
    return {
        "rule": rule,
        "severity": severity,
        "subject": subject,
        "hosts": sorted(hosts.split()),
        "repairable": repairable,
        **fields,
    }


error, warning, unknown = (partial(_finding, severity) for severity in ("error", "warning", "unknown"))


def _identity(finding):
    return finding["rule"], finding["subject"], sorted(finding["hosts"]), finding["severity"]


def check(report, *expected):
    """The report has these findings and no other, in any order."""
    expected, findings = sorted(expected, key=_identity), sorted(report["findings"], key=_identity)
    causes = "\n".join(f"{finding['rule']}: {finding['cause']} {finding['fix']}" for finding in findings)
    assert report["error"] is None
    assert list(map(_identity, findings)) == list(map(_identity, expected)), causes
    for finding, wanted in zip(findings, expected, strict=True):
        assert {key: finding[key] for key in wanted} | {"hosts": wanted["hosts"]} == wanted, causes
    assert report["passed"] == all(wanted["severity"] == "warning" or wanted.get("accepted") for wanted in expected)


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable
    findings: tuple = ()
    # The rules whose faults it resembles, and which must leave it alone.
    resembles: tuple = ()

    def __str__(self):
        return self.name

    def check(self):
        check(self.build().verify(), *self.findings)


def fault(name, build, *findings, resembles=()):
    assert findings, f"{name} expects no finding"
    assert not {finding["rule"] for finding in findings}.intersection(resembles)
    return Row(name, build, findings, tuple(resembles))


def healthy(name, build, *resembles):
    return Row(name, build, (), resembles)
