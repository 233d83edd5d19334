"""kubectl commands for the steps of a fix. An object is given as a finding names it: Kind/[namespace/]name."""

from __future__ import annotations

import json
import shlex

from .._cluster.owners import Owner
from .finding import FixStep


def kubectl(subject: str, verb: str, *arguments: str) -> str:
    kind, *namespace, name = subject.split("/", 2)
    scope = ["-n", *namespace] if namespace else []
    return shlex.join(["kubectl", *scope, *verb.split(), f"{kind.lower()}/{name}", *arguments])


def patch(subject: str, change: object, kind: str = "merge") -> str:
    return kubectl(subject, "patch", f"--type={kind}", "-p", json.dumps(change, separators=(",", ":")))


def restart(subject: str) -> FixStep:
    return FixStep(f"Restart {subject}.", kubectl(subject, "rollout restart"))


def make_it_last(owner: Owner | None, change: str = "make the same change") -> list[FixStep]:
    return [FixStep(f"{owner} would undo that, so {change} in {owner.source}.")] if owner else []
