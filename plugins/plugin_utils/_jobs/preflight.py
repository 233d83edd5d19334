"""Try a topology before a cluster is built on it or moved to it. Leaves nothing behind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .._base.rounds import Conversation
from .._checks.judge import gather
from .._checks.preflight.collect import try_out
from .._checks.preflight.model import Proposal, propose
from .._checks.preflight.rules import RULES
from .._checks.registry import read_cluster
from .._cluster.context import Context
from .._cluster.snapshot import Snapshot
from .._installers.model import CONTROL_PLANE, WORKER
from .._report.outcome import Outcome


def prepare(context: Context, variables: Mapping[str, Any]) -> dict[str, Any]:
    return asdict(propose(variables, context.settings.preflight_wait))


def run(context: Context) -> Conversation[Outcome]:
    proposal = Proposal.from_json(context.prepared)
    site = yield from try_out(context, proposal)
    items = [item for rule in RULES for item in rule.check(site)]
    details = {
        "endpoint": {"address": proposal.endpoint, "source": proposal.source} if proposal.endpoint else None,
        "installer": proposal.installer,
        "nodes": {host: CONTROL_PLANE if host in site.control_plane else WORKER for host in site.nodes},
    }
    return Outcome(judgement=gather(read_cluster(context, Snapshot(context.started)), items), details=details)
