"""What a rule is. It reads the cluster and yields findings, paths, and what was left out of scope."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from .._cluster.cluster import Cluster
from .._discover import modules_of
from .._settings import Settings
from .._steps.model import Remedy
from .._values import VariableError

ERROR, WARNING, UNKNOWN = "error", "warning", "unknown"


class Layer(IntEnum):
    """The order of a report. A fault in one layer tends to cause those in later ones."""

    INPUT = 0
    NODE = 1
    CERTIFICATE = 2
    ENDPOINT = 3
    COPY = 4
    WIRE = 5
    PROCESS = 6
    EXTENSION = 7
    COVERAGE = 8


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
    # Why the remedies cannot be applied now. Set by the judge.
    blocked: str | None = None


@dataclass(frozen=True)
class Path:
    client: str
    host: str | None
    server: str
    # "ok", "unchecked", or the kind of fault.
    status: str
    # The API servers, or the pods, that answered.
    backends: Sequence[str] = ()


@dataclass(frozen=True)
class OutOfScope:
    subject: str
    reason: str
    hosts: Sequence[str] = ()


Check = Callable[[Cluster], Iterable[Finding | Path | OutOfScope]]


@dataclass(frozen=True)
class Rule:
    check: Check
    ids: tuple[str, ...]
    layer: Layer


def rule(layer: Layer, *ids: str) -> Callable[[Check], Rule]:
    """Declare a rule, with the ids of the findings that it can give. Each has a section in docs/rules.md."""
    return lambda check: Rule(check, ids, layer)


def all_rules() -> list[Rule]:
    found = (value for module in modules_of("_rules") for value in vars(module).values() if isinstance(value, Rule))
    return sorted(dict.fromkeys(found), key=lambda one: one.layer)


def rule_ids() -> list[str]:
    return sorted({"rule-failed", *(name for one in all_rules() for name in one.ids)})


def check_rule_names(settings: Settings, other_ids: Sequence[str]) -> None:
    """With a mistyped name, a repair would skip what was asked for, or change what was meant to be left alone."""
    ignored = [entry.partition(":")[0] for entry in settings.ignore]
    for variable, names, known in (
        ("apiwire_also_repair", settings.also_repair, rule_ids()),
        ("apiwire_ignore", ignored, [*rule_ids(), *other_ids]),
    ):
        for name in names:
            if name not in known:
                close = "".join(f" Did you mean {one}?" for one in difflib.get_close_matches(name, known, 1))
                raise VariableError(variable, f"names {name!r}, which is not a rule.{close}")
