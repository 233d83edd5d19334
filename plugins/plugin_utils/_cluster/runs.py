"""Earlier runs and live locks, gathered from every place that keeps a journal."""

from __future__ import annotations

import calendar
import time
from collections.abc import Iterator
from typing import TypedDict, cast

from ...module_utils._journal import STATES, Lock, Summary
from .cluster import Cluster, derived
from .requests import Request

_WHOLE = "runs"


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
    found = {}
    for place, named in cluster.snapshot.readings.items():
        if "runs" in (first := named.get("survey") or named.get("operator") or {}):
            whole = named.get(_WHOLE, {})
            found[place] = cast(NodeJournal, {**first, **whole} if "runs" in whole else first)
    return found


def long_records(cluster: Cluster) -> Iterator[Request]:
    """Only a control-plane node sends a long list of places unasked. If none has, one worker is asked for it."""
    summaries = [(place, run) for place, journal in journals(cluster).items() for run in journal["runs"]]
    known: dict[str, int] = {}
    for _, run in summaries:
        known[run["id"]] = max(known.get(run["id"], 0), len(run.get("places", [])))
    for place, run in summaries:
        if run.get("place_count", 0) > known[run["id"]]:
            yield Request(place, _WHOLE, {"op": "runs"})
            # One that has failed to send it leaves the next to try.
            if cluster.reading(place, _WHOLE) is None:
                known[run["id"]] = run["place_count"]


def _merge(known: PastRun, place: str, run: Summary) -> PastRun:
    own_place = [place] if run["last"] else []
    damage = [f"on {place}, {run['error']}"] if "error" in run else []
    return {
        **known,
        **run,
        "state": max(known["state"], run.get("state", "started"), key=STATES.index),
        "places": list(dict.fromkeys([*known["places"], *run.get("places", []), *own_place])),
        "place_count": max(known.get("place_count", 0), run.get("place_count", 0)),
        "last": max(known["last"], run["last"]),
        "pending": [*known["pending"], *run.get("pending", [])],
        "damage": [*known["damage"], *damage],
    }


def _time_in(run_id: str) -> float:
    try:
        return calendar.timegm(time.strptime(run_id[:15], "%Y%m%dT%H%M%S"))
    except ValueError:
        return 0


def is_all_seen(cluster: Cluster, run: PastRun) -> bool:
    """Whether every place where it may have written was examined."""
    return len(run["places"]) >= run["place_count"] and journals(cluster).keys() >= set(run["places"])


@derived
def runs(cluster: Cluster) -> list[PastRun]:
    """Oldest first."""
    merged: dict[str, PastRun] = {}
    blank: PastRun = {"state": "started", "places": [], "last": 0, "pending": [], "damage": []}
    for place, journal in journals(cluster).items():
        for summary in journal["runs"]:
            merged[summary["id"]] = _merge(merged.get(summary["id"], blank), place, summary)
    known = {(place, run["id"]) for place, journal in journals(cluster).items() for run in journal["runs"]}
    for run in merged.values():
        unbegun = (keys for place, keys in run.get("later", {}).items() if (place, run["id"]) not in known)
        run["pending"] = [*run["pending"], *(key for keys in unbegun for key in keys)]
        run.update({"undated": "began" not in run, "began": run.get("began", _time_in(run["id"]))})
    # One that wrote nothing is left out, unless it may have written on a node that is away.
    real = [run for run in merged.values() if run["last"] or not is_all_seen(cluster, run)]
    return sorted(real, key=lambda run: (run["began"], run["id"]))
