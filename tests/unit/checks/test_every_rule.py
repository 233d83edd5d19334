"""Each rule has a fault and a look-alike among the ROWS of this directory's tables."""

import runpy
from collections import Counter
from pathlib import Path

import pytest
from snapshots.product import rule_ids


@pytest.fixture(scope="module")
def tables():
    paths = sorted(Path(__file__).parent.glob("test_*.py"))
    return [runpy.run_path(str(path)).get("ROWS", []) for path in paths]


def test_every_rule_has_a_fault(tables):
    assert set(rule_ids()) - {finding["rule"] for rows in tables for row in rows for finding in row.findings} == set()


def test_every_rule_has_a_look_alike(tables):
    assert set(rule_ids()) - {rule for rows in tables for row in rows for rule in row.resembles} == set()


def test_look_alikes_name_real_rules(tables):
    assert {rule for rows in tables for row in rows for rule in row.resembles} - set(rule_ids()) == set()


def test_no_two_rows_of_a_table_share_a_name(tables):
    assert [name for rows in tables for name, count in Counter(map(str, rows)).items() if count > 1] == []
