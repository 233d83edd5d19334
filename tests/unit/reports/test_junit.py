"""The JUnit report in an XML parser."""

from xml.etree import ElementTree

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.files import as_junit
from hostile import HOSTILE, hostile, stored_report


@pytest.fixture
def report():
    return stored_report()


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
        # In check mode, what the planned steps would repair does not fail the run.
        ("error", False, True, "0 0 2"),
        ("warning", False, False, "0 1 0"),
    ],
)
def test_the_xml_fails_exactly_when_the_run_does(report, severity, accepted, passed, counts):
    findings = [{**report["findings"][0], "severity": severity, "accepted": accepted}] * 2
    (suite,) = ElementTree.fromstring(as_junit({**report, "findings": findings, "passed": passed, "out_of_scope": []}))
    assert " ".join(suite.get(name) for name in ("failures", "errors", "skipped")) == counts
    assert len({(case.get("classname"), case.get("name")) for case in suite}) == int(suite.get("tests")) == len(suite)
