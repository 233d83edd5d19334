"""All that a run knows before it looks at the cluster."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from ._settings import Settings
from ._topology.declared import Declared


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
    check_mode: bool = False
    run_id: str = ""
    # Who runs this, for the lock: a name to show, and what identifies the process on its controller.
    holder: str = ""
    process: dict[str, Any] = field(default_factory=dict)
    # What follows `ansible-playbook` in the commands that we suggest.
    arguments: str = ""
    # What a job needs beyond the settings, from its `prepare`.
    prepared: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Context:
        return cls(**{**data, "settings": Settings(**data["settings"]), "declared": Declared(**data["declared"])})

    def command(self, job: str, **variables: str) -> str:
        extra = [f"-e apiwire_{name}={value}" for name, value in variables.items() if value]
        return " ".join(filter(None, ["ansible-playbook", self.arguments, f"apiwire.k8s.{job}", *extra]))
