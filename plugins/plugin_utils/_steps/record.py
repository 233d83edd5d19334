"""A run's record in the journals. `_cluster/runs.py` reads it back, to resume the run or to undo it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._cluster.cluster import Cluster
from .._cluster.runs import runs
from .._context import Context
from .availability import api_server_nodes
from .model import Step
from .schedule import Wave
from .session import Session, knows, work_key

Record = dict[str, Any]


def new_record(context: Context, *places: str) -> Record:
    return {"job": context.job, "state": "started", "began": context.started, "places": list(places)}


def reopen(context: Context, run: Record, servers_then: Iterable[str] | None = None) -> Session:
    """Its steps go on past every number that was handed out, even to a node that is away."""
    return Session(context, run["id"], max(run["last"], run.get("planned", 0)), servers_then)


def servers_at(cluster: Cluster, run: Record) -> list[str]:
    """The nodes that had an API server when a run began. A record may lack them, but each of them took its lock."""
    if "api_servers" in run:
        return list(run["api_servers"])
    return [node.node_name for node in cluster.control_plane if knows(node.survey, run["id"])]


def begin_or_resume(cluster: Cluster, steps: Iterable[Step]) -> tuple[Session, Record]:
    """A run that was cut short goes on under its own id, so that one rollback undoes all of it.

    That holds only if it had planned every one of these writes, and has yet to make them.
    """
    context = cluster.context
    record = {**new_record(context), "endpoint": context.declared.endpoint or context.settings.endpoint}
    for run in runs(cluster)[-1:]:
        if all(run.get(key) == record[key] for key in ("job", "endpoint", "state")):
            if {work_key(step) for step in steps if step.held}.issubset(run["pending"]):
                kept: Record = {key: run[key] for key in ("began", "places", "left") if key in run}
                return reopen(context, run), {**record, **kept}
            record["left"] = run.get("left", [])
    # Later than every earlier run, whatever this controller's clock says.
    began = max([context.started, *(run["began"] + 1 for run in runs(cluster))])
    servers = sorted(api_server_nodes(cluster))
    return Session(context, context.run_id), {**record, "began": began, "api_servers": servers}


def with_waves(record: Record, waves: list[Wave]) -> Record:
    """Adds the places that these will write on, and the servers that their clients will leave."""
    scheduled = [one for wave in waves for one in wave]
    writers = (one.place for one in scheduled if one.request["change"])
    left = (one.step.remember.get("server") for one in scheduled if one.step.remember)
    return {
        **record,
        "places": list(dict.fromkeys([*record["places"], *writers])),
        "left": list(dict.fromkeys([*record.get("left", []), *filter(None, left)])),
    }
