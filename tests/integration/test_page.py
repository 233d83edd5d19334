"""The page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.page import as_html
from hostile import UNPRINTABLE, hostile, stored_report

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
  code: text(all('code')),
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
    return stored_report()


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
    ends = {"kind": "extensions" if client == "apiserver" else "nodes", "client": client, "host": host}
    return {**ends, "server": server, "status": status, "backends": list(backends)}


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


def test_text_stays_text_and_nodes_that_all_differ_stay_readable(report, tmp_path):
    for number in range(300):
        status = "timeout" if number % 2 else "ok"
        report["paths"].append(path("kubelet", f"n{number}", f"https://{'long-' * 20}{number}:6443", status))
    report = hostile(report)
    seen = in_browser(report, tmp_path)
    assert seen["title"].startswith("Failed: apiwire.k8s.verify</title>")
    assert not {"img", "script", "style"} & set(seen["tags"])
    assert report["findings"][0]["cause"].removesuffix(UNPRINTABLE) in seen["text"]
    assert report["findings"][0]["steps"][0]["command"].removesuffix(UNPRINTABLE) in "".join(seen["code"])
    assert len(seen["labels"]) < 200
