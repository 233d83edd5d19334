"""Carry out steps. Journal, change, restart, proof and restore are one call, so a lost connection splits nothing."""

from __future__ import annotations

import signal
import threading
import time
from typing import Any

from ._actions import ACTIONS, Action
from ._edits import apply_edits
from ._errors import ApiwireError, StepError
from ._files import CERTIFICATE
from ._journal import Journal
from ._layout import Layout
from ._lock import locked
from ._parallel import describe
from ._targets import digests, open_target

FAILURES = (OSError, ValueError, ApiwireError)


def _new_part(old: Any, part: dict[str, Any]) -> Any:
    if "edits" in part:
        return apply_edits(old, part["edits"])
    if "certificate" in part:
        # Only the first block: a chain, or the kubelet's key, may follow it.
        return CERTIFICATE.sub(lambda _: part["certificate"].strip(), old, count=1)
    return part["value"]


class Worker:
    def __init__(self, layout: Layout, run: dict[str, Any], actions: dict[str, Action]) -> None:
        self.layout, self.actions, self.patience = layout, actions, run["step_timeout"]
        self.journal = Journal(layout.state_dir, run["id"])
        self.changed = False

    def _do(self, specs: list[dict[str, Any]], **more: Any) -> None:
        for spec in specs:
            self.actions[spec["op"]](self.layout, {**spec, **more})

    def _await(self, specs: list[dict[str, Any]], seconds: float, **more: Any) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self._do(specs, **more)
            except FAILURES:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)

    def _load(self, reload: list[dict[str, Any]], prove: list[dict[str, Any]]) -> None:
        since = time.time()
        self.changed = self.changed or any(spec["op"] != "hold" for spec in reload)
        self._do(reload)
        self._await(prove, self.patience, since=since)

    def _mark(self, entry: dict[str, Any], state: str) -> None:
        self.journal.save(entry["sequence"], {**entry, "state": state})

    def perform(self, step: dict[str, Any]) -> None:
        self.changed = False
        # A load balancer takes a moment to notice what the step before did.
        self._await(step["checks"], self.layout.seconds)
        if "undoes" in step:
            self._undo(step)
        elif step["change"]:
            self._change(step)
        else:
            self._load(step["reload"], step["prove"])

    def _change(self, step: dict[str, Any]) -> None:
        change = step["change"]
        target = open_target(self.layout, change["target"])
        old = target.read()
        expected = change.get("expect") or (self.journal.load(change["follows"]) or {}).get("after")
        if digests(old) != expected:
            raise StepError(f"{target.name} has changed since it was read, and was left as it is. Run again")
        new = [_new_part(*pair) for pair in zip(old, change["parts"])]
        entry = {key: step[key] for key in ("sequence", "title", "subject", "undo")}
        entry.update(target=change["target"], content=old, before=digests(old), after=digests(new))
        self._mark(entry, "started")
        target.replace(old, new)
        self.changed = True
        try:
            self._load(step["reload"], step["prove"])
        except FAILURES as error:
            if not step["restore"]:
                raise StepError(f"{describe(error)}. The new value stays, as the old one did not work") from None
            try:
                target.replace(new, old)
                self._load(step["undo"]["reload"], step["undo"]["prove"])
            except FAILURES as second:
                raise StepError(
                    f"{describe(error)}. Restoring failed too: {describe(second)}. "
                    f"The old content is in {self.journal.path(step['sequence'])}"
                ) from None
            self._mark(entry, "undone")
            raise StepError(f"{describe(error)}. {target.name} was restored") from None
        self._mark(entry, "done")

    def _undo(self, step: dict[str, Any]) -> None:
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
        self._load(step["reload"], step["prove"])
        self._mark(entry, "undone")


def apply(layout: Layout, request: dict[str, Any], actions: dict[str, Action] = ACTIONS) -> dict[str, Any]:
    """Perform the request's steps in order, under the lock, and stop at the first that fails."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A cut SSH connection must not end a step half way.
    run, results = request["run"], []
    try:
        worker = Worker(layout, run, actions)
        with locked(layout.state_dir, run, request.get("release", False)):
            if "record" in request:
                worker.journal.save("run", {**(worker.journal.load("run") or {}), **request["record"]})
            for step in request.get("steps", []):
                result = {"sequence": step["sequence"]}
                results.append(result)
                try:
                    worker.perform(step)
                except FAILURES as error:
                    result.update(error=describe(error), changed=worker.changed)
                    return {"steps": results, "error": describe(error)}
                result["changed"] = worker.changed
    except FAILURES as error:
        return {"steps": results, "error": describe(error)}
    return {"steps": results}
