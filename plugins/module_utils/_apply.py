"""Carry out steps. Journal, change, restart, proof and restore are one call, so a lost connection splits nothing."""

from __future__ import annotations

import contextlib
import errno
import signal
import threading
import time
from typing import Any, Callable

from ._actions import ACTIONS, Action
from ._errors import ApiwireError, StepError
from ._files import CERTIFICATE, apply_edits
from ._journal import Journal, Target, digests, locked, open_target
from ._layout import Layout
from ._parallel import describe
from ._restarts import CrashLoop, Restarts
from ._workloads import pod_refusal

FAILURES = (OSError, ValueError, ApiwireError)


def _new_part(old: Any, part: dict[str, Any]) -> Any:
    if "edits" in part:
        return apply_edits(old, part["edits"])
    if "certificate" in part:
        # Only the first block: a chain, or the kubelet's key, may follow it.
        return CERTIFICATE.sub(lambda _: part["certificate"].strip(), old, count=1)
    return part["value"]


def _explain(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.filename:
        return describe(error)
    way_on = ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        way_on = ". Free some space on its disk and run again. A journal can move to another with apiwire_state_dir"
    return f"{error.filename}: {describe(error)}{way_on}"


class Worker:
    def __init__(self, layout: Layout, run: dict[str, Any], actions: dict[str, Action]) -> None:
        self.layout, self.actions, self.patience = layout, actions, run["step_timeout"]
        self.journal = Journal(layout.state_dir, run["id"])
        self.changed = False

    def _do(self, specs: list[dict[str, Any]], **more: Any) -> None:
        for spec in specs:
            self.actions[spec["op"]](self.layout, {**spec, **more})

    def _load(self, reload: list[dict[str, Any]], prove: list[dict[str, Any]], restarts: Restarts) -> None:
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

    def _mark(self, entry: dict[str, Any], state: str) -> None:
        self.journal.save(entry["sequence"], {**entry, "state": state})

    def perform(self, step: dict[str, Any]) -> None:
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
            self._change(step, restarts)
        else:
            self._load(step["reload"], step["prove"], restarts)
        # The old value would only mean one more restart for these pods, so the new one stays.
        _await(restarts.settle, self.patience, pause=1)

    def _write(self, step: dict[str, Any], target: Target, old: list[Any], new: list[Any]) -> dict[str, Any]:
        """Returns the journal's entry. That says whether the write was made, since someone may make it by hand."""
        entry = {key: step[key] for key in ("sequence", "title", "subject", "undo")}
        entry.update(target=step["change"]["target"], content=old, before=digests(old), after=digests(new))
        self._mark({**entry, "written": False}, "started")
        try:
            target.replace(old, new)
        except FAILURES:
            # A request that timed out may have been carried out.
            with contextlib.suppress(*FAILURES):
                if target.read() != new:
                    self._mark({**entry, "written": False}, "undone")
            raise
        self.changed = True
        self._mark(entry, "started")
        return entry

    def _change(self, step: dict[str, Any], restarts: Restarts) -> None:
        change, undo = step["change"], step["undo"]
        target = open_target(self.layout, change["target"])
        old = target.read()
        expected = change.get("expect") or (self.journal.load(change["follows"]) or {}).get("after")
        if digests(old) != expected:
            raise StepError(f"{target.name} has changed since it was read, and was left as it is. Run again")
        new = [_new_part(*pair) for pair in zip(old, change["parts"])]
        entry = self._write(step, target, old, new)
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
            self._mark(entry, "undone")
            raise StepError(restored) from None
        self._mark(entry, "done")

    def _undo(self, step: dict[str, Any], restarts: Restarts) -> None:
        entry = self.journal.load(step["undoes"])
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
        self._mark(entry, "undone")


def _await(holds: Callable[[], None], seconds: float, pause: float = 0.25) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return holds()
        except FAILURES as error:
            if isinstance(error, CrashLoop) or time.monotonic() > deadline:
                raise
            time.sleep(pause)


def apply(layout: Layout, request: dict[str, Any], actions: dict[str, Action] = ACTIONS) -> dict[str, Any]:
    """Perform the request's steps in order, under the lock, and stop at the first that fails."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A cut SSH connection must not end a step half way.
    run, results = request["run"], []
    try:
        worker = Worker(layout, run, actions)
        with locked(layout.state_dir, run, request.get("release", False)):
            if "record" in request:
                worker.journal.update_record(request["record"], request.get("work", {}))
            for step in request.get("steps", []):
                result = {"sequence": step["sequence"]}
                results.append(result)
                try:
                    worker.perform(step)
                except FAILURES as error:
                    result.update(error=_explain(error), changed=worker.changed)
                    return {"steps": results, "error": _explain(error)}
                result["changed"] = worker.changed
    except FAILURES as error:
        return {"steps": results, "error": _explain(error)}
    refusals = {path: pod_refusal(layout, path) for path in request.get("admit", [])}
    return {"steps": results, "refused": {path: str(error) for path, error in refusals.items() if error}}
