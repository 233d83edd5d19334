"""The stored report of a real broken cluster, and the same with markup and control characters in every text."""

import json

from lab.collection import CHECKOUT

HOSTILE = (
    """</title></text></svg></style>]]>"'><img src=x onerror="document.title=1"><script>document.title=1</script>&lt;"""
)
UNPRINTABLE = "\x00\x1b\udc80\ufffe"


def stored_report():
    """With the keys that a report has gained since."""
    report = json.loads((CHECKOUT / "tests/unit/reports/data/format-1/report.json").read_text())
    report["coverage"], report["causes"] = [], []
    for position, finding in enumerate(report["findings"]):
        finding["steps"] = [{"text": "Look at the nodes.", "command": "kubectl get nodes"}]
        cause = {key: finding[key] for key in ("rule", "severity", "cause")}
        report["causes"].append({**cause, "findings": [position], "consequences": []})
    for path in report["paths"]:
        path["kind"] = "extensions" if path["client"] == "apiserver" else "nodes"
    return report


def spoilt(value):
    if isinstance(value, dict):
        return {key: item if key in ("severity", "time", "kind") else spoilt(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(spoilt, value))
    return f"{value}{HOSTILE}{UNPRINTABLE}" if isinstance(value, str) and value != "ok" else value


def hostile(report):
    change = dict.fromkeys(("title", "subject", "host", "before", "after", "restarts", "status"), "x")
    left_out = {"subject": "x", "reason": "x", "hosts": ["x"]}
    return spoilt({**report, "changes": [change], "notes": ["x"], "out_of_scope": [left_out], "rollback": "x"})
