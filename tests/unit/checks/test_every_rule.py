"""Each rule has a fault and a look-alike among the ROWS of this directory's tables."""

import runpy
from collections import Counter
from pathlib import Path

import pytest
from snapshots.product import rule_ids

# By the start of their ids, the rules that have no table, and why.
WITHOUT_A_TABLE = {
    "operator-": "Only `access` gives these, from a real connection. See tests/integration/operator.",
    **dict.fromkeys(
        ("certificate-", "ca-", "kubeconfig-ca", "cluster-info-ca", "cluster-info-signatures"),
        "Certificates have no table yet.",
    ),
    **dict.fromkeys(("addon-", "kube-vip-", "konnectivity-"), "Add-ons have no table yet."),
    **dict.fromkeys(("extension-", "apiservice-", "front-proxy-"), "Webhooks have no table yet."),
}


@pytest.fixture(scope="module")
def tables():
    paths = sorted(Path(__file__).parent.glob("test_*.py"))
    return [runpy.run_path(str(path)).get("ROWS", []) for path in paths]


def needed():
    return {rule for rule in rule_ids() if not rule.startswith(tuple(WITHOUT_A_TABLE))}


def test_every_rule_has_a_fault(tables):
    assert needed() - {finding["rule"] for rows in tables for row in rows for finding in row.findings} == set()


def test_every_rule_has_a_look_alike(tables):
    assert needed() - {rule for rows in tables for row in rows for rule in row.resembles} == set()


def test_look_alikes_name_real_rules(tables):
    assert {rule for rows in tables for row in rows for rule in row.resembles} - set(rule_ids()) == set()


def test_no_two_rows_of_a_table_share_a_name(tables):
    assert [name for rows in tables for name, count in Counter(map(str, rows)).items() if count > 1] == []
