"""The page in a real browser, and the XML in a parser. Both start from the stored report of a real broken cluster."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.files import as_junit
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.page import as_html

HOSTILE = (
    """</title></text></svg></style>]]>"'><img src=x onerror="document.title=1"><script>document.title=1</script>&lt;"""
)
UNPRINTABLE = "\x00\x1b\udc80\ufffe"
# Runs in the browser, after the page.
LOOK = """<script>
const all = (selector) => [...document.querySelectorAll(selector)], box = (one) => one.getBoundingClientRect();
const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom + 1;
const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
const crossing = (list) => list.filter((a, at) => list.slice(0, at).some((b) => meet(box(a), box(b))));
const labels = all('.diagram g text'), text = (list) => list.map((one) => one.textContent);
const dashes = (kind) => all('.edge.' + kind).map((one) => getComputedStyle(one).strokeDasharray);
document.body.dataset.seen = JSON.stringify({
  title: document.title, text: document.querySelector('main').textContent, labels: text(labels),
  tags: [...new Set(all('main *').map((one) => one.localName))],
  fetched: performance.getEntriesByType('resource').length,
  spilling: text(labels.filter((one) => !inside(box(one), box(one.parentNode.querySelector('.box'))))),
  crossing: text([...crossing(labels), ...crossing(all('.box'))]),
  cut: all('.box').filter((one) => !inside(box(one), box(one.ownerSVGElement))).length,
  height: box(document.querySelector('.diagram')).height, wider: document.body.scrollWidth > innerWidth,
  ok: dashes('ok'), broken: dashes('broken'), marks: all('.diagram .mark.broken').length,
});
</script>"""


@pytest.fixture
def report():
    return json.loads((Path(__file__).parent / "data/format-1/report.json").read_text())


def in_browser(report, directory):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    # Without its policy, so that the page must be harmless by itself, and so that our script may run.
    page, removed = re.subn(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", as_html(report))
    assert removed == 1
    (directory / "page.html").write_text(page.replace("</body>", f"{LOOK}</body>"), encoding="utf-8")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-background-networking"]
    argv = [browser, "--headless", "--disable-gpu", *["--no-sandbox"] * (os.geteuid() == 0), *offline]
    argv += [
        f"--user-data-dir={directory}/profile",
        "--window-size=1200,900",
        "--dump-dom",
        f"file://{directory}/page.html",
    ]
    done = subprocess.run(argv, capture_output=True, text=True, check=True, env={**os.environ, "HOME": str(directory)})
    seen = json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', done.stdout)[1]))
    assert [seen[key] for key in ("fetched", "spilling", "crossing", "cut", "wider")] == [0, [], [], 0, False]
    return seen


def path(client, host, server, status="ok", backends=()):
    return {"client": client, "host": host, "server": server, "status": status, "backends": list(backends)}


def test_a_thousand_nodes_fold_and_the_odd_ones_stand_out_by_more_than_colour(report, tmp_path):
    like = [one for one in report["paths"] if one["host"] == "w1"]
    for name in (f"worker-{number:04}" for number in range(998)):
        report["nodes"][name] = "worker"
        report["paths"] += [{**one, "host": name} for one in like]
    report["nodes"]["odd"] = "worker"
    report["paths"].append(path("kubelet", "odd", "https://old.lab.test:6443", "unresolved"))
    report["paths"] += [path("apiserver", "cp1", f"https://hook{n}.svc:443", "ok", [f"pod{n}"]) for n in range(500)]
    report["paths"].append(path("apiserver", "cp1", "https://last.svc:443", "expired"))

    seen = in_browser(report, tmp_path)
    assert {"1,000 workers", "odd", "old.lab.test:6443", "unresolved", "refused", "last.svc:443"} <= set(seen["labels"])
    assert seen["height"] < 800
    assert set(seen["ok"]) == {"none"}
    assert "none" not in seen["broken"]
    assert seen["marks"] == len(seen["broken"]) >= 3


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


def test_text_stays_text_and_nodes_that_all_differ_stay_readable(report, tmp_path):
    for number in range(300):
        status = "timeout" if number % 2 else "ok"
        report["paths"].append(path("kubelet", f"n{number}", f"https://{'long-' * 20}{number}:6443", status))
    report = hostile(report)
    seen = in_browser(report, tmp_path)
    assert seen["title"].startswith("Failed: apiwire.k8s.verify</title>")
    assert not {"img", "script", "style"} & set(seen["tags"])
    assert report["findings"][0]["cause"].removesuffix(UNPRINTABLE) in seen["text"]
    assert len(seen["labels"]) < 200


def test_text_stays_text_in_the_xml(report):
    root = ElementTree.fromstring(as_junit(hostile(report)).encode())
    assert HOSTILE in root.find("*/*/failure").get("message")
    assert {one.tag for one in root.iter()} <= {
        "testsuites",
        "testsuite",
        "testcase",
        "failure",
        "skipped",
        "system-out",
    }


@pytest.mark.parametrize(
    ("severity", "accepted", "passed", "counts"),
    [
        ("error", False, False, "2 0 0"),
        ("unknown", False, False, "0 2 0"),
        ("warning", False, True, "0 0 0"),
        ("error", True, True, "0 0 2"),
        # In check mode, what the planned steps would mend does not fail the run.
        ("error", False, True, "0 0 2"),
        ("warning", False, False, "0 1 0"),
    ],
)
def test_the_xml_fails_exactly_when_the_run_does(report, severity, accepted, passed, counts):
    findings = [{**report["findings"][0], "severity": severity, "accepted": accepted}] * 2
    (suite,) = ElementTree.fromstring(as_junit({**report, "findings": findings, "passed": passed, "out_of_scope": []}))
    assert " ".join(suite.get(name) for name in ("failures", "errors", "skipped")) == counts
    assert len({(case.get("classname"), case.get("name")) for case in suite}) == int(suite.get("tests")) == len(suite)
