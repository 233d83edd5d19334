"""What a run did, read from its requests and their replies alone, so that it can be told whatever else failed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .model import STORED_PHASES, Phase


def status_of(step: dict[str, Any], reply: dict[str, Any]) -> str | None:
    """None for a step that was not begun, and for a gate, which changes nothing."""
    if step["undo"]["phase"] == STORED_PHASES[Phase.GATE] or reply.get("not_run"):
        return None
    # A call whose reply was lost may have done its work.
    if "steps" not in reply:
        return "unknown"
    result = next((result for result in reply["steps"] if result["sequence"] == step["sequence"]), None)
    return result and ("failed" if "error" in result else "done")


def has_changed(reply: dict[str, Any]) -> bool:
    return any(result["changed"] for result in reply.get("steps", []))


def as_change(place: str, step: dict[str, Any], status: str) -> dict[str, Any]:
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
        for step in request.get("steps", [])
        if (status := status_of(step, reply))
    ]


def unexpected(error: Exception) -> str:
    return (
        f"The run stopped at something that it did not expect: {type(error).__name__}: {error}. "
        "Run verify, and report this with its snapshot.json."
    )
