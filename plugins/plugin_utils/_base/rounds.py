"""How a job asks for work on nodes. It yields rounds and is sent their replies, so it does no I/O itself."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

# Places that are not inventory hosts. API stands for whichever place has been found to reach the API.
CONTROLLER = "(controller)"
API = "(api)"

T = TypeVar("T")


@dataclass(frozen=True)
class Round:
    """One request for each place, all made side by side. Rounds that are yielded together run in order."""

    title: str
    requests: dict[str, dict[str, Any]]
    # A round that writes is left out once an earlier one of its list has failed.
    writes: bool = False


# By place. Each reply has `at`, the controller's time; one that failed has `error`, and maybe `unreachable`.
Replies = dict[str, dict[str, Any]]
Conversation = Generator[list[Round], list[Replies], T]


def read(title: str, readings: dict[str, dict[str, dict[str, Any]]]) -> Conversation[Replies]:
    """Take named readings at each place. A place that fails gives its error for each of them."""
    if not readings:
        return {}
    (replies,) = yield [Round(title, {place: {"readings": named} for place, named in readings.items()})]
    return {
        place: replies[place].get("readings") or {name: {"error": replies[place]["error"]} for name in named}
        for place, named in readings.items()
    }


def carry_out(conversation: Conversation[T], answer: Callable[[str, dict[str, Any], bool], dict[str, Any]]) -> T:
    """Take a conversation to its end in this process. `answer` gets the place, the request and whether it writes."""
    replies: Any = None
    while True:
        try:
            rounds = conversation.send(replies)
        except StopIteration as end:
            value: T = end.value
            return value
        replies, halted = [], False
        for one in rounds:
            if one.writes and halted:
                replies.append({place: {"error": "an earlier step failed", "not_run": True} for place in one.requests})
            else:
                replies.append({place: answer(place, asked, one.writes) for place, asked in one.requests.items()})
                halted = halted or (one.writes and any("error" in reply for reply in replies[-1].values()))


def together(conversations: Sequence[Conversation[T]]) -> Conversation[list[T]]:
    """Advance several conversations that only read, sharing a round where they ask for the same kind of thing."""
    results: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(conversations)))
    while replies:
        rounds: list[Round] = []
        positions: dict[int, list[tuple[int, Round]]] = {}
        for index, reply in replies.items():
            try:
                asked = conversations[index].send(reply)
            except StopIteration as end:
                results[index] = end.value
                continue
            positions[index] = [(_place(rounds, one), one) for one in asked]
        answers = (yield rounds) if rounds else []
        replies = {
            index: [{place: answers[at][place] for place in one.requests} for at, one in asked]
            for index, asked in positions.items()
        }
    return [results[index] for index in range(len(conversations))]


def _can_share(first: Round, second: Round) -> bool:
    """No name stands for two different readings at one place."""
    return all(
        first.requests.get(place, request)["readings"].get(name, spec) == spec
        for place, request in second.requests.items()
        for name, spec in request["readings"].items()
    )


def _place(rounds: list[Round], one: Round) -> int:
    if not (rounds and rounds[-1].title == one.title and _can_share(rounds[-1], one)):
        rounds.append(Round(one.title, {}))
    for place, request in one.requests.items():
        shared = rounds[-1].requests.setdefault(place, {**request, "readings": {}})
        shared["readings"].update(request["readings"])
    return len(rounds) - 1
