"""A step as the controller asks for it, and how it may fail."""

from __future__ import annotations

import errno
from typing import Any, TypedDict

from ._errors import ApiwireError
from ._files import Edit
from ._journal import Action, TargetSpec, Undo
from ._parallel import describe

FAILURES = (OSError, ValueError, ApiwireError)


class Part(TypedDict, total=False):
    """What becomes of one part of a target. It has one of these keys."""

    edits: list[Edit]
    certificate: str
    # One for each of the file's, in their order. None leaves it as it is.
    certificates: list[str | None]
    # The new address for each old one, for a file whose text stays on its node.
    addresses: dict[str, str]
    value: Any


class _Parts(TypedDict):
    target: TargetSpec
    parts: list[Part]


class Change(_Parts, total=False):
    # The target must have these digests, or else those that an earlier step of the run has left.
    expect: list[str]
    follows: int


class _Step(TypedDict):
    sequence: int
    # For people. Nothing is decided by these three.
    title: str
    subject: str
    restarts: str | None
    # In the order in which they are carried out.
    checks: list[Action]
    change: Change | None
    reload: list[Action]
    prove: list[Action]
    # Whether a failed proof puts the old value back, and whether the process may fail to work afterwards.
    restore: bool
    forced: bool
    undo: Undo


class StepRequest(_Step, total=False):
    # In place of a change, the sequence of the entry whose old content comes back.
    undoes: int


def explain(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.filename:
        return describe(error)
    way_on = ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        way_on = ". Free some space on its disk and run again. A journal can move to another with apiwire_state_dir"
    return f"{error.filename}: {describe(error)}{way_on}"
