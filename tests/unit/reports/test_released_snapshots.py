"""Snapshots that a release took of real faults are judged as that release judged them. See tests/pins/README.md."""

from functools import cache

import pins
import pytest
from direct import judge_snapshots

STORED = pins.stored("findings/*.json")
snapshots_of = cache(pins.load_snapshots)


@pytest.mark.parametrize("path", STORED.values(), ids=list(STORED))
def test_a_snapshot_gives_the_findings_that_it_gave(path, tmp_path):
    released, snapshot = pins.load(path), tmp_path / "snapshot.json"
    snapshot.write_text(snapshots_of(path.parents[1])[path.stem])
    report = judge_snapshots(tmp_path, [snapshot]).report
    assert report["error"] is None

    # A later release may want what this one never read, and may have new rules.
    known = set(pins.load(path.parents[1] / "names.json")["rules"]["rules"]) - {"snapshot-incomplete"}
    findings = pins.verdicts(report)
    assert [one for one in findings if one["rule"] in known] == released["findings"]
    if released["passed"]:
        assert [one for one in findings if one["severity"] == "error"] == []
    else:
        assert not report["passed"]
