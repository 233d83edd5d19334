"""What is there: every reading of a run, as plain JSON with no secret in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

FORMAT = 1


@dataclass
class Snapshot:
    # When the first readings came back, by the controller's clock. Rules use it as "now".
    time: float
    # By place and then by name. A node's first reading is "survey"; one that failed has an `error`.
    readings: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    # By host: the address that Ansible dials, and the programs that the operator says it does not run.
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)
    # How the API was reached (`via`, `server`, `identity`), or the `error` of each place that could not reach it.
    api: dict[str, Any] = field(default_factory=dict)
    # The results of API queries, by name.
    objects: dict[str, dict[str, Any]] = field(default_factory=dict)
