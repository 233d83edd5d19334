"""What a rule is. It reads the cluster and yields findings, paths, and what was left out of scope."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._cluster.path import PathKind
from .._repair.model import Remedy

ERROR, WARNING, UNKNOWN = "error", "warning", "unknown"
# What a rule reads: the Cluster, or preflight's Site.
T = TypeVar("T")


@dataclass(frozen=True)
class FixStep:
    """One step of a procedure that the operator follows by hand."""

    text: str
    # For pasting into a shell as it is, on the host that the text names.
    command: str | None = None


@dataclass(frozen=True)
class Finding:
    """Findings that differ only in hosts and remedies are merged, so keep host names out of the sentences."""

    rule: str
    severity: str
    subject: str
    cause: str
    fix: str
    hosts: Sequence[str] = ()
    expected: str | None = None
    found: str | None = None
    remedies: Sequence[Remedy] = ()
    # Repair only if `apiwire_also_repair` names the rule. Warnings always are.
    opt_in: bool = False
    accepted: bool = False
    # A rule whose finding, if there is one, is the cause of this one and is reported in its place.
    follows_from: str | None = None
    # Likewise, but this one stays a finding, and is only shown under that one. The first rule that has any counts.
    caused_by: Sequence[str] = ()
    # Equal for findings that have one cause though their rules or sentences differ. They are shown as one.
    same_cause: Hashable = None
    # Why the remedies cannot be applied now. Set by the judge.
    blocked: str | None = None
    # What `fix` takes, where that is more than one action.
    steps: Sequence[FixStep] = ()
    # Of an unknown: the kinds of path that it keeps from being checked.
    leaves_unchecked: Sequence[PathKind] = ()


@dataclass(frozen=True)
class PathStatus:
    """A line of the report's `paths`."""

    client: str
    host: str | None
    server: str
    # "ok", "unchecked", or the kind of fault.
    status: str
    # The API servers, or the pods, that answered.
    backends: Sequence[str] = ()
    kind: PathKind = PathKind.NODES


@dataclass(frozen=True)
class OutOfScope:
    subject: str
    reason: str
    hosts: Sequence[str] = ()
    # The kind of path that this leaves unexamined, wholly or on these hosts.
    kind: PathKind | None = None


Check = Callable[[T], Iterable[Finding | PathStatus | OutOfScope]]


@dataclass(frozen=True)
class Rule(Generic[T]):
    check: Check[T]
    ids: tuple[str, ...]


def rule(*ids: str) -> Callable[[Check[T]], Rule[T]]:
    """Declare a rule, with the ids of the findings that it can give. Each has a section in the manual."""
    return lambda check: Rule(check, ids)
