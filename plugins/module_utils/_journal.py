"""What each run changed here, with the old content. It can hold keys, so it is private and stays on the node.

<state directory>/runs/<run id>/run.json         the job, and whether it finished or was rolled back
<state directory>/runs/<run id>/<sequence>.json  one change, written before the change is made
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
from typing import TYPE_CHECKING, Any

from ._errors import ApiwireError, InputError
from ._files import write_text
from ._parallel import describe
from ._targets import digests, open_target

if TYPE_CHECKING:
    from ._layout import Layout

FORMAT = 1
RUN_ID = re.compile(r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{6}")
# A run's record only ever moves forward through these. A node that was away keeps an earlier one.
STATES = ("started", "finished", "rolling back", "rolled back")
_RECORD: dict[str, Any] = {
    "job": str,
    "began": (int, float),
    "places": list,
    "left": list,
    "planned": int,
    "work": dict,
}
_ENTRY = {
    **dict.fromkeys(("title", "subject", "state"), str),
    **dict.fromkeys(("content", "before", "after"), list),
    **dict.fromkeys(("target", "undo"), dict),
    "sequence": int,
}
_UNDO = {"phase", "before", "after", "checks", "reload", "prove", "restarts"}


class Damaged(InputError):
    pass


def load_record(path: str) -> dict[str, Any] | None:
    try:
        with open(path, encoding="ascii") as stream:
            record = json.load(stream)
        version = record["format"] + 0
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        raise Damaged(f"{path} is damaged") from None
    if version != FORMAT:
        raise InputError(f"{path} has format {version}; use the release of apiwire.k8s that wrote it, or a later one")
    return dict(record)


def save_record(path: str, record: dict[str, Any]) -> None:
    write_text(path, json.dumps({**record, "format": FORMAT}, indent=1))


class Journal:
    def __init__(self, state_dir: str, run_id: str) -> None:
        if not RUN_ID.fullmatch(run_id):
            raise InputError(f"{run_id!r} is not a run id")
        self.directory = os.path.join(state_dir, "runs", run_id)

    def path(self, name: int | str) -> str:
        return os.path.join(self.directory, f"{name}.json")

    def load(self, name: int | str) -> dict[str, Any] | None:
        return load_record(self.path(name))

    def save(self, name: int | str, record: dict[str, Any]) -> None:
        os.makedirs(os.path.dirname(self.directory), 0o700, exist_ok=True)
        os.makedirs(self.directory, 0o700, exist_ok=True)
        save_record(self.path(name), record)

    def sequences(self) -> list[int]:
        names = os.listdir(self.directory) if os.path.isdir(self.directory) else []
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"[0-9]+\.json", name))

    def record(self) -> dict[str, Any]:
        record = self.load("run") or {}
        is_sound = all(isinstance(record[key], kind) for key, kind in _RECORD.items() if key in record)
        if not is_sound or record.get("state", STATES[0]) not in STATES:
            raise Damaged(f"{self.path('run')} is damaged")
        return record

    def update_record(self, fields: dict[str, Any], work: dict[str, int]) -> None:
        """`work` gives the sequence of each write that is planned here."""
        try:
            record = self.record()
        except Damaged:
            os.replace(self.path("run"), self.path("run") + ".damaged")
            record = {}
        self.save("run", {**record, **fields, "work": {**record.get("work", {}), **work}})

    def entry(self, sequence: int) -> dict[str, Any]:
        """Its old content is checked against the digests, since a rollback writes that."""
        entry = self.load(sequence) or {}
        is_sound = all(isinstance(entry.get(key), kind) for key, kind in _ENTRY.items())
        if not (is_sound and entry["undo"].keys() >= _UNDO and digests(entry["content"]) == entry["before"]):
            raise Damaged(f"{self.path(sequence)} is damaged")
        return entry

    def is_pending(self, sequence: int) -> bool:
        """The write was never made, or was taken back."""
        entry = self.load(sequence)
        return entry is None or entry.get("state") == "undone" or entry.get("written") is False


def _summary(journal: Journal) -> dict[str, Any]:
    try:
        record = journal.record()
        work = record.pop("work", {})
    except (OSError, ApiwireError) as error:
        return {"error": describe(error)}
    with contextlib.suppress(OSError, ApiwireError):
        if record.get("state") == "started":
            record["pending"] = [key for key, sequence in work.items() if journal.is_pending(sequence)]
    return record if record else {"error": f"{journal.path('run')} is missing"}


def run_summaries(state_dir: str) -> list[dict[str, Any]]:
    summaries = []
    for directory in sorted(glob.glob(os.path.join(glob.escape(state_dir), "runs", "*"))):
        run_id = os.path.basename(directory)
        if RUN_ID.fullmatch(run_id):
            journal = Journal(state_dir, run_id)
            summaries.append({**_summary(journal), "id": run_id, "last": max(journal.sequences(), default=0)})
    return summaries


def describe_run(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """A run's entries without their content, each with the digests of what its target holds now."""
    journal, entries, damaged = Journal(layout.state_dir, spec["run"]), [], []
    for sequence in journal.sequences():
        try:
            entry = journal.entry(sequence)
        except Damaged:
            damaged.append(journal.path(sequence))
            continue
        del entry["content"]
        try:
            entry["now"] = digests(open_target(layout, entry["target"]).read())
        except (OSError, ApiwireError) as error:
            entry["error"] = describe(error)
        entries.append(entry)
    return {"entries": entries, "damaged": damaged}
