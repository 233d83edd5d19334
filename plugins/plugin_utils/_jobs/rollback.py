"""Undo one run, in reverse order, restoring only what still holds the value that it wrote."""

from __future__ import annotations

from typing import Any

from ...module_utils._errors import ApiwireError, InputError, StepError
from .._cluster.cluster import Cluster
from .._cluster.coverage import accepts, missing_word
from .._cluster.runs import journals, runs
from .._cluster.wants import probe
from .._context import Context
from .._observers._collect import collect, look_further
from .._report.outcome import Outcome
from .._rounds import Conversation, read
from .._rules._judge import judge
from .._steps.model import Phase
from .._steps.record import reopen
from .._steps.schedule import schedule_as_given
from .._steps.undo import Entry, harm, sort_out, steps_back
from .._topology.model import some


def _choose(cluster: Cluster) -> dict[str, Any] | None:
    known, wanted = runs(cluster), cluster.settings.run_id
    if not journals(cluster):
        raise InputError("no node was examined, so no journal was read")
    if not wanted:
        return known[-1] if known else None
    for run in known:
        if run["id"] == wanted:
            return run
    listed = ", ".join(f"{run['id']} ({run.get('job')}, {run['state']})" for run in known[-5:]) or "none"
    raise InputError(f"apiwire_run_id is {wanted}, which no journal has. The latest runs are: {listed}")


def _entries(cluster: Cluster, run: dict[str, Any]) -> Conversation[list[Entry]]:
    if away := [place for place in run["places"] if place not in journals(cluster) and not accepts(cluster, place)]:
        raise StepError(
            f"run {run['id']} keeps part of its journal on {some(away)}, which was not examined. "
            f"Include it, or leave its changes in place with -e apiwire_accept_unchecked={','.join(away[:10])}"
        )
    spec = {"journal": {"op": "journal", "run": run["id"]}}
    replies = yield from read(
        "Read the journals", {place: spec for place in run["places"] if place in journals(cluster)}
    )
    for place, reply in replies.items():
        if "error" in reply["journal"]:
            raise StepError(f"the journal on {place} cannot be read: {reply['journal']['error']}")
    return [Entry(place, data) for place, reply in replies.items() for data in reply["journal"]["entries"]]


def _refuse_harm(cluster: Cluster, undoable: list[Entry]) -> set[Entry]:
    names_return = any(entry.phase is Phase.NARROW for entry in undoable)
    harmful = {entry: why for entry in undoable if (why := harm(cluster, entry, names_return))}
    if harmful and not cluster.settings.force:
        raise StepError(
            f"{next(iter(harmful.values())).rstrip('.')}. To roll back all the same, add -e apiwire_force=true"
        )
    if any(entry.old_server and "object" in entry.data["target"] for entry in undoable) and (
        gap := missing_word(cluster)
    ):
        raise StepError(gap)
    return set(harmful)


def run(context: Context) -> Conversation[Outcome]:
    cluster = yield from collect(context)
    try:
        chosen = _choose(cluster)
        if chosen is None or chosen["state"] == "rolled back":
            done = f"Run {chosen['id']} is rolled back already." if chosen else "No run has changed anything."
            return Outcome(cluster, judge(cluster), informative=True, notes=[done])
        session = reopen(context, chosen)
        if not context.check_mode:
            yield from session.check_locks(cluster)
        entries = yield from _entries(cluster, chosen)
        returns = [(host, one.old_server) for one in entries if one.old_server for host in one.hosts(cluster)]
        wanted = [want for host, address in returns if address for want in probe(cluster, host, address)]
        cluster = yield from look_further(cluster, wanted, "Probe the addresses that clients would return to")
        undoable, kept = sort_out(cluster, entries)
        steps = steps_back(cluster, entries, undoable, _refuse_harm(cluster, undoable))
    except ApiwireError as refusal:
        return Outcome(cluster, judge(cluster), error=f"Nothing was changed: {refusal}")

    left = [{"subject": one.data["subject"], "host": one.place, "reason": why} for one, why in kept.items()]
    error = f"{len(left)} of the run's changes were left in place." if left else None
    try:
        waves = schedule_as_given(cluster, steps, session.last_sequence)
        yield from session.perform(cluster, waves, {"state": "rolling back"})
    except ApiwireError as failure:
        error = str(failure)
    if session.changes and not context.check_mode:
        cluster = yield from collect(context, "Examine the nodes again")
    whole = not error and journals(cluster).keys() >= set(chosen["places"])
    yield from session.close({"state": "rolled back"} if whole else {})
    notes = [f"Left in place: {one['subject']} on {one['host']}. {one['reason']}" for one in left]
    return Outcome(
        cluster,
        judge(cluster),
        session.changes,
        session.changed,
        error,
        chosen["id"],
        informative=True,
        notes=notes,
        details={"left_in_place": left},
    )
