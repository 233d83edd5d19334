"""Take a step. Journal, change, restart, proof and restore are one call, so a lost connection splits nothing."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable, Mapping, cast

from ._actions import USUAL_ACTIONS
from ._addresses import replace_addresses
from ._errors import StepError
from ._files import CERTIFICATE, apply_edits
from ._journal import Action, Entry, Journal, Run, digests
from ._layout import Layout
from ._restarts import CrashLoop, Restarts
from ._steps import FAILURES, Change, Part, StepRequest, explain
from ._targets import Target, open_target


def _actions_for(steps: list[StepRequest]) -> Mapping[str, Callable[[Layout, Any], None]]:
    """Before the first write, so that no step waits for an import."""
    holders: list[Any] = [*steps, *(step["undo"] for step in steps)]
    ops = {spec["op"] for holder in holders for key in ("checks", "reload", "prove") for spec in holder.get(key, [])}
    if ops.issubset(USUAL_ACTIONS):
        return USUAL_ACTIONS
    from ._all_actions import ACTIONS

    return ACTIONS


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


class Worker:
    def __init__(self, layout: Layout, run: Run, steps: list[StepRequest]) -> None:
        self._actions = _actions_for(steps)
        self.layout, self.patience = layout, run["step_timeout"]
        self.journal = Journal(layout.state_dir, run["id"])
        self.changed = False

    def _do(self, specs: list[Action], **more: Any) -> None:
        for spec in specs:
            self._actions[spec["op"]](self.layout, {**spec, **more})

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
                raise StepError(f"{explain(error)}. The new value stays, as the old one did not work") from None
            try:
                target.replace(new, old)
            except FAILURES as second:
                raise StepError(
                    f"{explain(error)}. Restoring failed too: {explain(second)}. "
                    f"The old content is in {self.journal.path(step['sequence'])}"
                ) from None
            restored = f"{explain(error)}. {target.name} was restored"
            try:
                self._load(undo["reload"], undo["prove"], Restarts(self.layout, undo["reload"], undo["prove"]))
            except FAILURES as second:
                raise StepError(f"{restored}, which did not help: {explain(second)}") from None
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
