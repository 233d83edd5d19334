"""Try a topology before a cluster is built on it or moved to it. Leaves nothing behind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from typing import Any

from .._base.rounds import Conversation
from .._checks.judge import gather
from .._checks.preflight import rules as nodes
from .._checks.preflight import rules as outside
from .._checks.preflight import rules as routes
from .._checks.preflight.collect import try_out
from .._checks.preflight.model import Proposal
from .._checks.registry import read_cluster
from .._cluster.context import Context
from .._cluster.snapshot import Snapshot
from .._installers.model import CONTROL_PLANE, WORKER
from .._report.outcome import Outcome


def prepare(context: Context, variables: Mapping[str, Any]) -> dict[str, Any]:
    # Imported here, because it needs Ansible and the other jobs do not.
    from .._checks.preflight.model import propose

    return asdict(propose(variables, context.settings.preflight_wait))


def run(context: Context) -> Conversation[Outcome]:
    proposal = Proposal.from_json(context.prepared)
    site = yield from try_out(proposal, [host for host in context.hosts if host in proposal.machines])
    items = chain(
        nodes.plan_problems(site),
        nodes.coverage(site, context),
        nodes.addresses(site),
        nodes.ports(site),
        nodes.ranges(site),
        nodes.listeners(site),
        routes.to_endpoint(site),
        routes.to_api_servers(site),
        outside.external_endpoints(site),
        outside.installer_address(site),
        outside.missing_address(site),
    )
    details = {
        "endpoint": {"address": proposal.endpoint, "source": proposal.source} if proposal.endpoint else None,
        "installer": proposal.installer,
        "nodes": {host: CONTROL_PLANE if host in site.control_plane else WORKER for host in site.nodes},
    }
    return Outcome(judgement=gather(read_cluster(context, Snapshot(context.started)), items), details=details)
