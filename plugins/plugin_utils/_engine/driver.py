"""Advance a job by one turn. It is played again from its start, on the replies that were stored."""

from __future__ import annotations

import importlib
import itertools
from types import ModuleType

from ...module_utils._errors import ApiwireError
from .._report.outcome import Outcome
from .store import Store


def find_job(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__.rsplit('.', 2)[0]}._jobs.{name}")


def advance(store: Store) -> list[dict[str, str]] | Outcome:
    """The next rounds, or the outcome once there are none."""
    context = store.context()
    conversation, replies = find_job(context.job).run(context), None
    for turn in itertools.count():
        try:
            rounds = conversation.send(replies)
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        except ApiwireError as error:
            return Outcome(error=str(error))
        if not store.was_asked(turn):
            return store.ask(turn, rounds)
        if again := store.take_postponed(turn):
            return again
        replies = store.replies(turn, rounds, context.started)
    raise AssertionError("the loop has no end")
