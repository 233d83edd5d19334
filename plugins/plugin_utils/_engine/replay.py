"""Advance a job by one turn. It is played again from its start, on the replies that were stored."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._errors import ApiwireError, StepError
from .._base.rounds import Conversation
from .._cluster.context import Context
from .._jobs import access, migrate, preflight, repair, rollback, verify
from .._repair.session import changes_in, has_changed, unexpected
from .._report.outcome import Outcome
from .store import RoundLabel, Store

_DIVERGED = (
    "The run stopped, since its steps came out differently when they were worked out again. "
    "If the collection was not replaced meanwhile, report this."
)


@dataclass(frozen=True)
class Job:
    run: Callable[[Context], Conversation[Outcome]]
    # Reads what else the job needs from Ansible's variables, at the start. Its JSON becomes `Context.prepared`.
    prepare: Callable[[Context, Mapping[str, Any]], Mapping[str, Any]] | None = None


JOBS = {
    "access": Job(access.run, access.prepare),
    "migrate": Job(migrate.run),
    "preflight": Job(preflight.run, preflight.prepare),
    "repair": Job(repair.run),
    "rollback": Job(rollback.run),
    "verify": Job(verify.run),
}


def advance(store: Store) -> list[RoundLabel] | Outcome:
    """The next rounds, or the outcome once there are none."""
    try:
        return _replay(store)
    except Exception as error:
        calls = list(store.writes())
        changes = changes_in(calls)
        # With nothing to undo, Ansible's own traceback says most about a fault of ours.
        if not changes and not isinstance(error, ApiwireError):
            raise
        return Outcome(
            changes=changes,
            changed=any(has_changed(reply) for _, _, reply in calls),
            error=str(error) if isinstance(error, ApiwireError) else unexpected(error),
            run_id=calls[0][1]["run"]["id"] if changes else None,
        )


def _replay(store: Store) -> list[RoundLabel] | Outcome:
    context = store.context()
    conversation = JOBS[context.job].run(context)
    replies: Any = None  # A generator is started with None.
    for turn in itertools.count():
        try:
            rounds = conversation.send(replies)
        except StopIteration as end:
            if store.was_asked(turn):
                raise StepError(_DIVERGED) from None
            outcome: Outcome = end.value
            return outcome
        if not store.was_asked(turn):
            return store.ask(turn, rounds)
        if not store.asked_alike(turn, rounds):
            raise StepError(_DIVERGED)
        replies = store.replies(turn, rounds, context.started)
    raise AssertionError("the loop has no end")
