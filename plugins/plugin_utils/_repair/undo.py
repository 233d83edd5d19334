"""From a run's journal to the steps that undo it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._journal import Entry as StoredEntry
from ...module_utils._journal import Undo
from .._base.address import Address, parse_server
from .._base.text import some
from .._cluster.cluster import Cluster
from .._cluster.copies import copies
from .._cluster.path import State
from .gates import second_gate
from .model import STORED_PHASES, Gate, Hooks, Phase, Redirect, Reload, SharedClient, Step
from .schedule import resolve


@dataclass(frozen=True, eq=False)
class Entry:
    place: str
    data: StoredEntry

    @property
    def undo(self) -> Undo:
        return self.data["undo"]

    @property
    def phase(self) -> Phase:
        return next(phase for phase, stored in STORED_PHASES.items() if stored == self.undo["phase"])

    @property
    def old_server(self) -> Address | None:
        server = self.undo.get("server")
        return parse_server(server) if server else None

    @property
    def old_servers(self) -> list[Address] | None:
        """What its target would name again: a client's server, if it had one, or a local proxy's upstreams."""
        if "client" in self.undo:
            return [self.old_server] if self.old_server else []
        return _old_upstreams(self) if self.phase is Phase.ROUTE else None

    @property
    def key(self) -> str:
        return _key(self.place, self.data["target"])

    def hosts(self, cluster: Cluster) -> list[str]:
        """Where the clients of its value stand."""
        return [self.place] if "file" in self.data["target"] and self.place in cluster.nodes else list(cluster.nodes)


def _old_upstreams(entry: Entry) -> list[Address] | None:
    """Format 1 has no field for these, so this function alone parses text that was written for a diff."""
    if os.path.basename(entry.data["target"]["file"]) == "hosts":
        return None
    return [parse_server(upstream) for upstream in (entry.undo["before"] or "").split(", ") if upstream]


def _key(place: str, target: Mapping[str, Any]) -> str:
    if "member" in target:
        return str(target["member"])
    return repr((place, target["file"]) if "file" in target else (target["object"], target["fields"]))


def sort_out(cluster: Cluster, entries: list[Entry]) -> tuple[list[Entry], dict[Entry, str]]:
    """The entries to undo, last first, and those that must stay with the reason."""
    undoable, kept = [], {}
    digests: dict[str, list[str] | None] = {}
    for entry in sorted(entries, key=lambda entry: -entry.data["sequence"]):
        data = entry.data
        now = digests.setdefault(entry.key, data.get("now"))
        if data["state"] == "undone" or (data["state"] == "started" and now == data["before"]):
            continue
        if "error" in data:
            kept[entry] = f"It cannot be read: {data['error']}"
        elif data.get("written") is False and not cluster.settings.force:
            kept[entry] = "The run was cut short before it noted this write, so someone else may have made it."
        elif now in (data["before"], data["after"]):
            undoable.append(entry)
            digests[entry.key] = data["before"]
        else:
            kept[entry] = "Someone else has changed it since."
    for entry in undoable:
        if entry.phase is Phase.WIDEN and (users := _still_using(cluster, entry, undoable)):
            kept[entry] = f"It has a SAN that {some(users)} would still need."
    return [entry for entry in undoable if entry not in kept], kept


def _still_using(cluster: Cluster, widened: Entry, undoable: list[Entry]) -> list[str]:
    """The copies that would lose their SAN if a certificate were narrowed again."""
    if cluster.settings.force:
        return []
    added, returning = widened.undo.get("added", []), {entry.key for entry in undoable}
    staying = (
        copy
        for copy in copies(cluster)
        if _key(resolve(cluster, copy.edit_target.place), copy.edit_target.target) not in returning
    )
    return list(
        dict.fromkeys(
            copy.subject for copy in staying if copy.address and (copy.server_name or copy.address.host) in added
        )
    )


def harm(cluster: Cluster, entry: Entry, sans_return: bool) -> str | None:
    """Why undoing this would break a client that works. `sans_return` if retired SANs come back first."""
    old = entry.old_server
    if entry.undo.get("expires", cluster.now) < cluster.now:
        return f"the old certificate in {entry.data['subject']} has expired since"
    if entry.undo.get("refuse") or old is None:
        return entry.undo.get("refuse")
    for host in entry.hosts(cluster):
        reach = cluster.reach(host, old)
        if not (reach.works or (sans_return and reach.ours and reach.state is State.WRONG_NAME)):
            return f"{entry.data['subject']} would go back to {old}, which does not work from {host}. {reach.worst.why}"
    return None


def _step(entry: Entry, harmful: bool) -> Step:
    undo, servers = entry.undo, entry.old_servers
    # A client that is forced back to a dead address cannot be seen to connect.
    reload = Reload(undo["checks"], undo["reload"], [] if harmful else undo["prove"], undo["restarts"])
    return Step(
        phase=entry.phase,
        place=entry.place,
        title=f"Undo: {entry.data['title']}",
        subject=entry.data["subject"],
        before=undo["after"],
        after=undo["before"],
        reload=reload,
        together=undo.get("together", False),
        undoes=entry.data["sequence"],
        redirect=None if servers is None else Redirect(entry.data["target"], servers),
        forced=harmful,
    )


def _first_writes(hooks: Hooks, entries: list[Entry]) -> dict[Entry, SharedClient]:
    """For each shared client, the entry that has the value from before the run."""
    firsts = {}
    for client in hooks.shared_clients:
        own = [
            entry for entry in entries if entry.undo.get("client") == client.name and "object" in entry.data["target"]
        ]
        if own:
            firsts[min(own, key=lambda entry: entry.data["sequence"])] = client
    return firsts


def _restarts(cluster: Cluster, client: SharedClient, entry: Entry, harmful: bool) -> list[Step]:
    return client.restart_after_undo(cluster, entry.old_server, not harmful) if entry.old_server else []


def steps_back(
    cluster: Cluster, hooks: Hooks, entries: list[Entry], undoable: list[Entry], harmful: set[Entry]
) -> list[Step]:
    returns = (
        Gate(host, server, client=entry.undo.get("client"))
        for entry in undoable
        if entry not in harmful and (server := entry.old_server)
        for host in entry.hosts(cluster)
    )
    gates, firsts = second_gate(cluster, hooks, returns), _first_writes(hooks, entries)
    steps: list[Step] = []
    for entry, client in firsts.items():
        # A rollback that was cut short may have restored the object and not yet replaced the pods.
        if entry.data["state"] == "undone" and entry.data.get("now") == entry.data["before"]:
            steps += _restarts(cluster, client, entry, harm(cluster, entry, False) is not None)
    for entry in undoable:
        if entry.old_server:
            steps, gates = steps + gates, []
        steps.append(_step(entry, entry in harmful))
        if entry in firsts:
            steps += _restarts(cluster, firsts[entry], entry, entry in harmful)
    return steps
