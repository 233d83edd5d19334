"""A run's working directory. Ansible forks for every task, so this is all that lasts from one to the next."""

from __future__ import annotations

import hashlib
import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._rounds import Replies, Round
from .contact import Contact

if TYPE_CHECKING:
    from .._context import Context


class Store:
    def __init__(self, directory: str) -> None:
        self.directory = Path(directory)

    def _load(self, name: str) -> Any:
        path = self.directory / name
        return json.loads(path.read_bytes()) if path.exists() else None

    def _save(self, name: str, value: Any) -> None:
        (self.directory / name).write_text(json.dumps(value))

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
        from .._context import Context

        return Context.from_json(self._load("context"))

    def ask(self, turn: int, rounds: list[Round]) -> list[dict[str, str]]:
        """Leave each request where its host will look, and return the rounds as the role loops over them."""
        listed = [{"key": f"{turn}-{index}", "title": one.title} for index, one in enumerate(rounds)]
        for entry, one in zip(listed, rounds, strict=True):
            for place, request in one.requests.items():
                self._save(self._name("request", entry["key"], place), {"writes": one.writes, "request": request})
        reads_alone = len(rounds) == 1 and not rounds[0].writes
        self._save(f"{turn}.asked", {"unordered": len(rounds[0].requests) if reads_alone else 0})
        return listed

    def was_asked(self, turn: int) -> bool:
        return bool(self._load(f"{turn}.asked"))

    def unordered(self, key: str) -> int:
        """How many places this round asks, if their replies may come late: it only reads, and no round follows it."""
        return int(self._load(f"{key.partition('-')[0]}.asked")["unordered"])

    def contact(self, host: str) -> Contact:
        return Contact(self.directory / self._name("contact", "first", host))

    def postpone(self, key: str) -> None:
        """Have the round made once more, for the hosts that have not replied."""
        (self.directory / f"{key}.postponed").touch()

    def take_postponed(self, turn: int) -> list[dict[str, str]]:
        mark = self.directory / f"{turn}-0.postponed"
        if not mark.exists():
            return []
        mark.unlink()
        return [{"key": mark.stem, "title": "Wait for the nodes that are slow to connect"}]

    def request(self, key: str, place: str) -> tuple[dict[str, Any], bool] | None:
        """What this place is to do in this round, and whether that writes."""
        found = self._load(self._name("request", key, place))
        failed = self.directory / f"{key.partition('-')[0]}.failed"
        if found is None or (found["writes"] and any(path.name != key for path in failed.glob("*"))):
            return None
        if (self.directory / self._name("reply", key, place)).exists():
            return None
        return found["request"], found["writes"]

    def answer(self, key: str, place: str, reply: dict[str, Any], writes: bool) -> None:
        self._save(self._name("reply", key, place), reply)
        if writes and "error" in reply:
            failed = self.directory / f"{key.partition('-')[0]}.failed"
            failed.mkdir(exist_ok=True)
            (failed / key).touch()

    def replies(self, turn: int, rounds: list[Round], now: float) -> list[Replies]:
        missing = {"error": "the task did not run on this host", "not_run": True, "at": now}
        return [
            {place: self._load(self._name("reply", f"{turn}-{index}", place)) or missing for place in one.requests}
            for index, one in enumerate(rounds)
        ]

    def defer(self, result: dict[str, Any]) -> None:
        """Keep a result for the next call to give."""
        self._save("deferred", result)

    def take_deferred(self) -> Any:
        result = self._load("deferred")
        # An ending stays, since under a strategy that ignores run_once every host comes to be told of its refusal.
        if result and result["rounds"]:
            (self.directory / "deferred").unlink()
        return result

    def remove(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
