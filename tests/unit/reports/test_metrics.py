"""The metrics, the summary, and the two variables that decide what fails a nightly run."""

import json
import re
from xml.etree import ElementTree

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.files import UNFINISHED, write_reports
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.metrics import as_metrics, as_summary
from direct import judge_snapshots
from hostile import stored_report
from lab.system import run
from snapshots import pki
from snapshots.etcd import as_a_service
from snapshots.extensions import pod, server_pair, service, webhook
from snapshots.pki import DAY, NOW
from snapshots.shapes import CLOSED, kubeadm
from snapshots.texts import ADMIN_CONF, KUBECONFIGS, PKI

ENDS = "apiwire_certificate_expiration_timestamp_seconds"


def reported(cluster, directory, **variables):
    (directory / "saved.json").write_text(cluster.snapshot())
    return judge_snapshots(directory, [directory / "saved.json"], variables)


def samples(text, name):
    """By its labels after report_dir, each sample's value."""
    lines = re.findall(rf'(?m)^{name}\{{report_dir="[^"]*",?(.*)\}} (\d+)$', text)
    assert len(lines) == len(dict(lines))
    return {labels: int(value) for labels, value in lines}


def ending_in(days):
    pair = pki.issue("front-proxy-client", pki.FRONT_PROXY_CA, days=(days - 365, days))
    return kubeadm(workers=0).write_pair("cp2", f"{PKI}/front-proxy-client", pair)


def test_the_metrics_of_a_broken_cluster(tmp_path):
    cluster = kubeadm(workers=1).point("w1", "kubelet", CLOSED).copy("cp1", ADMIN_CONF, KUBECONFIGS["user"])
    cluster.then(pod, server_pair(days=(-10, 80))).then(pod, server_pair(days=(-10, 70)), "canary")
    result = reported(cluster.then(service).then(webhook), tmp_path)
    text = (result.report_dir / "metrics.prom").read_text()
    run("promtool", "check", "metrics", input=text)
    assert (samples(text, "apiwire_run_passed"), samples(text, "apiwire_run_timestamp_seconds")) == ({"": 0}, {"": NOW})
    assert samples(text, "apiwire_findings")['rule="kubeconfig-server",severity="error",accepted="false"'] == 1
    paths = samples(text, "apiwire_paths")
    assert sum(paths.values()) == len(result.report["paths"])
    assert sum(count for labels, count in paths.items() if 'status="ok"' not in labels) == 1, paths
    ends = samples(text, ENDS)
    authorities = {labels.split('"')[-2]: end for labels, end in ends.items() if labels.startswith('kind="ca"')}
    assert authorities == dict.fromkeys(("kubernetes", "front-proxy-ca", "etcd-ca"), NOW + 3250 * DAY)
    assert [end for labels, end in ends.items() if 'kind="extension"' in labels] == [NOW + 70 * DAY]
    assert any(labels.startswith('kind="user",host="cp1"') for labels in ends)
    assert any(labels.startswith('kind="rotating",host="w1"') for labels in ends)
    assert any(labels.startswith(f'kind="node",host="cp2",subject="{PKI}/apiserver.crt"') for labels in ends)


def test_etcd_on_hosts_of_its_own_has_its_certificates_there(tmp_path):
    ends = samples((reported(as_a_service(), tmp_path).report_dir / "metrics.prom").read_text(), ENDS)
    assert {"e1", "e2", "e3"} <= {labels.split('"')[3] for labels in ends}


def test_any_text_is_a_label_that_prometheus_reads():
    text = as_metrics(stored_report(), None, '/a"} 1\nb\\\udc80')
    run("promtool", "check", "metrics", input=text)
    assert 'report_dir="/a\\"} 1\\nb\\\\' in text


def test_the_metrics_stay_until_a_run_ends_and_are_replaced_by_a_rename(tmp_path):
    report, path = {**stored_report(), "passed": True}, tmp_path / "metrics.prom"
    write_reports(str(tmp_path), report, None)
    before = path.read_text()
    write_reports(str(tmp_path), {**report, "passed": False, "error": UNFINISHED}, None)
    with path.open() as scrape:
        write_reports(str(tmp_path), {**report, "passed": False, "error": "It was refused."}, None)
        assert scrape.read() == before
    assert samples(path.read_text(), "apiwire_run_passed") == {"": 0}


@pytest.mark.parametrize(
    ("left", "days", "warns"), [(45, None, False), (45, 60, True), (200, 300, True), (20, None, True), (20, 7, False)]
)
def test_how_early_an_end_warns(left, days, warns):
    report = ending_in(left).given(apiwire_expiry_warning_days=days).verify()
    subjects = [finding["subject"] for finding in report["findings"] if finding["rule"] == "certificate-expiring"]
    assert (f"{PKI}/front-proxy-client.crt" in subjects, report["passed"]) == (warns, True)


def test_a_kubelets_rotating_certificate_and_a_ca_do_not_follow_that():
    findings = kubeadm(workers=1).given(apiwire_expiry_warning_days=5000).verify()["findings"]
    assert {finding["rule"] for finding in findings} == {"certificate-expiring"}
    assert not any("w1" in finding["hosts"] for finding in findings)


@pytest.mark.parametrize(("ignored", "failures"), [([], 1), (["certificate-expiring"], 0)])
def test_a_warning_fails_on_request_unless_it_is_accepted(tmp_path, ignored, failures):
    result = reported(ending_in(20), tmp_path, apiwire_fail_on_warnings="true", apiwire_ignore=ignored)
    suite = ElementTree.parse(result.report_dir / "junit.xml").find("testsuite")
    assert (result.report["passed"], suite.get("failures"), suite.get("errors")) == (not failures, str(failures), "0")
    assert ("apiwire_fail_on_warnings" in result.report["summary"]) == bool(failures)


def test_the_summary_has_counts_and_no_text_from_the_cluster():
    summary = as_summary(ending_in(20).point("cp1", "admin", CLOSED).verify())
    assert [summary[key] for key in ("passed", "errors", "warnings", "repairable")] == [False, 1, 1, 1]
    assert summary["rules"] == ["certificate-expiring", "kubeconfig-server"]
    assert CLOSED not in json.dumps(summary)
