"""Earlier runs and live locks, gathered from every place that keeps a journal."""

from __future__ import annotations

from typing import Any

from .cluster import Cluster, derived

# A run's record only ever moves forward through these. A node that was away keeps an earlier one.
_STATES = ("started", "finished", "rolling back", "rolled back")


@derived
def journals(cluster: Cluster) -> dict[str, dict[str, Any]]:
    """By place, the reading that has its `runs` and its `lock`."""
    found = {place: named.get("survey") or named.get("operator") for place, named in cluster.snapshot.readings.items()}
    return {place: reading for place, reading in found.items() if reading and "runs" in reading}


@derived
def runs(cluster: Cluster) -> list[dict[str, Any]]:
    """Oldest first. `places` lists where a run has entries, and `last` is the highest sequence among them."""
    merged: dict[str, dict[str, Any]] = {}
    for place, reading in journals(cluster).items():
        for run in reading["runs"]:
            known = merged.setdefault(run["id"], {"state": "started", "places": [], "last": 0, "began": 0})
            state = max(known["state"], run.get("state", "started"), key=_STATES.index)
            places = list(dict.fromkeys([*known["places"], *run.get("places", []), *[place] * bool(run["last"])]))
            known.update({**run, "state": state, "places": places, "last": max(known["last"], run["last"])})
    # One that wrote nothing is left out, unless it may have written on a node that is away.
    real = [run for run in merged.values() if run["last"] or not journals(cluster).keys() >= set(run["places"])]
    return sorted(real, key=lambda run: (run["began"], run["id"]))
