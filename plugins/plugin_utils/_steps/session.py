"""A run that writes: its lock, its record in the journals, and the account of what it did."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...module_utils._errors import StepError
from ...module_utils._lock import held_message
from .._cluster.cluster import Cluster
from .._cluster.runs import journals
from .._context import Context
from .._rounds import CONTROLLER, Conversation, Replies, Round, read
from .._topology.model import some
from .model import Phase
from .schedule import Scheduled, Wave


class Session:
    def __init__(self, context: Context, run_id: str, last_sequence: int = 0) -> None:
        self.context, self.run_id, self.last_sequence = context, run_id, last_sequence
        self.attempted: list[tuple[Scheduled, str]] = []
        self.changed = False
        self._locked: list[str] = []
        self._breaks: list[str] = []

    @property
    def changes(self) -> list[dict[str, Any]]:
        """As the report lists them."""
        return [_change(one, status) for one, status in self.attempted]

    def _request(self, **more: Any) -> dict[str, Any]:
        context = self.context
        run = {"id": self.run_id, "job": context.job, "holder": context.holder, "process": context.process}
        patience = context.settings.step_timeout
        return {"run": {**run, "token": context.run_id, "breaks": self._breaks, "step_timeout": patience}, **more}

    def check_locks(self, cluster: Cluster) -> Conversation[None]:
        """Refuse to start beside a live run. A lock whose run died on this controller is taken over at once."""
        locks = {lock["token"]: lock for found in journals(cluster).values() if (lock := found["lock"])}
        locks = {token: lock for token, lock in locks.items() if token not in (self.context.run_id, *self._breaks)}
        questions = {token: {"op": "has_ended", "process": lock["process"]} for token, lock in locks.items()}
        answers = yield from read("See whether the lock's run is alive", {CONTROLLER: questions} if locks else {})
        for token, lock in locks.items():
            if not (answers[CONTROLLER][token].get("ended") or lock["id"] == self.context.settings.break_lock):
                raise StepError(f"Nothing was changed: {held_message(lock)}")
            self._breaks.append(token)

    def perform(self, cluster: Cluster, waves: list[Wave], record: dict[str, Any]) -> Conversation[None]:
        """Run the waves in order, and raise StepError at the first that fails. Check mode only lists them."""
        self.last_sequence = max([self.last_sequence, *(one.request["sequence"] for wave in waves for one in wave)])
        if self.context.check_mode:
            self.attempted += [(one, "planned") for wave in waves for one in wave if one.step.phase is not Phase.GATE]
            return
        yield from self.check_locks(cluster)
        # Any two runs share a control-plane node, so the lock there keeps them apart.
        places = [*(node.name for node in cluster.control_plane), *(one.place for wave in waves for one in wave)]
        places = list(dict.fromkeys([*self._locked, *places]))
        self._locked, record = places, {**record, "planned": self.last_sequence}
        rounds = [Round("Take the lock", dict.fromkeys(places, self._request(record=record)), writes=True)]
        rounds += [self._round(wave) for wave in waves]
        replies = yield rounds
        failures = list(_failures("Taking the lock", replies[0]))
        for wave, replied in zip(waves, replies[1:], strict=True):
            self._account(wave, replied)
            failures += _failures(_title(wave), replied)
        if failures:
            raise StepError(" ".join(failures))

    def _round(self, wave: Wave) -> Round:
        steps: dict[str, list[dict[str, Any]]] = {}
        for one in wave:
            steps.setdefault(one.place, []).append(one.request)
        title = f"{_title(wave)}, on {some(list(steps))}"
        return Round(title, {place: self._request(steps=listed) for place, listed in steps.items()}, writes=True)

    def _account(self, wave: Wave, replies: Replies) -> None:
        for one in wave:
            reply = replies[one.place]
            result = next(
                (step for step in reply.get("steps", []) if step["sequence"] == one.request["sequence"]), None
            )
            # A call whose reply was lost may have done its work.
            lost = "steps" not in reply and not reply.get("not_run")
            if one.step.phase is not Phase.GATE and (result or lost):
                self.changed = self.changed or bool(result and result["changed"])
                self.attempted.append((one, "unknown" if result is None else "failed" if "error" in result else "done"))

    def adopt(self, cluster: Cluster) -> Conversation[None]:
        """Take over a run that was cut short after its last step, so that it can be closed."""
        if not self._locked and not self.context.check_mode:
            yield from self.check_locks(cluster)
            self._locked = [place for place, found in journals(cluster).items() if _knows(found, self.run_id)]

    def close(self, record: dict[str, Any]) -> Conversation[None]:
        """Give the lock back. One that cannot be given back lapses."""
        if self._locked:
            request = self._request(release=True, record=record)
            yield [Round("Release the lock", dict.fromkeys(self._locked, request), writes=True)]
            self._locked = []


def _knows(journal: dict[str, Any], run_id: str) -> bool:
    return any(run["id"] == run_id for run in journal["runs"])


def _title(wave: Wave) -> str:
    titles = list(dict.fromkeys(one.step.title for one in wave))
    return "; ".join(titles[:3]) + (f"; and {len(titles) - 3} more" if len(titles) > 3 else "")


def _failures(title: str, replies: Replies) -> Iterable[str]:
    places: dict[str, list[str]] = {}
    for place, reply in replies.items():
        if "error" in reply and not reply.get("not_run"):
            places.setdefault(reply["error"].rstrip("."), []).append(place)
    return [f'Stopped at "{title}" on {some(hosts)}: {why}.' for why, hosts in list(places.items())[:5]]


def _change(one: Scheduled, status: str) -> dict[str, Any]:
    step = one.step
    return {
        "title": step.title,
        "subject": step.subject,
        "host": one.place,
        "before": step.before,
        "after": step.after,
        "restarts": step.reload.restarts,
        "status": status,
    }
