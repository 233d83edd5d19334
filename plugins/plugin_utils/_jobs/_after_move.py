"""What the operator needs once clients have moved: whether the old endpoint can go."""

from __future__ import annotations

from typing import Any

from .._address import Address, parse_server
from .._cluster.cluster import Cluster
from .._cluster.copies import copies
from .._cluster.coverage import absent_nodes
from .._cluster.intent import differs_by_node, intent
from .._cluster.runs import runs
from .._rounds import Conversation, Replies, read
from .._rules._judge import Judgement
from .._topology.model import some


def left_endpoints(cluster: Cluster) -> list[Address]:
    """From the journal, so that running the same move again asks the same question."""
    moves = [run for run in runs(cluster) if run.get("job") == "migrate" and run["state"] in ("started", "finished")]
    left = map(parse_server, moves[-1].get("left", [])) if moves else ()
    meant = intent(cluster)
    return [one for one in dict.fromkeys(left) if one not in (meant.endpoint, meant.local, *cluster.api_servers)]


def _users(cluster: Cluster, address: Address) -> list[str]:
    """On a control-plane node, loopback is the API server itself, which stays."""
    local = differs_by_node(cluster, address) and address.port == cluster.bind_port
    return [name for name, node in cluster.nodes.items() if not (local and node.is_control_plane)]


def _assess(cluster: Cluster, judgement: Judgement, old: Address, replies: Replies) -> dict[str, Any]:
    new, hosts = intent(cluster).endpoint, _users(cluster, old)
    answers = {host: replies[host][str(old)] for host in hosts}
    connections = [{"host": host, **one} for host, answer in answers.items() for one in answer.get("connections", [])]
    unasked = [host for host in hosts if "error" in answers[host]] + [absent.name for absent in absent_nodes(cluster)]
    holding = [copy.subject for copy in copies(cluster) if copy.address == old and set(copy.hosts) & set(hosts)]
    reasons = []
    if (
        new
        and new.port == old.port
        and any(
            set(cluster.reach(host, new).addresses) & set(answer.get("addresses", []))
            for host, answer in answers.items()
        )
    ):
        connections, reasons = [], [f"it is the same listener as {new}, so only its name can go"]
    if connections:
        reasons.append(f"{sum(one['count'] for one in connections)} connections to it are still open")
    if holding:
        reasons.append(f"{some(list(dict.fromkeys(holding)))} still names it")
    if unasked:
        reasons.append(f"{some(unasked)} could not be asked")
    if judgement.failing:
        reasons.append("the findings above are not yet mended")
    return {"address": str(old), "can_close": not reasons, "reasons": reasons, "connections": connections}


def old_endpoints(cluster: Cluster, judgement: Judgement) -> Conversation[tuple[list[dict[str, Any]], list[str]]]:
    """The report's entry for each address that was left, and the same as lines to read."""
    readings: dict[str, dict[str, dict[str, Any]]] = {}
    for old in left_endpoints(cluster):
        for host in _users(cluster, old):
            readings.setdefault(host, {})[str(old)] = {"op": "connections", "server": old.url}
    replies = yield from read("Look for connections to the old endpoint", readings)
    entries, lines = [_assess(cluster, judgement, old, replies) for old in left_endpoints(cluster)], []
    for entry in entries:
        if entry["can_close"]:
            lines.append(f"{entry['address']} can be closed as far as the nodes can tell: none is connected to it.")
        else:
            lines.append(f"Do not close {entry['address']} yet: {'; '.join(entry['reasons'])}.")
        lines += [
            f"  {one['host']}: {one['process']} (pid {one['pid']}), {one['count']} open"
            for one in entry["connections"][:20]
        ]
    if entries:
        lines += ["Clients outside the cluster cannot be seen from here. Check the load balancer's own log first.", ""]
    return entries, lines
