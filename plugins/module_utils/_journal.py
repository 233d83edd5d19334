"""The journal of each run's changes, and the lock.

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
from typing import Any, Iterator, Literal, Mapping, TypedDict, cast

from ._errors import ApiwireError, InputError, StepError
from ._files import digest, write_text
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
    "moved": list,
    "planned": int,
    "work": dict,
    "later": dict,
}
_ENTRY = {
    **dict.fromkeys(("title", "subject", "state"), str),
    **dict.fromkeys(("content", "before", "after"), list),
    **dict.fromkeys(("target", "undo"), dict),
    "sequence": int,
}
_UNDO = {"phase", "before", "after", "checks", "reload", "prove", "restarts"}
_FEW_PLACES = 20
LIFETIME = 90
RENEWAL = 15
_FIELDS = ("id", "job", "holder", "token", "process")


class _Op(TypedDict):
    # A key of ACTIONS in _all_actions.py.
    op: str


class Action(_Op, total=False):
    """A check, a restart or a proof, with the arguments that its `op` takes."""

    # A connection.
    server: str
    servers: list[str]
    server_name: str | None
    ca: str
    credential: str | None
    samples: int
    proxy: str | None
    # A file, or a path of the API.
    path: str
    paths: list[str]
    # A process on the node.
    process: str
    unit: str
    verb: str
    port: int
    flag: str
    value: str | None
    # The ids of service account keys.
    keys: list[str]
    # A static pod's container.
    pod: str
    container: str
    mount: str
    grace: int
    # This node's pod of a DaemonSet, the server that it will load, and why it must not be deleted.
    namespace: str
    daemonset: str
    node: str
    loads: str
    in_place: str
    # A rollout, and the pods that a Service must no longer lead to.
    subject: str
    spare: int
    seconds: int
    pods: list[str]
    # When the step's restart began. The node adds it for a proof.
    since: float


class TargetSpec(TypedDict, total=False):
    """A file, which has one part, or an object's API path and the keys to each of its parts."""

    file: str
    # The file is renamed, and not edited.
    aside: bool
    object: str
    fields: list[list[Any]]
    # Or an entry of etcd's member list: the data directory of the member here that is asked, and the entry's id.
    etcd: str
    member: str


class Remembered(TypedDict, total=False):
    """What a rollback must weigh before it brings the old value back."""

    # The server that `client` would return to.
    client: str
    server: str | None
    # Why the old value must not come back unless forced.
    refuse: str
    # When the old certificate expires, and the SANs that it lacks.
    expires: float
    added: list[str]
    # By its identity, when each CA that was replaced ends. A process that is older than the entry still holds it.
    authorities: dict[str, float]
    # The host whose address changed, with the old and the new one; whether that was the endpoint, and etcd was down.
    moved: list[str]
    was_endpoint: bool
    in_outage: bool


class Undo(Remembered):
    phase: str
    # The value as the diff shows it.
    before: str | None
    after: str | None
    together: bool
    # How the old value is loaded again.
    checks: list[Action]
    reload: list[Action]
    prove: list[Action]
    restarts: str | None


class _Write(TypedDict):
    sequence: int
    title: str
    subject: str
    undo: Undo
    target: TargetSpec
    # The digests of the target's parts.
    before: list[str]
    after: list[str]


class Entry(_Write, total=False):
    state: Literal["started", "done", "undone"]
    # False until the write is known to have been made.
    written: bool
    # The old parts, which stay on the node.
    content: list[Any]
    # In their place the controller gets the digests of what the target has now, or why it cannot be read.
    now: list[str]
    error: str


class Record(TypedDict, total=False):
    """run.json. A request gives only the fields that change."""

    job: str
    state: str
    began: float
    endpoint: str | None
    # The nodes that had an API server when it began.
    api_servers: list[str]
    # Where it has entries, and the servers that its clients have left.
    places: list[str]
    left: list[str]
    # The hosts that it moves, each with its old and its new address.
    moved: list[list[str]]
    # The highest sequence that was handed out, and by a key for each write on this node, its sequence.
    planned: int
    work: dict[str, int]
    # On the control plane: by worker, the keys of its writes, if it gets its own record only at the gate.
    later: dict[str, list[str]]


class Summary(Record, total=False):
    """What one node tells of a run."""

    id: str
    # The highest sequence among its entries, and the keys of the writes that are still to be made.
    last: int
    pending: list[str]
    # In place of a long list of `places`, its length.
    place_count: int
    error: str


class _Holder(TypedDict):
    id: str
    job: str
    # A name to show, and what identifies the process on its controller.
    holder: str
    process: dict[str, Any]
    # A run that is resumed keeps its id, and has a new token.
    token: str
    away: int


class Run(_Holder):
    """The run that a request belongs to."""

    # The tokens of the locks that it may take over.
    breaks: list[str]
    step_timeout: int


class Lock(_Holder):
    lapses_in: int
    idle: bool


def digests(parts: list[Any]) -> list[str]:
    return [digest(part) for part in parts]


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


def save_record(path: str, record: Mapping[str, Any]) -> None:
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

    def save(self, name: int | str, record: Entry | Record) -> None:
        os.makedirs(os.path.dirname(self.directory), 0o700, exist_ok=True)
        os.makedirs(self.directory, 0o700, exist_ok=True)
        save_record(self.path(name), record)

    def sequences(self) -> list[int]:
        names = os.listdir(self.directory) if os.path.isdir(self.directory) else []
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"[0-9]+\.json", name))

    def record(self) -> Record:
        record = self.load("run") or {}
        is_sound = all(isinstance(record[key], kind) for key, kind in _RECORD.items() if key in record)
        if not is_sound or record.get("state", STATES[0]) not in STATES:
            raise Damaged(f"{self.path('run')} is damaged")
        return cast(Record, record)

    def update_record(self, fields: Record, work: dict[str, int]) -> None:
        """`work` gives the sequence of each write that is planned here."""
        try:
            record = self.record()
        except Damaged:
            os.replace(self.path("run"), self.path("run") + ".damaged")
            record = {}
        updated: Record = {**record, **fields, "work": {**record.get("work", {}), **work}}
        self.save("run", updated)

    def entry(self, sequence: int) -> Entry:
        """Its old content is checked against the digests, since a rollback writes that."""
        entry = self.load(sequence) or {}
        is_sound = all(isinstance(entry.get(key), kind) for key, kind in _ENTRY.items())
        if not (is_sound and entry["undo"].keys() >= _UNDO and digests(entry["content"]) == entry["before"]):
            raise Damaged(f"{self.path(sequence)} is damaged")
        return cast(Entry, entry)

    def is_pending(self, sequence: int) -> bool:
        """The write was never made, or was taken back."""
        entry = self.load(sequence)
        return entry is None or entry.get("state") == "undone" or entry.get("written") is False


def _summary(journal: Journal) -> Summary:
    try:
        record: Summary = {**journal.record()}
        work = record.pop("work", {})
        if record.get("state") != "started":
            record.pop("later", None)
    except (OSError, ApiwireError) as error:
        return {"error": describe(error)}
    with contextlib.suppress(OSError, ApiwireError):
        if record.get("state") == "started":
            record["pending"] = [key for key, sequence in work.items() if journal.is_pending(sequence)]
    return record if record else {"error": f"{journal.path('run')} is missing"}


def run_summaries(state_dir: str) -> list[Summary]:
    summaries: list[Summary] = []
    for directory in sorted(glob.glob(os.path.join(glob.escape(state_dir), "runs", "*"))):
        run_id = os.path.basename(directory)
        if RUN_ID.fullmatch(run_id):
            journal = Journal(state_dir, run_id)
            summaries.append({**_summary(journal), "id": run_id, "last": max(journal.sequences(), default=0)})
    return summaries


def brief(summary: Summary) -> Summary:
    """Every node's record lists every place of its run, which a large cluster must not send once for each node."""
    shorter = summary.copy()
    if len(summary.get("places", [])) > _FEW_PLACES:
        shorter["place_count"] = len(shorter.pop("places"))
    return shorter


def _path(state_dir: str) -> str:
    return os.path.join(state_dir, "lock.json")


def current_lock(state_dir: str) -> Lock | None:
    with contextlib.suppress(OSError, ApiwireError, TypeError):
        lock = load_record(_path(state_dir))
        age = abs(time.time() - os.stat(_path(state_dir)).st_mtime)
        if lock and lock.keys() >= set(_FIELDS) and (left := LIFETIME + lock.get("away", 0) - age) > 0:
            return cast(Lock, {**lock, "lapses_in": round(left), "idle": age >= LIFETIME})
    return None


def locked_message(lock: Lock) -> str:
    sooner = f", or for a run on every node once it has been idle for {LIFETIME} s" if lock.get("away") else ""
    return (
        f"{lock['holder']} holds the lock for {lock['job']} run {lock['id']}. If that run is dead, the lock lapses in "
        f"{lock['lapses_in']} s{sooner}; to clear it now, add -e apiwire_break_lock={lock['id']}"
    )


@contextlib.contextmanager
def locked(state_dir: str, run: Run, release: bool) -> Iterator[None]:
    """Take or renew the lock for one call."""
    os.makedirs(state_dir, 0o700, exist_ok=True)
    descriptor = os.open(state_dir, os.O_RDONLY)
    stop = threading.Event()
    try:
        _wait_for_turn(descriptor, state_dir, run)
        lock = current_lock(state_dir)
        if not lock or lock["token"] != run["token"] or lock.get("away", 0) < run.get("away", 0):
            save_record(_path(state_dir), {key: value for key, value in run.items() if key in (*_FIELDS, "away")})
        threading.Thread(target=_renew, args=(_path(state_dir), stop), daemon=True).start()
        try:
            yield
        finally:
            if release:
                os.unlink(_path(state_dir))
    finally:
        stop.set()
        os.close(descriptor)


def _wait_for_turn(descriptor: int, state_dir: str, run: Run) -> None:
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
            raise StepError(locked_message(lock))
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
