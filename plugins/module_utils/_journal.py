"""What each run changed here, with the old content. It can hold keys, so it is private and stays on the node.

<state directory>/runs/<run id>/run.json         the job, and whether it finished or was rolled back
<state directory>/runs/<run id>/<sequence>.json  one change, written before the change is made
"""

from __future__ import annotations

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


def load_record(path: str) -> dict[str, Any] | None:
    try:
        with open(path, encoding="ascii") as stream:
            record = json.load(stream)
        version = record["format"]
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged") from None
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


def run_summaries(state_dir: str) -> list[dict[str, Any]]:
    summaries = []
    for directory in sorted(glob.glob(os.path.join(glob.escape(state_dir), "runs", "*"))):
        run_id = os.path.basename(directory)
        if RUN_ID.fullmatch(run_id):
            journal = Journal(state_dir, run_id)
            try:
                record = journal.load("run") or {}
            except (OSError, ApiwireError) as error:
                record = {"error": describe(error)}
            summaries.append({**record, "id": run_id, "last": max(journal.sequences(), default=0)})
    return summaries


def describe_run(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """A run's entries without their content, each with the digests of what its target holds now."""
    journal, entries = Journal(layout.state_dir, spec["run"]), []
    for sequence in journal.sequences():
        entry = journal.load(sequence) or {}
        del entry["content"]
        try:
            entry["now"] = digests(open_target(layout, entry["target"]).read())
        except (OSError, ApiwireError) as error:
            entry["error"] = describe(error)
        entries.append(entry)
    return {"entries": entries}
