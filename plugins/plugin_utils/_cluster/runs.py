"""Earlier runs and live locks, gathered from every place that keeps a journal."""

from __future__ import annotations

import calendar
import time
from typing import TypedDict, cast

from ...module_utils._journal import STATES, Lock, Summary
from .cluster import Cluster, derived


class NodeJournal(TypedDict):
    runs: list[Summary]
    lock: Lock | None


class PastRun(Summary, total=False):
    """A run's summaries from all places, as one."""

    # The records that cannot be read. If none can, the run is undated, and the time in its id stands in.
    damage: list[str]
    undated: bool


@derived
def journals(cluster: Cluster) -> dict[str, NodeJournal]:
    """By place."""
    first = {place: named.get("survey") or named.get("operator") for place, named in cluster.snapshot.readings.items()}
    return {place: cast(NodeJournal, reading) for place, reading in first.items() if reading and "runs" in reading}


def _merge(known: PastRun, place: str, run: Summary) -> PastRun:
    own_place = [place] if run["last"] else []
    damage = [f"on {place}, {run['error']}"] if "error" in run else []
    return {
        **known,
        **run,
        "state": max(known["state"], run.get("state", "started"), key=STATES.index),
        "places": list(dict.fromkeys([*known["places"], *run.get("places", []), *own_place])),
        "last": max(known["last"], run["last"]),
        "pending": [*known["pending"], *run.get("pending", [])],
        "damage": [*known["damage"], *damage],
    }


def _time_in(run_id: str) -> float:
    try:
        return calendar.timegm(time.strptime(run_id[:15], "%Y%m%dT%H%M%S"))
    except ValueError:
        return 0


@derived
def runs(cluster: Cluster) -> list[PastRun]:
    """Oldest first."""
    merged: dict[str, PastRun] = {}
    blank: PastRun = {"state": "started", "places": [], "last": 0, "pending": [], "damage": []}
    for place, journal in journals(cluster).items():
        for summary in journal["runs"]:
            merged[summary["id"]] = _merge(merged.get(summary["id"], blank), place, summary)
    for run in merged.values():
        run.update({"undated": "began" not in run, "began": run.get("began", _time_in(run["id"]))})
    # One that wrote nothing is left out, unless it may have written on a node that is away.
    real = [run for run in merged.values() if run["last"] or not journals(cluster).keys() >= set(run["places"])]
    return sorted(real, key=lambda run: (run["began"], run["id"]))
