"""Have the release on the import path do its work, and store what it gave."""

import contextlib
import hashlib
import json
import lzma
import os
import re
import sys
import tempfile
from pathlib import Path

from direct import judge_snapshots
from lab.collection import CHECKOUT
from lab.full import Pool

from . import LAB, faults, journals, load_snapshots, repairs, verdicts
from .names import documented_rules, public_names
from .results import returned_fields


def _save(path, content):
    """A name, a finding or a journal's file to a line."""
    sections = []
    for key, value in content.items():
        lines = [json.dumps(item) for item in value] if isinstance(value, list) else []
        if isinstance(value, dict):
            lines = [f"{json.dumps(name)}: {json.dumps(item)}" for name, item in value.items()]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        text = f"{opening}\n  " + ",\n  ".join(lines) + f"\n {closing}" if lines else json.dumps(value)
        sections.append(f' "{key}": {text}')
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def _check_clean(text, lab):
    for word in (lab.directory.name, str(lab.programs.parent), str(CHECKOUT), sys.prefix + "/"):
        assert word not in text, text[max(text.find(word) - 200, 0) :][:400]
    assert not re.search(r"PRIVATE KEY-----\W*\w{20}|client-key-data: LS0t", text)


def _snapshot(path, lab, run):
    def scrubbed(text):
        text = re.sub(rf"{re.escape(str(lab.directory))}/run-\w+", LAB, text)
        return text.replace(str(lab.directory), LAB).replace(str(lab.programs), "/usr/local/bin")

    def compact(value):
        return json.dumps(value, separators=(",", ":"))

    document = json.loads(scrubbed((run.report_dir / "snapshot.json").read_text()))
    document["sha256"] = hashlib.sha256(compact(document["content"]).encode()).hexdigest()
    text, findings = compact(document) + "\n", verdicts(json.loads(scrubbed(json.dumps(run.report))))
    _check_clean(text, lab)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "snapshot.json").write_text(text)
        assert verdicts(judge_snapshots(directory, [Path(directory, "snapshot.json")]).report) == findings
    release = path.parents[1]
    snapshots = {**load_snapshots(release), path.stem: text}
    (release / "snapshots.json.xz").write_bytes(lzma.compress(json.dumps(snapshots).encode()))
    _save(path, {"passed": run.report["passed"], "findings": findings})


def _journal(path, repair):
    """The release rolls it back too, which shows whether it needs force for that."""
    with repair:
        repair.surround()
        repair.make()
        journal = journals.take(repair.lab, repair.ports)
        assert journals.entries(journal)
        refused = False
        for run_id in reversed(journals.run_ids(journal)):
            if error := repair.run("rollback", run_id=run_id).report["error"]:
                assert "apiwire_force" in error, error
                refused, run = True, repair.run("rollback", run_id=run_id, force=True)
                assert not run.report["error"], run.output
    _check_clean(json.dumps(journal), repair.lab)
    _save(path, {"needs_force": refused, **journal})


def _missing(directory, cases):
    """What is stored is never recorded again."""
    for name, case in cases.items():
        if not (path := directory / f"{name}.json").exists():
            print(path, flush=True)
            yield path, case


def names(directory):
    for path, _ in _missing(directory, {"names": None}):
        _save(path, {"names": public_names(CHECKOUT), "rules": documented_rules(CHECKOUT)})


def light(directory):
    with repairs.isolated_lab() as network:
        lab = network.lab
        for path, _ in _missing(directory, {"results": None}):
            _save(path, {"fields": returned_fields(lab)})
        for path, fault in _missing(directory / "findings", faults.LIGHT):
            network.clear()
            lab.reset()
            _snapshot(path, lab, fault(lab, network))
        for path, kind in _missing(directory / "journals/light", repairs.LIGHT):
            _journal(path, kind(network))


def full(directory):
    with contextlib.ExitStack() as stack:
        kept = os.environ.get("APIWIRE_LAB_KEEP")
        pool = Pool(Path(kept or stack.enter_context(tempfile.TemporaryDirectory(prefix="apiwire-full-"))))
        stack.callback(pool.release if kept else pool.destroy)
        with pool.turn():
            for path, kind in _missing(directory / "journals/full", repairs.FULL):
                _journal(path, kind(pool.lend(**repairs.FULL_SHAPE)))
            for path, fault in _missing(directory / "findings", faults.FULL):
                lab = pool.lend(**repairs.FULL_SHAPE)
                _snapshot(path, lab, fault(lab))
