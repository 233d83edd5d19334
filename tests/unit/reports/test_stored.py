"""Later releases open format 1. The files in data/format-1 are from a real broken cluster: never renew them."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.snapshot import dump_snapshot, load_snapshot
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.files import write_reports
from direct import REPORT_SCHEMA, judge_snapshots
from jsonschema import Draft202012Validator

STORED = Path(__file__).parent / "data/format-1"
SNAPSHOT = STORED / "snapshot.json"
REPORT = json.loads((STORED / "report.json").read_text())


def errors(report):
    keys = ("rule", "subject", "hosts", "expected", "found")
    return [[one[key] for key in keys] for one in report["findings"] if one["severity"] == "error"]


def test_the_stored_report_fits_the_schema():
    Draft202012Validator.check_schema(REPORT_SCHEMA.schema)
    REPORT_SCHEMA.validate(REPORT)
    assert not REPORT_SCHEMA.is_valid({**REPORT, "findings": [{**REPORT["findings"][0], "severity": "fatal"}]})


def test_the_stored_snapshot_still_gives_its_errors(tmp_path):
    run = judge_snapshots(tmp_path, [SNAPSHOT])
    assert errors(run.report) == errors(REPORT) != []
    # A later release may want what this one never read. It must say so, and must not stumble.
    assert run.findings("snapshot-incomplete", "unknown")
    assert not run.findings("rule-failed")
    assert REPORT.keys() <= run.report.keys()


def test_any_text_comes_back_as_it_was_and_a_repeated_one_is_kept_once(tmp_path):
    context, snapshot = load_snapshot(str(SNAPSHOT))
    snapshot.objects["odd"] = {"@0": ["@0", "@", "@x", "", "\udc80\x00", "once " * 20, {"a": "once " * 20}, None, 1.5]}
    text = dump_snapshot(context, snapshot)
    (tmp_path / "saved").write_text(text)
    assert load_snapshot(str(tmp_path / "saved")) == (context, snapshot)
    assert text.count("once " * 20) == 1


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "is not JSON, or was cut short"),
        (lambda text: text[: len(text) // 2], "is not JSON, or was cut short"),
        (lambda text: "\x1f\x8b\x08\x00\xff", "is not JSON"),
        (lambda text: "[" * 200_000, "is not JSON"),
        (lambda text: json.dumps(REPORT), "is not a snapshot"),
        (lambda text: text.replace('"format":1', '"format":2', 1), "has format 2, and this release reads up to 1"),
        (lambda text: text.replace("8443", "8444"), "is damaged"),
        (lambda text: text.replace('"content"', '"other"', 1), "is damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name_and_kept(tmp_path, damage, words):
    path, text = tmp_path / "snapshot.json", damage(SNAPSHOT.read_text())
    path.write_text(text, encoding="latin-1")
    run = judge_snapshots(tmp_path, [SNAPSHOT, path], {"apiwire_report_dir": str(tmp_path)})
    assert (run.rc, run.findings()) == (2, [])
    assert f"{path} {words}" in run.report["error"]
    assert path.read_text(encoding="latin-1") == text


def test_a_missing_file_and_a_directory_are_refused(tmp_path):
    assert "cannot be read" in judge_snapshots(tmp_path, [tmp_path / "absent"]).report["error"]
    assert "is not a file" in judge_snapshots(tmp_path, [tmp_path]).report["error"]


def test_a_file_that_was_laid_out_anew_on_its_way_is_still_read(tmp_path):
    text = "\ufeff" + json.dumps(json.loads(SNAPSHOT.read_text()), indent=2).replace("\n", "\r\n")
    (tmp_path / "saved").write_bytes(text.encode())
    assert load_snapshot(str(tmp_path / "saved")) == load_snapshot(str(SNAPSHOT))


def test_snapshots_for_different_endpoints_are_not_merged(tmp_path):
    context, snapshot = load_snapshot(str(SNAPSHOT))
    for name in "ab":
        declared = replace(context.declared, endpoint=f"{name}.lab.test:443")
        (tmp_path / name).write_text(dump_snapshot(replace(context, declared=declared), snapshot))
    assert (
        "was taken for the endpoint a.lab"
        in judge_snapshots(tmp_path, [tmp_path / "a", tmp_path / "b"]).report["error"]
    )


def test_runs_that_share_a_directory_leave_the_reports_of_one(tmp_path):
    first = judge_snapshots(tmp_path, [SNAPSHOT])
    reports = [{**first.report, "summary": f"run {number}."} for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda report: write_reports(str(first.report_dir), report, None), reports))
    last = json.loads((first.report_dir / "report.json").read_text())["summary"]
    assert last in (first.report_dir / "report.html").read_text()
