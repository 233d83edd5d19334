"""From a run's journal to the steps that undo it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._base.address import Address, parse_server
from .._base.text import some
from .._checks.processes.collect import loaded_by_proxy
from .._checks.processes.repair import restart_proxy
from .._cluster.cluster import Cluster
from .._cluster.copies import copies
from .._cluster.path import State
from .gates import second_gate
from .model import STORED_PHASES, Gate, Phase, Reload, Step
from .schedule import resolve


@dataclass(frozen=True, eq=False)
class Entry:
    place: str
    # As module_utils/_journal.py describes it, with the digests of what its target holds `now`.
    data: dict[str, Any]

    @property
    def undo(self) -> dict[str, Any]:
        return dict(self.data["undo"])

    @property
    def phase(self) -> Phase:
        return next(phase for phase, stored in STORED_PHASES.items() if stored == self.undo["phase"])

    @property
    def old_server(self) -> Address | None:
        return parse_server(self.undo["server"]) if self.undo.get("server") else None

    @property
    def old_servers(self) -> list[Address] | None:
        """What its target would name again: a client's server, if it had one, or a local proxy's upstreams."""
        if "client" in self.undo:
            return [self.old_server] if self.old_server else []
        if self.phase is Phase.ROUTE and os.path.basename(self.data["subject"]) != "hosts":
            return [parse_server(upstream) for upstream in self.undo["before"].split(", ") if upstream]
        return None

    @property
    def key(self) -> str:
        return _key(self.place, self.data["target"])

    def hosts(self, cluster: Cluster) -> list[str]:
        """Where the clients of its value stand."""
        return [self.place] if "file" in self.data["target"] and self.place in cluster.nodes else list(cluster.nodes)


def _key(place: str, target: dict[str, Any]) -> str:
    return repr((place, target["file"]) if "file" in target else (target["object"], target["fields"]))


def sort_out(cluster: Cluster, entries: list[Entry]) -> tuple[list[Entry], dict[Entry, str]]:
    """The entries to undo, last first, and those that must stay with the reason."""
    undoable, kept = [], {}
    holds: dict[str, Any] = {}
    for entry in sorted(entries, key=lambda entry: -entry.data["sequence"]):
        data = entry.data
        now = holds.setdefault(entry.key, data.get("now"))
        if data["state"] == "undone" or (data["state"] == "started" and now == data["before"]):
            continue
        if "error" in data:
            kept[entry] = f"It cannot be read: {data['error']}"
        elif data.get("written") is False and not cluster.settings.force:
            kept[entry] = "The run was cut short before it noted this write, so someone else may have made it."
        elif now in (data["before"], data["after"]):
            undoable.append(entry)
            holds[entry.key] = data["before"]
        else:
            kept[entry] = "Someone else has changed it since."
    for entry in undoable:
        if entry.phase is Phase.WIDEN and (users := _still_using(cluster, entry, undoable)):
            kept[entry] = f"It holds a name that {some(users)} would still dial."
    return [entry for entry in undoable if entry not in kept], kept


def _still_using(cluster: Cluster, widened: Entry, undoable: list[Entry]) -> list[str]:
    """The copies that would lose their name if a certificate were narrowed again."""
    if cluster.settings.force:
        return []
    added, returning = widened.undo.get("added", []), {entry.key for entry in undoable}
    staying = (
        copy for copy in copies(cluster) if _key(resolve(cluster, copy.held.place), copy.held.target) not in returning
    )
    return list(
        dict.fromkeys(
            copy.subject for copy in staying if copy.address and (copy.server_name or copy.address.host) in added
        )
    )


def harm(cluster: Cluster, entry: Entry, names_return: bool) -> str | None:
    """Why undoing this would break a client that works. `names_return` if retired names come back first."""
    old = entry.old_server
    if entry.undo.get("expires", cluster.now) < cluster.now:
        return f"the old certificate in {entry.data['subject']} has expired since"
    if entry.undo.get("refuse") or old is None:
        return entry.undo.get("refuse")
    for host in entry.hosts(cluster):
        reach = cluster.reach(host, old)
        if not (reach.works or (names_return and reach.ours and reach.state is State.WRONG_NAME)):
            return f"{entry.data['subject']} would go back to {old}, which does not work from {host}. {reach.worst.why}"
    return None


def _step(entry: Entry, harmful: bool) -> Step:
    undo = entry.undo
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
        servers=entry.old_servers,
        forced=harmful,
    )


def _restart_proxies(cluster: Cluster, entry: Entry, harmful: bool) -> Iterator[Step]:
    old = entry.old_server
    for node in cluster.nodes.values():
        if old and "kubelet" in node.clients and old not in loaded_by_proxy(node.process("kube-proxy") or {}):
            yield from restart_proxy(node, old, node.clients["kubelet"].address, prove=not harmful)


def steps_back(cluster: Cluster, entries: list[Entry], undoable: list[Entry], harmful: set[Entry]) -> list[Step]:
    moves = [entry for entry in undoable if entry not in harmful]
    returns = ((host, one.old_server, one.undo.get("client")) for one in moves for host in one.hosts(cluster))
    gates = second_gate(cluster, (Gate(host, server, client=client) for host, server, client in returns if server))
    proxy = [
        entry for entry in entries if entry.undo.get("client") == "kube-proxy" and "object" in entry.data["target"]
    ]
    first = min(proxy, key=lambda entry: entry.data["sequence"], default=None)
    steps: list[Step] = []
    # A rollback that was cut short may have restored the ConfigMap and not yet replaced the pods.
    if first and first.data["state"] == "undone" and first.data.get("now") == first.data["before"]:
        steps += _restart_proxies(cluster, first, harm(cluster, first, False) is not None)
    for entry in undoable:
        if entry.old_server:
            steps, gates = steps + gates, []
        steps.append(_step(entry, entry in harmful))
        if entry is first:
            steps += _restart_proxies(cluster, entry, entry in harmful)
    return steps
