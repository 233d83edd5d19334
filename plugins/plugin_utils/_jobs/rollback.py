"""Undo one run, in reverse order, restoring only what still holds the value that it wrote."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._errors import ApiwireError, InputError, StepError
from .._base.rounds import Conversation, read
from .._base.text import some
from .._checks.collect import collect, look_further
from .._checks.judge import judge
from .._checks.registry import HOOKS
from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.moves import why_no_way_back
from .._cluster.requests import Request, probe
from .._cluster.runs import PastRun, is_all_seen, journals, runs
from .._cluster.servers import absent_nodes, accepts, unchecked_nodes
from .._repair.model import Phase
from .._repair.schedule import schedule_as_given
from .._repair.session import reopen, servers_at
from .._repair.undo import Entry, harm, sort_out, steps_back
from .._report.outcome import Outcome
from .inventory_lines import with_inventory_lines

_DAMAGED = "This entry of the journal is damaged. Restore it from a backup and run again, or undo its change by hand."


def _choose(cluster: Cluster) -> PastRun | None:
    known, run_id = runs(cluster), cluster.settings.run_id
    if not journals(cluster):
        raise InputError("no node was examined, so no journal was read")
    listed = ", ".join(f"{run['id']} ({run.get('job', 'no record')}, {run['state']})" for run in known[-5:]) or "none"
    if not run_id:
        for run in (run for run in known if run["undated"]):
            raise StepError(
                f"{(run['damage'] or [run['id'] + ' has no record'])[0]}, so it is not known which run was the last. "
                f"Its changes can still be undone with -e apiwire_run_id={run['id']}. The latest runs are: {listed}"
            )
        return known[-1] if known else None
    for run in known:
        if run["id"] == run_id:
            return run
    raise InputError(f"apiwire_run_id is {run_id}, which no journal has. The latest runs are: {listed}")


def _entries(cluster: Cluster, run: PastRun) -> Conversation[tuple[list[Entry], list[dict[str, str]]]]:
    """Those that can be read, and the report's line for each that cannot."""
    # Without its record, any node may hold some of them.
    is_unlisted = run["undated"] or len(run["places"]) < run["place_count"]
    places = [*run["places"], *(absent.name for absent in absent_nodes(cluster) if is_unlisted)]
    if away := [place for place in places if place not in journals(cluster) and not accepts(cluster, place)]:
        raise StepError(
            f"run {run['id']} keeps part of its journal on {some(away)}, which was not examined. "
            f"Include it, or leave its changes in place with -e apiwire_accept_unchecked={','.join(away[:10])}"
        )
    spec = {"journal": {"op": "journal", "run": run["id"]}}
    replies = yield from read("Read the journals", {place: spec for place in places if place in journals(cluster)})
    entries, damaged = [], []
    for place, journal in ((place, reply["journal"]) for place, reply in replies.items()):
        if "error" in journal:
            raise StepError(f"the journal on {place} cannot be read: {journal['error']}")
        entries += [Entry(place, data) for data in journal["entries"]]
        damaged += [{"subject": path, "host": place, "reason": _DAMAGED} for path in journal["damaged"]]
    return entries, damaged


def _probes(cluster: Cluster, entries: list[Entry]) -> Iterator[Request]:
    for entry in entries:
        for old in entry.old_servers or ():
            for host in entry.hosts(cluster):
                yield from probe(cluster, host, old)


def _refuse_harm(cluster: Cluster, undoable: list[Entry]) -> set[Entry]:
    for refusal in filter(None, (why_no_way_back(cluster, entry.undo) for entry in undoable)):
        raise StepError(refusal)
    sans_return = any(entry.phase is Phase.NARROW for entry in undoable)
    harmful = {entry: why for entry in undoable if (why := harm(cluster, entry, sans_return))}
    if harmful and not cluster.settings.force:
        raise StepError(
            f"{next(iter(harmful.values())).rstrip('.')}. To roll back all the same, add -e apiwire_force=true"
        )
    if any(entry.old_server and "object" in entry.data["target"] for entry in undoable) and (
        gap := unchecked_nodes(cluster)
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
        session = reopen(context, HOOKS, chosen, servers_at(cluster, chosen))
        if not context.check_mode:
            yield from session.check_locks(cluster)
        entries, damaged = yield from _entries(cluster, chosen)
        cluster = yield from look_further(
            cluster, _probes(cluster, entries), "Probe the addresses that clients would return to"
        )
        undoable, kept = sort_out(cluster, entries)
        steps = steps_back(cluster, HOOKS, entries, undoable, _refuse_harm(cluster, undoable))
    except ApiwireError as refusal:
        return Outcome(cluster, judge(cluster), error=f"Nothing was changed: {refusal}")

    left = damaged + [
        {"subject": entry.data["subject"], "host": entry.place, "reason": why} for entry, why in kept.items()
    ]
    error = f"{len(left)} of the run's changes were left in place." if left else None
    try:
        waves = schedule_as_given(cluster, steps, session.last_sequence)
        yield from session.perform(cluster, waves, {"state": "rolling back", "began": chosen["began"]})
    except ApiwireError as failure:
        error = str(failure)
    if session.changes and not context.check_mode:
        cluster = yield from collect(context, "Examine the nodes again")
    whole = not error and is_all_seen(cluster, chosen)
    yield from session.close({"state": "rolled back"} if whole else {})
    notes = [f"Left in place: {change['subject']} on {change['host']}. {change['reason']}" for change in left]
    notes += [*(f"Passed over: {damage}." for damage in chosen["damage"]), *session.warnings]
    outcome = Outcome(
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
    return with_inventory_lines(outcome)
