"""A run's working directory. Ansible forks for every task, so this is all that lasts from one to the next."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from .._base.rounds import Replies, Reply, Request, Round, not_run

if TYPE_CHECKING:
    from .._cluster.context import Context
    from .._report.outcome import Report


class RoundLabel(TypedDict):
    """A round, as the role loops over it."""

    key: str
    title: str
    # For the task: the title, after the wave's number if it has one.
    name: str


class Ending(TypedDict):
    changed: bool
    report: Report
    text: str
    # Why the reports could not be written.
    error: str | None


class _StoredRequest(TypedDict):
    request: Request
    writes: bool
    # For a write: the key of the round that wrote before it, and the number of that round's places.
    after: tuple[str, int] | None


def _digest(rounds: list[Round]) -> str:
    text = json.dumps([(round_.writes, round_.requests) for round_ in rounds], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


class Store:
    def __init__(self, directory: str) -> None:
        self.directory = Path(directory)

    def _load(self, name: str) -> Any:
        path = self.directory / name
        return json.loads(path.read_bytes()) if path.exists() else None

    def _save(self, name: str, value: Any) -> None:
        # By a rename, so that a worker that dies leaves no reply rather than half of one.
        partial = self.directory / f"{name}.{os.getpid()}"
        partial.write_text(json.dumps(value))
        partial.replace(self.directory / name)

    @staticmethod
    def _name(kind: str, key: str, place: str) -> str:
        return f"{key}.{kind}.{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:24]}"

    def save_context(self, context: Context) -> None:
        self._save("context", context.as_json())
        self._save("timeout", context.settings.timeout)

    def timeout(self) -> int:
        """Kept apart from the context, which lists every host and is too large for each of them to read."""
        return int(self._load("timeout"))

    def context(self) -> Context:
        from .._cluster.context import Context

        return Context.from_json(self._load("context"))

    def ask(self, turn: int, rounds: list[Round]) -> list[RoundLabel]:
        """Leave each request where its host will look."""
        labels: list[RoundLabel] = []
        writing: list[tuple[str, list[str]]] = []
        for index, round_ in enumerate(rounds):
            key = f"{turn}-{index}"
            labels.append(RoundLabel(key=key, title=round_.title, name=round_.name))
            after = (writing[-1][0], len(writing[-1][1])) if round_.writes and writing else None
            for place, request in round_.requests.items():
                stored = _StoredRequest(request=request, writes=round_.writes, after=after)
                self._save(self._name("request", key, place), stored)
            if round_.writes and round_.requests:
                writing.append((key, list(round_.requests)))
        self._save(f"{turn}.writing", writing)
        self._save("closing", any(round_.is_last for round_ in rounds))
        self._save(f"{turn}.asked", _digest(rounds))
        return labels

    def was_asked(self, turn: int) -> bool:
        return bool(self._load(f"{turn}.asked"))

    def turns(self) -> int:
        """How many have been asked."""
        return next(itertools.filterfalse(self.was_asked, itertools.count()))

    def asked_alike(self, turn: int, rounds: list[Round]) -> bool:
        return bool(self._load(f"{turn}.asked") == _digest(rounds))

    def note_visit(self, host: str, reply: Reply) -> None:
        """Only the first counts: a host that is lost later in the run may come back."""
        name = self._name("visit", "first", host)
        if not (self.directory / name).exists():
            self._save(name, reply if reply.get("unreachable") else None)

    def first_failure(self, host: str) -> Reply | None:
        """The reply of a host that was unreachable at its first visit. To try it again would cost another time-out."""
        return self._load(self._name("visit", "first", host))

    def request(self, key: str, place: str) -> tuple[Request, bool] | None:
        """What this place is to do in this round, and whether that writes."""
        stored: _StoredRequest | None = self._load(self._name("request", key, place))
        if stored is None or not self._is_due(stored) or (self.directory / self._name("reply", key, place)).exists():
            return None
        return stored["request"], stored["writes"]

    def _is_due(self, stored: _StoredRequest) -> bool:
        """A write waits for a good reply from every place of the one before. Silence is no such reply."""
        if not stored["after"]:
            return True
        key, places = stored["after"]
        succeeded = self.directory / f"{key}.succeeded"
        return succeeded.exists() and len(os.listdir(succeeded)) == places

    def answer(self, key: str, place: str, reply: Reply, writes: bool) -> None:
        name = self._name("reply", key, place)
        self._save(name, reply)
        if writes and "error" not in reply:
            (succeeded := self.directory / f"{key}.succeeded").mkdir(exist_ok=True)
            (succeeded / name).touch()

    def _reply(self, key: str, place: str) -> Reply:
        if reply := self._load(self._name("reply", key, place)):
            return reply
        if self._is_due(self._load(self._name("request", key, place))):
            return {"error": "its task gave no reply; see Ansible's output for this host"}
        return not_run()

    def replies(self, turn: int, rounds: list[Round], now: float) -> list[Replies]:
        return [
            {place: {"at": now, **self._reply(f"{turn}-{index}", place)} for place in round_.requests}
            for index, round_ in enumerate(rounds)
        ]

    def writes(self) -> Iterator[tuple[str, Request, dict[str, Any]]]:
        """Every call that was to write, in order: its place, its request and its reply."""
        for turn in range(self.turns()):
            for key, places in self._load(f"{turn}.writing"):
                for place in places:
                    stored: _StoredRequest = self._load(self._name("request", key, place))
                    yield place, stored["request"], dict(self._reply(key, place))

    def set_turn(self, rounds: list[RoundLabel], driver: str) -> None:
        self._save("rounds", rounds)
        self._save("driver", driver)
        (self.directory / "second").unlink(missing_ok=True)

    def driver(self) -> str | None:
        """The play's first host, whose task also answers for the controller."""
        return self._load("driver")

    def rounds_of(self, host: str) -> list[RoundLabel]:
        """Those of this turn in which the host has work. The driver has all, which gives Ansible their order."""
        rounds: list[RoundLabel] = self._load("rounds")
        if host == self.driver():
            return rounds
        return [label for label in rounds if (self.directory / self._name("request", label["key"], host)).exists()]

    def comes_back(self, host: str) -> bool:
        """Whether it is needed after this turn. The driver ends the run, or the second host if the driver fails."""
        return not self._load("closing") or host in (self.driver(), self._load("second"))

    def note_second(self, host: str) -> None:
        """The role gives out rounds to one host at a time until this file exists. By then the driver has its own."""
        if host != self.driver() and not self._load("second"):
            self._save("second", host)

    def end(self, ending: Ending) -> None:
        """Only this is kept. Ansible removes its temporary directory when it exits."""
        shutil.rmtree(self.directory)
        self.directory.mkdir(0o700)
        self._save("ending", ending)

    def ending(self) -> Ending | None:
        return self._load("ending")
