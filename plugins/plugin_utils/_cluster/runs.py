"""Earlier runs and live locks, gathered from every place that keeps a journal."""

from __future__ import annotations

import calendar
import time
from typing import Any

from ...module_utils._journal import STATES
from .cluster import Cluster, derived


@derived
def journals(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """By place, the reading that has its `runs` and its `lock`."""
    found = {place: named.get("survey") or named.get("operator") for place, named in cluster.snapshot.readings.items()}
    return {place: reading for place, reading in found.items() if reading and "runs" in reading}


def _merge(known: dict[str, Any], place: str, run: dict[str, Any]) -> None:
    joined = {
        "state": max(known["state"], run.get("state", "started"), key=STATES.index),
        "places": list(dict.fromkeys([*known["places"], *run.get("places", []), *[place] * bool(run["last"])])),
        "last": max(known["last"], run["last"]),
    }
    known["pending"] += run.get("pending", [])
    if "error" in run:
        known["damage"].append(f"on {place}, {run['error']}")
    known.update({**run, **joined, "pending": known["pending"]})


def _time_in(run_id: str) -> float:
    try:
        return calendar.timegm(time.strptime(run_id[:15], "%Y%m%dT%H%M%S"))
    except ValueError:
        return 0


@derived
def runs(cluster: Cluster) -> list[dict[str, Any]]:
    """Oldest first. `places` lists where a run has entries, and `last` is the highest sequence among them.

    `damage` names the records that cannot be read. If none can, the run is `undated`, and its id stands in.
    """
    merged: dict[str, dict[str, Any]] = {}
    for place, reading in journals(cluster).items():
        for run in reading["runs"]:
            blank = {"state": "started", "places": [], "last": 0, "pending": [], "damage": []}
            _merge(merged.setdefault(run["id"], blank), place, run)
    for run in merged.values():
        run.update(undated="began" not in run, began=run.get("began", _time_in(run["id"])))
    # One that wrote nothing is left out, unless it may have written on a node that is away.
    real = [run for run in merged.values() if run["last"] or not journals(cluster).keys() >= set(run["places"])]
    return sorted(real, key=lambda run: (run["began"], run["id"]))
