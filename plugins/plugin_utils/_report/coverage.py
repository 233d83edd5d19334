"""The account of every kind of path, so that PASSED says what was tried."""

from __future__ import annotations

from typing import TypedDict

from .._checks.finding import UNKNOWN
from .._checks.judge import Judgement
from .._cluster.path import PathKind, State

CHECKED, PARTLY_CHECKED, NOT_EXAMINED = "checked", "partly-checked", "not-examined"


class Coverage(TypedDict):
    kind: str
    description: str
    # CHECKED, PARTLY_CHECKED, UNKNOWN or NOT_EXAMINED.
    status: str
    # How many paths were tried, and how many of those are not ok.
    tried: int
    not_ok: int
    reasons: list[str]


def _coverage(kind: PathKind, judgement: Judgement, otherwise: str) -> Coverage:
    statuses = [path.status for path in judgement.paths if path.kind is kind]
    tried = [status for status in statuses if status != State.UNCHECKED.value]
    unknowns = [finding.cause for finding in judgement.findings if kind in finding.leaves_unchecked]
    reasons = [*unknowns, *(gap.reason for gap in judgement.out_of_scope if gap.kind is kind)]
    if len(tried) < len(statuses) and not reasons:
        reasons = ["No probe ran where the client is."]
    if unknowns:
        status = UNKNOWN
    elif tried:
        status = PARTLY_CHECKED if reasons else CHECKED
    else:
        status, reasons = NOT_EXAMINED, reasons or [otherwise]
    return {
        "kind": kind.key,
        "description": kind.description,
        "status": status,
        "tried": len(tried),
        "not_ok": sum(status != State.OK.value for status in tried),
        "reasons": list(dict.fromkeys(reasons)),
    }


def account_for_paths(judgement: Judgement, job: str) -> list[Coverage]:
    return [_coverage(kind, judgement, f"This run of {job} tried none.") for kind in PathKind]
