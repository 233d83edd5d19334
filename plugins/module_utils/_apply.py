"""Carry out steps. Journal, change, restart, proof and restore are one call, so a lost connection splits nothing."""

from __future__ import annotations

import contextlib
import errno
import signal
import threading
import time
from typing import Any, Callable, TypedDict, cast

from ._actions import ACTIONS
from ._addresses import replace_addresses
from ._errors import ApiwireError, StepError
from ._files import CERTIFICATE, Edit, apply_edits
from ._journal import Action, Entry, Journal, Record, Run, Target, TargetSpec, Undo, digests, locked, open_target
from ._layout import Layout
from ._parallel import describe
from ._restarts import CrashLoop, Restarts
from ._workloads import pod_refusal

FAILURES = (OSError, ValueError, ApiwireError)


class Part(TypedDict, total=False):
    """What becomes of one part of a target. It has one of these keys."""

    edits: list[Edit]
    certificate: str
    # One for each of the file's, in their order. None leaves it as it is.
    certificates: list[str | None]
    # The new address for each old one, for a file whose text stays on its node.
    addresses: dict[str, str]
    value: Any


class _Parts(TypedDict):
    target: TargetSpec
    parts: list[Part]


class Change(_Parts, total=False):
    # The target must have these digests, or else those that an earlier step of the run has left.
    expect: list[str]
    follows: int


class _Step(TypedDict):
    sequence: int
    # For people. Nothing is decided by these three.
    title: str
    subject: str
    restarts: str | None
    # In the order in which they are carried out.
    checks: list[Action]
    change: Change | None
    reload: list[Action]
    prove: list[Action]
    # Whether a failed proof puts the old value back, and whether the process may fail to work afterwards.
    restore: bool
    forced: bool
    undo: Undo


class StepRequest(_Step, total=False):
    # In place of a change, the sequence of the entry whose old content comes back.
    undoes: int


class _Run(TypedDict):
    run: Run


class ApplyRequest(_Run, total=False):
    record: Record
    work: dict[str, int]
    steps: list[StepRequest]
    # Whether to give the lock back.
    release: bool
    # The API paths of DaemonSets, to learn whether each could make a new pod.
    admit: list[str]


class StepResult(TypedDict, total=False):
    sequence: int
    changed: bool
    error: str


class ApplyReply(TypedDict, total=False):
    # Those that were begun. The key is missing if the node's reply was lost.
    steps: list[StepResult]
    error: str
    # Of the DaemonSets to `admit`, why each could make no new pod.
    refused: dict[str, str]
    # Set on the controller, for a request that was left out after a failure.
    not_run: bool


def _new_part(old: Any, part: Part) -> Any:
    if "edits" in part:
        return apply_edits(old, part["edits"])
    if "addresses" in part:
        return replace_addresses(old, part["addresses"])
    if "certificate" in part:
        # Only the first block: a chain, or the kubelet's key, may follow it.
        return CERTIFICATE.sub(lambda _: part["certificate"].strip(), old, count=1)
    if "certificates" in part:
        blocks = iter(part["certificates"])
        return CERTIFICATE.sub(lambda block: (next(blocks, None) or block[0]).strip(), old)
    return part["value"]


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.filename:
        return describe(error)
    way_on = ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        way_on = ". Free some space on its disk and run again. A journal can move to another with apiwire_state_dir"
    return f"{error.filename}: {describe(error)}{way_on}"


class Worker:
    def __init__(self, layout: Layout, run: Run) -> None:
        self.layout, self.patience = layout, run["step_timeout"]
        self.journal = Journal(layout.state_dir, run["id"])
        self.changed = False

    def _do(self, specs: list[Action], **more: Any) -> None:
        for spec in specs:
            ACTIONS[spec["op"]](self.layout, {**spec, **more})

    def _load(self, reload: list[Action], prove: list[Action], restarts: Restarts) -> None:
        def is_loaded() -> None:
            restarts.observe()
            self._do(prove, since=since)
            restarts.prove()

        restarts.begin()
        since = time.time()
        self.changed = self.changed or any(spec["op"] != "hold" for spec in reload)
        self._do(reload)
        restarts.await_back_off()
        _await(is_loaded, self.patience + restarts.watch)

    def _save(self, entry: Entry) -> None:
        self.journal.save(entry["sequence"], entry)

    def perform(self, step: StepRequest) -> None:
        self.changed = False
        restarts = Restarts(self.layout, step["reload"], step["prove"])
        # A load balancer takes a moment to notice what the step before did.
        _await(lambda: self._do(step["checks"]), self.layout.seconds)
        restarts.check()
        if step["forced"]:
            restarts = Restarts(self.layout, [], [])
        if "undoes" in step:
            self._undo(step, restarts)
        elif step["change"]:
            self._change(step, step["change"], restarts)
        else:
            self._load(step["reload"], step["prove"], restarts)
        # The old value would only mean one more restart for these pods, so the new one stays.
        _await(restarts.settle, self.patience, pause=1)

    def _write(self, step: StepRequest, change: Change, target: Target, old: list[Any], new: list[Any]) -> Entry:
        """Returns the journal's entry. That says whether the write was made, since someone may make it by hand."""
        entry: Entry = {
            "sequence": step["sequence"],
            "title": step["title"],
            "subject": step["subject"],
            "undo": step["undo"],
            "target": change["target"],
            "content": old,
            "before": digests(old),
            "after": digests(new),
        }
        self._save({**entry, "written": False, "state": "started"})
        try:
            target.replace(old, new)
        except FAILURES:
            # A request that timed out may have been carried out.
            with contextlib.suppress(*FAILURES):
                if target.read() != new:
                    self._save({**entry, "written": False, "state": "undone"})
            raise
        self.changed = True
        self._save({**entry, "state": "started"})
        return entry

    def _change(self, step: StepRequest, change: Change, restarts: Restarts) -> None:
        undo = step["undo"]
        target = open_target(self.layout, change["target"])
        old = target.read()
        expected = change.get("expect") or (self.journal.load(change["follows"]) or {}).get("after")
        if digests(old) != expected:
            raise StepError(f"{target.name} has changed since it was read, and was left as it is. Run again")
        new = [_new_part(*pair) for pair in zip(old, change["parts"])]
        entry = self._write(step, change, target, old, new)
        try:
            self._load(step["reload"], step["prove"], restarts)
        except FAILURES as error:
            if not step["restore"]:
                raise StepError(f"{_explain(error)}. The new value stays, as the old one did not work") from None
            try:
                target.replace(new, old)
            except FAILURES as second:
                raise StepError(
                    f"{_explain(error)}. Restoring failed too: {_explain(second)}. "
                    f"The old content is in {self.journal.path(step['sequence'])}"
                ) from None
            restored = f"{_explain(error)}. {target.name} was restored"
            try:
                self._load(undo["reload"], undo["prove"], Restarts(self.layout, undo["reload"], undo["prove"]))
            except FAILURES as second:
                raise StepError(f"{restored}, which did not help: {_explain(second)}") from None
            self._save({**entry, "state": "undone"})
            raise StepError(restored) from None
        self._save({**entry, "state": "done"})

    def _undo(self, step: StepRequest, restarts: Restarts) -> None:
        entry = cast("Entry | None", self.journal.load(step["undoes"]))
        if entry is None:
            raise StepError(f"{self.journal.path(step['undoes'])} is gone")
        target = open_target(self.layout, entry["target"])
        now = target.read()
        if digests(now) == entry["after"]:
            target.replace(now, entry["content"])
            self.changed = True
        elif digests(now) != entry["before"]:
            raise StepError(f"{target.name} has been changed by someone else, and was left as it is")
        self._load(step["reload"], step["prove"], restarts)
        self._save({**entry, "state": "undone"})


def _await(holds: Callable[[], None], seconds: float, pause: float = 0.25) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return holds()
        except FAILURES as error:
            if isinstance(error, CrashLoop) or time.monotonic() > deadline:
                raise
            time.sleep(pause)


def apply(layout: Layout, request: ApplyRequest) -> ApplyReply:
    """Perform the request's steps in order, under the lock, and stop at the first that fails."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A cut SSH connection must not end a step half way.
    run = request["run"]
    results: list[StepResult] = []
    try:
        worker = Worker(layout, run)
        with locked(layout.state_dir, run, request.get("release", False)):
            if "record" in request:
                worker.journal.update_record(request["record"], request.get("work", {}))
            for step in request.get("steps", []):
                result: StepResult = {"sequence": step["sequence"]}
                results.append(result)
                try:
                    worker.perform(step)
                except FAILURES as error:
                    result.update({"error": _explain(error), "changed": worker.changed})
                    return {"steps": results, "error": _explain(error)}
                result["changed"] = worker.changed
    except FAILURES as error:
        return {"steps": results, "error": _explain(error)}
    refusals = {path: pod_refusal(layout, path) for path in request.get("admit", [])}
    return {"steps": results, "refused": {path: str(error) for path, error in refusals.items() if error}}
