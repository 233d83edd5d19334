"""The stored report of a real broken cluster, and the same with markup and control characters in every text."""

import json

from lab.collection import CHECKOUT

HOSTILE = (
    """</title></text></svg></style>]]>"'><img src=x onerror="document.title=1"><script>document.title=1</script>&lt;"""
)
UNPRINTABLE = "\x00\x1b\udc80\ufffe"


def stored_report():
    return json.loads((CHECKOUT / "tests/unit/reports/data/format-1/report.json").read_text())


def spoilt(value):
    if isinstance(value, dict):
        return {key: item if key in ("severity", "time") else spoilt(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(spoilt, value))
    return f"{value}{HOSTILE}{UNPRINTABLE}" if isinstance(value, str) and value != "ok" else value


def hostile(report):
    change = dict.fromkeys(("title", "subject", "host", "before", "after", "restarts", "status"), "x")
    left_out = {"subject": "x", "reason": "x", "hosts": ["x"]}
    return spoilt({**report, "changes": [change], "notes": ["x"], "out_of_scope": [left_out], "rollback": "x"})
