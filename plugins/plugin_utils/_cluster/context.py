"""All that a run knows before it looks at the cluster."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any

from .._base.settings import PREFIX, Settings
from .._installers.registry import Declared

# These say what the cluster should become, which a rollback takes from the journal.
_DESIRED_STATE = ("endpoint", "extra_sans", "retire_sans", "also_repair")


class Goal(Enum):
    """What the cluster should have."""

    KEEP = "the endpoint that it has, if that works"
    MOVE = "the endpoint that the variables declare"
    UNDO = "what it had before an earlier run"


_GOAL_OF_JOB = {"migrate": Goal.MOVE, "rollback": Goal.UNDO}


def bears_on(job: str, variable: str) -> bool:
    name = variable.removeprefix(PREFIX)
    if name.startswith(("access_", "preflight_")):
        return name.startswith(f"{job}_")
    return _GOAL_OF_JOB.get(job) is not Goal.UNDO or name not in _DESIRED_STATE


def _extra_var(name: str, value: Any) -> str:
    """Ansible splits name=value at spaces and makes text of it, so all else goes as JSON."""
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w@%+:,./*~\[\]-]+", value, re.ASCII)
    return f"-e {shlex.quote(f'{name}={value}' if is_plain else json.dumps({name: value}))}"


@dataclass(frozen=True)
class Context:
    job: str
    started: float
    settings: Settings = field(default_factory=Settings)
    declared: Declared = field(default_factory=Declared)
    # The hosts to visit, each with its role if the inventory gives one.
    hosts: dict[str, str | None] = field(default_factory=dict)
    # The inventory's cluster hosts that the operator left out, and those that failed earlier in the playbook.
    excluded: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    # All of these in the inventory's order, by which the snapshots of several runs are put together.
    listed: list[str] = field(default_factory=list)
    # The inventory's group `etcd`, whether in the play or not.
    etcd_hosts: list[str] = field(default_factory=list)
    check_mode: bool = False
    run_id: str = ""
    # Who runs this, for the lock: a name to show, and what identifies the process on its controller.
    holder: str = ""
    process: dict[str, Any] = field(default_factory=dict)
    # What follows `ansible-playbook` in the commands that we suggest.
    arguments: str = ""
    # What those commands repeat: --limit, and the variables that the inventory does not bring.
    limit: str = ""
    given: dict[str, Any] = field(default_factory=dict)
    # The variables that they lack, because the value may be secret.
    withheld: list[str] = field(default_factory=list)
    # apiwire_endpoint as the inventory has it, which -e may hide.
    inventory_endpoint: str = ""
    # What a job needs beyond the settings, from its `prepare`.
    prepared: dict[str, Any] = field(default_factory=dict)

    @property
    def goal(self) -> Goal:
        return _GOAL_OF_JOB.get(self.job, Goal.KEEP)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Context:
        return cls(**{**data, "settings": Settings(**data["settings"]), "declared": Declared(**data["declared"])})

    def command(self, job: str, **variables: str) -> str:
        """A line to paste into a shell. It has this run's scope and variables, and then these."""
        chosen = {PREFIX + name: value for name, value in variables.items() if value}
        kept = {name: value for name, value in self.given.items() if name not in chosen and bears_on(job, name)}
        extra = [_extra_var(name, value) for name, value in {**kept, **chosen}.items()]
        limit = self.limit and f"--limit {shlex.quote(self.limit)}"
        return " ".join(filter(None, ["ansible-playbook", self.arguments, f"apiwire.k8s.{job}", limit, *extra]))
