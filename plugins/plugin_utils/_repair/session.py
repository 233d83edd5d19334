"""A run that writes: its lock, its record in the journals, and the account of its steps.

Every job and every rollback passes through here, so the rules of repair that concern a whole run are kept here.
Those about a single restart are kept on the node, in module_utils/_restarts.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from ...module_utils._apply import ApplyReply, ApplyRequest
from ...module_utils._errors import StepError
from ...module_utils._files import digest
from ...module_utils._journal import Action, Record, Run, locked_message
from ...module_utils._steps import StepRequest
from .._base.rounds import CONTROLLER, Conversation, Round, read
from .._base.text import some
from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.runs import NodeJournal, PastRun, journals, runs
from .._cluster.servers import absent_nodes
from .gates import api_server_nodes, losses
from .model import STORED_PHASES, Attempt, Hooks, Phase, Scheduled, Step, Wave


def status_of(step: StepRequest, reply: ApplyReply) -> str | None:
    """None for a step that was not begun, and for a gate, which changes nothing."""
    if step["undo"]["phase"] == STORED_PHASES[Phase.GATE] or reply.get("not_run"):
        return None
    # A call whose reply was lost may have done its work.
    if "steps" not in reply:
        return "unknown"
    result = next((result for result in reply["steps"] if result["sequence"] == step["sequence"]), None)
    if result is None:
        return None
    return "failed" if "error" in result else "done"


def has_changed(reply: Mapping[str, Any]) -> bool:
    return any(result["changed"] for result in cast(ApplyReply, reply).get("steps", []))


def as_change(place: str, step: StepRequest, status: str) -> dict[str, Any]:
    """As the report lists it."""
    return {
        "title": step["title"],
        "subject": step["subject"],
        "host": place,
        "before": step["undo"]["before"],
        "after": step["undo"]["after"],
        "restarts": step["restarts"],
        "status": status,
    }


def changes_in(calls: Iterable[tuple[str, dict[str, Any], dict[str, Any]]]) -> list[dict[str, Any]]:
    """Each call is a place, its request and its reply."""
    return [
        as_change(place, step, status)
        for place, request, reply in calls
        for step in cast(ApplyRequest, request).get("steps", [])
        if (status := status_of(step, cast(ApplyReply, reply)))
    ]


def unexpected(error: Exception) -> str:
    return (
        f"The run stopped at something that it did not expect: {type(error).__name__}: {error}. "
        "Run verify, and report this with its snapshot.json."
    )


def work_key(step: Step) -> str:
    """What tells one write from another, from one run to the next."""
    return digest([step.place, step.phase, step.subject])[:16]


class _Writes(NamedTuple):
    """A round that writes, with its requests by place."""

    title: str
    requests: dict[str, ApplyRequest]
    wave: tuple[int, int] | None = None


def _send(rounds: list[_Writes]) -> Conversation[list[dict[str, ApplyReply]]]:
    replies = yield [Round(title, cast(dict[str, Any], requests), True, wave) for title, requests, wave in rounds]
    return cast(list[dict[str, ApplyReply]], replies)


class Session:
    def __init__(
        self,
        context: Context,
        hooks: Hooks,
        run_id: str,
        last_sequence: int = 0,
        servers_then: Iterable[str] | None = None,
    ) -> None:
        """For a rollback, `servers_then` names the nodes that had an API server when its run began."""
        self.context, self.run_id, self.last_sequence = context, run_id, last_sequence
        self.attempted: list[Attempt] = []
        self.changed = False
        self.warnings: list[str] = []
        self._hooks, self._servers_then = hooks, servers_then
        self._locked: list[str] = []
        self._breaks: list[str] = []

    @property
    def changes(self) -> list[dict[str, Any]]:
        return [as_change(planned.place, planned.request, status) for planned, status in self.attempted]

    def _run(self, away: int = 0) -> Run:
        context = self.context
        return {
            "id": self.run_id,
            "job": context.job,
            "holder": context.holder,
            "process": context.process,
            "token": context.run_id,
            "breaks": self._breaks,
            "step_timeout": context.settings.step_timeout,
            "away": away,
        }

    def check_locks(self, cluster: Cluster) -> Conversation[None]:
        """Refuse to start beside a live run. A lock whose run died on this controller is taken over at once."""
        taken = [lock for journal in journals(cluster).values() if (lock := journal["lock"])]
        locks = {lock["token"]: lock for lock in taken if lock["token"] not in (self.context.run_id, *self._breaks)}
        # A live run renews its lock wherever it is at work.
        active = {lock["token"] for lock in taken if not lock["idle"]}
        sees_all = bool(self.context.listed) and not absent_nodes(cluster)
        questions = {token: {"op": "has_ended", "process": lock["process"]} for token, lock in locks.items()}
        answers = yield from read("See whether the lock's run is alive", {CONTROLLER: questions} if locks else {})
        for token, lock in locks.items():
            is_dead = answers[CONTROLLER][token].get("ended") or (sees_all and token not in active)
            if not (is_dead or lock["id"] == self.context.settings.break_lock):
                raise StepError(f"Nothing was changed: {locked_message(lock)}")
            self._breaks.append(token)

    def _keep_available(self, cluster: Cluster, waves: list[Wave]) -> None:
        """A rollback may bring back a weak point that the cluster had, but only if that is still the same cluster."""
        lost = losses(cluster, self._hooks, (planned.step for planned in _all(waves)))
        if not lost:
            return
        why = "; ".join(loss.what for loss in lost[:5]) + (f"; and {len(lost) - 5} more" if len(lost) > 5 else "")
        joined = sorted(api_server_nodes(cluster).difference(self._servers_then or ()))
        if (joined or lost[0].is_outage) and not self.context.settings.force:
            if joined and self._servers_then is not None:
                why += f". Since that run, the control plane has gained {some(joined)}"
            raise StepError(
                f"{'No more' if self.attempted else 'Nothing'} was changed, as the cluster would be less available: "
                f"{why}. To go on all the same, add -e apiwire_force=true"
            )
        self.warnings.append(f"This leaves the cluster less available: {why}.")

    def perform(self, cluster: Cluster, waves: list[Wave], record: Record) -> Conversation[None]:
        """Run the waves in order, and raise StepError at the first that fails. Check mode only lists them."""
        self._keep_available(cluster, waves)
        self.last_sequence = max([self.last_sequence, *(planned.request["sequence"] for planned in _all(waves))])
        if self.context.check_mode:
            self.attempted += [(planned, "planned") for planned in _all(waves) if planned.step.phase is not Phase.GATE]
            return
        yield from self.check_locks(cluster)
        lock, at_the_gate = self._lock_round(cluster, waves, {**record, "planned": self.last_sequence})
        ahead, paths = [lock], _daemonsets(waves)
        if why := self._hooks.why_no_new_pod(cluster):
            waves = _keeping_pods(waves, dict.fromkeys(paths, why))
        elif paths:
            via = cluster.snapshot.api["via"]
            lock.requests.setdefault(via, {"run": self._run()})["admit"] = paths
            self._locked, ahead = list(lock.requests), []
            (replied,) = yield from _send([lock])
            _raise(_failures(lock.title, replied))
            waves = _keeping_pods(waves, replied[via]["refused"])
        rounds = [self._round(wave, number, len(waves)) for number, wave in enumerate(waves, 1)]
        gate = _first_gate(waves)
        for place, request in at_the_gate.items():
            rounds[gate].requests[place].update(request)
        replies = yield from _send([*ahead, *rounds])
        self._locked += [place for place in at_the_gate if not replies[len(ahead) + gate][place].get("not_run")]
        for wave, replied in zip(waves, replies[len(ahead) :], strict=True):
            self.changed = self.changed or any(map(has_changed, replied.values()))
            for planned in wave:
                if status := status_of(planned.request, replied[planned.place]):
                    self.attempted.append((planned, status))
        titles = [*(before.title for before in ahead), *map(_title, waves)]
        _raise(why for title, replied in zip(titles, replies, strict=True) for why in _failures(title, replied))

    def _lock_round(
        self, cluster: Cluster, waves: list[Wave], record: Record
    ) -> tuple[_Writes, dict[str, ApplyRequest]]:
        """And the requests of the workers that take the lock in their call for the gate, which spares each a visit."""
        # Any two runs share a control-plane node, so the lock there keeps them apart while this one is elsewhere.
        shared, settings = [node.name for node in cluster.control_plane], self.context.settings
        work: dict[str, dict[str, int]] = {place: {} for place in (*self._locked, *shared)}
        for planned in _all(waves):
            writes = work.setdefault(planned.place, {})
            if planned.step.edit_target:
                writes[work_key(planned.step)] = planned.request["sequence"]
        gate = _first_gate(waves)
        gated = {
            planned.place for planned in _all(waves[gate : gate + 1]) if shared and planned.step.phase is Phase.GATE
        }
        later = gated.difference(self._locked, shared, (planned.place for planned in _all(waves[:gate])))
        later.discard(cluster.snapshot.api.get("via", ""))
        self._locked = [place for place in work if place not in later]
        away = len(waves) * (settings.step_timeout + settings.canary_pause) if len(work) > 1 else 0
        requests: dict[str, ApplyRequest] = {
            place: {"run": self._run(away if place in shared else 0), "record": record, "work": own}
            for place, own in work.items()
        }
        at_the_gate = {place: requests.pop(place) for place in work if place in later}
        # Until a worker has its record, the control plane's says what is planned there, so that the run can resume.
        planned_there = {place: list(work[place]) for place in at_the_gate}
        for place in shared:
            requests[place]["record"] = {**record, "later": planned_there}
        return _Writes("Take the lock", requests), at_the_gate

    def _round(self, wave: Wave, number: int, total: int) -> _Writes:
        steps: dict[str, list[StepRequest]] = {}
        for planned in wave:
            steps.setdefault(planned.place, []).append(planned.request)
        title = f"{_title(wave)}, on {some(list(steps))}"
        requests: dict[str, ApplyRequest] = {place: {"run": self._run(), "steps": own} for place, own in steps.items()}
        return _Writes(title, requests, (number, total))

    def adopt(self, cluster: Cluster) -> Conversation[None]:
        """Take over a run that was cut short after its last step, so that it can be closed."""
        if not self._locked and not self.context.check_mode:
            yield from self.check_locks(cluster)
            self._locked = [place for place, journal in journals(cluster).items() if knows(journal, self.run_id)]

    def close(self, record: Record) -> Conversation[None]:
        """Give the lock back, as the last round of a role's job. One that cannot be given back lapses."""
        if self._locked:
            request: ApplyRequest = {"run": self._run(), "release": True, "record": record}
            yield [Round("Release the lock", {place: dict(request) for place in self._locked}, True, is_last=True)]
            self._locked = []


def _first_gate(waves: list[Wave]) -> int:
    """Where a gate would stand that has nothing before it but the adding of SANs, which moves no client."""
    return next((number for number, wave in enumerate(waves) if wave[0].step.phase is not Phase.WIDEN), len(waves))


def _daemonset(action: Action) -> str | None:
    if action["op"] != "restart_own_pod":
        return None
    return f"/apis/apps/v1/namespaces/{action['namespace']}/daemonsets/{action['daemonset']}"


def _daemonsets(waves: list[Wave]) -> list[str]:
    """The API paths of those whose pods these waves delete."""
    paths = (_daemonset(action) for planned in _all(waves) for action in planned.request["reload"])
    return list(dict.fromkeys(filter(None, paths)))


def _keeping_pods(waves: list[Wave], refused: Mapping[str, str]) -> list[Wave]:
    """A pod is not deleted if its DaemonSet could make no new one. `refused` gives the reason for each."""

    def keep(planned: Scheduled) -> Scheduled:
        reload: list[Action] = [
            {**action, "in_place": why} if (why := refused.get(_daemonset(action) or "")) else action
            for action in planned.request["reload"]
        ]
        return replace(planned, request={**planned.request, "reload": reload})

    return [list(map(keep, wave)) for wave in waves]


def _all(waves: list[Wave]) -> list[Scheduled]:
    return [planned for wave in waves for planned in wave]


def knows(journal: NodeJournal, run_id: str) -> bool:
    return any(run["id"] == run_id for run in journal["runs"])


def _title(wave: Wave) -> str:
    titles = list(dict.fromkeys(planned.step.title for planned in wave))
    return "; ".join(titles[:3]) + (f"; and {len(titles) - 3} more" if len(titles) > 3 else "")


def _failures(title: str, replies: dict[str, ApplyReply]) -> list[str]:
    places: dict[str, list[str]] = {}
    for place, reply in replies.items():
        if "error" in reply and not reply.get("not_run"):
            places.setdefault(reply["error"].rstrip("."), []).append(place)
    return [f'Stopped at "{title}" on {some(hosts)}: {why}.' for why, hosts in list(places.items())[:5]]


def _raise(failures: Iterable[str]) -> None:
    if message := " ".join(failures):
        raise StepError(message)


def new_record(context: Context, *places: str) -> Record:
    return {"job": context.job, "state": "started", "began": context.started, "places": list(places)}


def reopen(context: Context, hooks: Hooks, run: PastRun, servers_then: Iterable[str] | None = None) -> Session:
    """Its steps go on past every number that was handed out, even to a node that is away."""
    return Session(context, hooks, run["id"], max(run["last"], run.get("planned", 0)), servers_then)


def servers_at(cluster: Cluster, run: PastRun) -> list[str]:
    """The nodes that had an API server when a run began. A record may lack them, but each of them took its lock."""
    if "api_servers" in run:
        return list(run["api_servers"])
    return [node.node_name for node in cluster.control_plane if knows(cast(NodeJournal, node.survey), run["id"])]


def _moved(steps: Iterable[Step]) -> list[list[str]]:
    moves = (tuple(step.remember["moved"]) for step in steps if step.remember and "moved" in step.remember)
    return [list(move) for move in dict.fromkeys(moves)]


def begin_or_resume(cluster: Cluster, hooks: Hooks, steps: list[Step]) -> tuple[Session, Record]:
    """A run that was cut short goes on under its own id, so that one rollback undoes all of it.

    That holds only if it had planned every one of these writes, and has yet to make them.
    """
    context = cluster.context
    record: Record = {**new_record(context), "endpoint": context.declared.endpoint or context.settings.endpoint}
    for run in runs(cluster)[-1:]:
        # Only its record tells that a change of address is unfinished, so no other work may close it.
        is_same_work = not run.get("moved") or bool(_moved(steps))
        if is_same_work and all(run.get(key) == record.get(key) for key in ("job", "endpoint", "state")):
            if {work_key(step) for step in steps if step.edit_target}.issubset(run["pending"]):
                kept = cast(Record, {key: value for key, value in run.items() if key in ("began", "places", "left")})
                return reopen(context, hooks, run), {**record, **kept}
            record["left"] = run.get("left", [])
    # Later than every earlier run, whatever this controller's clock says.
    began = max([context.started, *(run["began"] + 1 for run in runs(cluster))])
    servers = sorted(api_server_nodes(cluster))
    return Session(context, hooks, context.run_id), {**record, "began": began, "api_servers": servers}


def with_waves(record: Record, waves: list[Wave]) -> Record:
    """Adds the places that these will write on, and the servers that their clients will leave."""
    writers = (planned.place for planned in _all(waves) if planned.request["change"])
    left = (planned.step.remember.get("server") for planned in _all(waves) if planned.step.remember)
    if moved := _moved(planned.step for planned in _all(waves)):
        record = {**record, "moved": [*(move for move in record.get("moved", []) if move not in moved), *moved]}
    return {
        **record,
        "places": list(dict.fromkeys([*record["places"], *writers])),
        "left": list(dict.fromkeys([*record.get("left", []), *filter(None, left)])),
    }
