"""What a step can change, the journal of each run's changes, and the lock.

The journal has the old content, which can hold keys, so it is private and stays on its node.

    <state directory>/runs/<run id>/run.json         the job, and whether it finished or was rolled back
    <state directory>/runs/<run id>/<sequence>.json  one change, written before the change is made

The lock is a lease: it lapses unless its run keeps renewing it, so a dead run blocks nobody for long. Every call
checks it again, so a run that has lost its lock stops. A run can renew it only where it is at work, so on a
control-plane node it asks for longer (`away`). Only a run that finds it idle on every node takes that over early.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import re
import threading
import time
from typing import TYPE_CHECKING, Any, Iterator, Union

from ._api import ApiError
from ._errors import ApiwireError, InputError, StepError
from ._files import digest, read_text, write_text
from ._parallel import describe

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
LIFETIME = 90
RENEWAL = 15
_FIELDS = ("id", "job", "holder", "token", "process")


if TYPE_CHECKING:
    from ._layout import Layout


class FileTarget:
    def __init__(self, path: str) -> None:
        self.name = path

    def read(self) -> list[Any]:
        try:
            return [read_text(self.name)]
        except FileNotFoundError:
            return [None]

    def replace(self, old: list[Any], new: list[Any]) -> None:
        if self.read() != old:
            raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
        if new[0] is None:
            os.unlink(self.name)
        else:
            write_text(self.name, new[0])


class ObjectTarget:
    def __init__(self, layout: Layout, path: str, fields: list[list[Any]]) -> None:
        self.api, self.name, self.fields = layout.open_api(), path, fields

    def _parts(self, found: Any) -> list[Any]:
        parts = []
        for field in self.fields:
            value = found
            for key in field:
                try:
                    value = value[key]
                except (LookupError, TypeError):
                    value = None
            parts.append(value)
        return parts

    def read(self) -> list[Any]:
        return self._parts(self.api.request("GET", self.name))

    def replace(self, old: list[Any], new: list[Any]) -> None:
        # Controllers write other fields all the time, so a conflict is retried while ours are untouched.
        for _ in range(5):
            found = self.api.request("GET", self.name)
            if self._parts(found) == new:
                return
            if self._parts(found) != old:
                raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
            version = found["metadata"]["resourceVersion"]
            patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
            patch += [_operation(*change) for change in zip(self.fields, old, new) if change[1] != change[2]]
            try:
                self.api.request("PATCH", f"{self.name}?fieldManager=apiwire", patch, "application/json-patch+json")
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        raise StepError(f"{self.name} keeps changing, and was left as it is")


def _operation(field: list[Any], old: Any, new: Any) -> dict[str, Any]:
    pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in field)
    if new is None:
        return {"op": "remove", "path": pointer}
    return {"op": "add" if old is None else "replace", "path": pointer, "value": new}


Target = Union[FileTarget, ObjectTarget]


def open_target(layout: Layout, spec: dict[str, Any]) -> Target:
    return FileTarget(spec["file"]) if "file" in spec else ObjectTarget(layout, spec["object"], spec["fields"])


def digests(parts: list[Any]) -> list[str]:
    return [digest(part) for part in parts]


if TYPE_CHECKING:
    from ._layout import Layout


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


def _path(state_dir: str) -> str:
    return os.path.join(state_dir, "lock.json")


def current_lock(state_dir: str) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ApiwireError, TypeError):
        lock = load_record(_path(state_dir))
        age = abs(time.time() - os.stat(_path(state_dir)).st_mtime)
        if lock and lock.keys() >= set(_FIELDS) and (left := LIFETIME + lock.get("away", 0) - age) > 0:
            return {**lock, "lapses_in": round(left), "idle": age >= LIFETIME}
    return None


def held_message(lock: dict[str, Any]) -> str:
    sooner = f", or for a run on every node once it has been idle for {LIFETIME} s" if lock.get("away") else ""
    return (
        f"{lock['holder']} holds the lock for {lock['job']} run {lock['id']}. If that run is dead, the lock lapses in "
        f"{lock['lapses_in']} s{sooner}; to clear it now, add -e apiwire_break_lock={lock['id']}"
    )


@contextlib.contextmanager
def locked(state_dir: str, run: dict[str, Any], release: bool) -> Iterator[None]:
    """Take or renew the lock for one call. `run["breaks"]` lists the tokens of locks that it may take over."""
    os.makedirs(state_dir, 0o700, exist_ok=True)
    descriptor = os.open(state_dir, os.O_RDONLY)
    stop = threading.Event()
    try:
        _wait_for_turn(descriptor, state_dir, run)
        lock = current_lock(state_dir) or {}
        if lock.get("token") != run["token"] or lock.get("away", 0) < run.get("away", 0):
            save_record(_path(state_dir), {key: run[key] for key in (*_FIELDS, "away") if key in run})
        threading.Thread(target=_renew, args=(_path(state_dir), stop), daemon=True).start()
        try:
            yield
        finally:
            if release:
                os.unlink(_path(state_dir))
    finally:
        stop.set()
        os.close(descriptor)


def _wait_for_turn(descriptor: int, state_dir: str, run: dict[str, Any]) -> None:
    # A step goes on after its controller has died, and must end before another run starts here.
    deadline = time.monotonic() + run["step_timeout"]
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            busy = False
        except BlockingIOError:
            busy = True
        lock = current_lock(state_dir)
        if lock and lock["token"] not in (run["token"], *run["breaks"]):
            raise StepError(held_message(lock))
        if not busy:
            return
        if time.monotonic() > deadline:
            raise StepError("a step of another run is still at work on this node")
        time.sleep(0.2)


def _renew(path: str, stop: threading.Event) -> None:
    while True:
        with contextlib.suppress(OSError):
            os.utime(path)  # Unlike a write, this works on a full disk.
        if stop.wait(RENEWAL):
            return
