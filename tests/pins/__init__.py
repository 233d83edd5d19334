"""What each release promised and stored, and the program that records it. See README.md."""

import json
import lzma
from pathlib import Path

DATA = Path(__file__).parent / "data"
# Stands for the lab's directory in everything that is stored.
LAB = "/apiwire-lab"


def stored(pattern):
    """The files of every release that match, by "release/name"."""
    paths = sorted(DATA.glob(f"*/{pattern}"))
    assert paths, f"{DATA} has no {pattern}"
    return {f"{path.relative_to(DATA).parts[0]}/{path.stem}": path for path in paths}


def load(path):
    return json.loads(path.read_text())


def load_snapshots(release):
    """The text of each of a release's snapshots, by name. They share one file, since most of their text is alike."""
    path = release / "snapshots.json.xz"
    return json.loads(lzma.decompress(path.read_bytes())) if path.exists() else {}


def verdicts(report):
    """A report's findings without their wording, and in no order that a release might choose."""
    keys = ("rule", "severity", "subject", "hosts", "expected", "found", "repairable")
    findings = [{**{key: one[key] for key in keys}, "hosts": sorted(one["hosts"])} for one in report["findings"]]
    return sorted(findings, key=json.dumps)
