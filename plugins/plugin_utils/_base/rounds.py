"""How a job requests work on nodes. It yields rounds and is sent their replies, so it does no I/O itself."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

# Places that are not inventory hosts. API stands for whichever place has been found to reach the API.
CONTROLLER = "(controller)"
API = "(api)"

T = TypeVar("T")
# What a place is to do: `readings` by name, or a change, whose keys are those of the code that makes it.
Request = dict[str, Any]
# By name: what to read, as `op` and its arguments, or what was read.
Readings = dict[str, dict[str, Any]]


class Reply(TypedDict, total=False):
    """What the engine knows of a reply. That to a change may have more, which only its job reads."""

    # When it came, by the controller's clock.
    at: float
    readings: Readings
    steps: list[dict[str, Any]]
    # Why the request failed, and whether that is because Ansible could not connect or an earlier write had failed.
    error: str
    unreachable: bool
    not_run: bool
    # From a host: the address that Ansible connects to, the one that the inventory gives its node, and its
    # apiwire_not_running.
    address: str
    node_address: str
    not_running: list[str]


@dataclass(frozen=True)
class Round:
    """One request for each place, all made side by side. Rounds that are yielded together run in order."""

    title: str
    requests: dict[str, Request]
    # A round that writes is left out once an earlier one of its list has failed.
    writes: bool = False
    # Of a wave: its number, and how many there are.
    wave: tuple[int, int] | None = None
    # The job asks for nothing after it, so the hosts need not come back for another turn.
    is_last: bool = False

    @property
    def name(self) -> str:
        return f"Wave {self.wave[0]} of {self.wave[1]}: {self.title}" if self.wave else self.title


# By place: a Reply, or what `read` took from it.
Replies = dict[str, dict[str, Any]]
Conversation = Generator[list[Round], list[Replies], T]


def read(title: str, readings: dict[str, Readings]) -> Conversation[Replies]:
    """Take named readings at each place. A place that fails gives its error for each of them."""
    if not readings:
        return {}
    (replies,) = yield [Round(title, {place: {"readings": named} for place, named in readings.items()})]
    return {
        place: replies[place].get("readings") or {name: {"error": replies[place]["error"]} for name in named}
        for place, named in readings.items()
    }


def not_run() -> Reply:
    """The reply to a write that was left out."""
    return {"error": "an earlier step failed", "not_run": True}


def carry_out(conversation: Conversation[T], answer: Callable[[str, Request, bool], Reply]) -> T:
    """Take a conversation to its end in this process. `answer` gets the place, the request and whether it writes."""
    replies: Any = None
    while True:
        try:
            rounds = conversation.send(replies)
        except StopIteration as end:
            value: T = end.value
            return value
        replies, halted = [], False
        for round_ in rounds:
            if round_.writes and halted:
                replies.append({place: not_run() for place in round_.requests})
                continue
            by_place = {place: answer(place, request, round_.writes) for place, request in round_.requests.items()}
            replies.append(by_place)
            halted = halted or (round_.writes and any("error" in reply for reply in by_place.values()))


def together(conversations: Sequence[Conversation[T]]) -> Conversation[list[T]]:
    """Advance several conversations that only read, sharing a round where they ask for the same kind of thing."""
    results: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(conversations)))
    while replies:
        rounds: list[Round] = []
        positions: dict[int, list[tuple[int, Round]]] = {}
        for index, reply in replies.items():
            try:
                own_rounds = conversations[index].send(reply)
            except StopIteration as end:
                results[index] = end.value
                continue
            positions[index] = [(_merge(rounds, round_), round_) for round_ in own_rounds]
        answers = (yield rounds) if rounds else []
        replies = {
            index: [{place: answers[at][place] for place in round_.requests} for at, round_ in merged]
            for index, merged in positions.items()
        }
    return [results[index] for index in range(len(conversations))]


def _can_share(first: Round, second: Round) -> bool:
    """No name stands for two different readings at one place."""
    return all(
        first.requests.get(place, request)["readings"].get(name, spec) == spec
        for place, request in second.requests.items()
        for name, spec in request["readings"].items()
    )


def _merge(rounds: list[Round], new: Round) -> int:
    """Put its readings into the last of the rounds, or else into a further one. Gives the index of that round."""
    if not (rounds and rounds[-1].title == new.title and _can_share(rounds[-1], new)):
        rounds.append(Round(new.title, {}))
    for place, request in new.requests.items():
        shared = rounds[-1].requests.setdefault(place, {**request, "readings": {}})
        shared["readings"].update(request["readings"])
    return len(rounds) - 1
