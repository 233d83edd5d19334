"""Fold a report's paths into a graph that is small enough to read, however large the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .text import counted

OWN_SERVER = "each node's own API server"
_MOST_GROUPS, _MOST_TARGETS, _MOST_BACKENDS = 8, 8, 9
_MILD = {"ok": 0, "unchecked": 1, "stale": 2}
BROKEN = 3


def gravity(status: str) -> int:
    return _MILD.get(status, BROKEN)


@dataclass
class Group:
    """Hosts whose clients dial the same addresses with the same result."""

    role: str
    hosts: list[str] = field(default_factory=list)
    # The clients, by target and status.
    routes: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)

    @property
    def gravity(self) -> int:
        return max(gravity(status) for _, status in self.routes)


@dataclass
class Target:
    statuses: Counter[str] = field(default_factory=Counter)
    backends: dict[str, None] = field(default_factory=dict)


@dataclass
class Graph:
    groups: list[Group]
    targets: dict[str, Target]
    backends: list[str]


def _fold_names(graveness: Mapping[str, int], most: int, noun: str) -> dict[str, str]:
    """The label of each name. The gravest keep their own, and a broken one never hides among working ones."""
    ranked = sorted(graveness, key=lambda name: -graveness[name])
    rest = ranked[most - 1 :] if len(ranked) > most else []
    sizes = Counter(graveness[name] > 0 for name in rest)
    labels = {name: name for name in ranked}
    for name in rest:
        if sizes[faulty := graveness[name] > 0] > 1:
            labels[name] = f"{sizes[faulty]:,} more {noun}{', not ok' * faulty}"
    return labels


def _groups(routes: Mapping[str, Mapping[tuple[str, str, str], None]], roles: Mapping[str, str]) -> list[Group]:
    def join(group: Group, hosts: Iterable[str], dialled: Iterable[tuple[str, str, str]]) -> None:
        group.hosts += hosts
        for client, target, status in dialled:
            group.routes.setdefault((target, status), {})[client] = None

    alike: dict[object, list[str]] = {}
    for host, dialled in routes.items():
        alike.setdefault((roles.get(host, ""), frozenset(dialled)), []).append(host)
    groups = []
    for hosts in alike.values():
        groups.append(Group(roles.get(hosts[0], "")))
        join(groups[-1], hosts, routes[hosts[0]])
    groups.sort(key=lambda group: (-group.gravity, -len(group.hosts)))
    if len(groups) > _MOST_GROUPS:
        rest: dict[bool, Group] = {}
        for group in groups[_MOST_GROUPS - 2 :]:
            join(rest.setdefault(group.gravity > 0, Group("mixed")), group.hosts, routes[group.hosts[0]])
        groups[_MOST_GROUPS - 2 :] = rest.values()
    return sorted(groups, key=lambda group: group.role != "control_plane")


def fold(paths: Sequence[Mapping[str, Any]], roles: Mapping[str, str], own: Mapping[str, str]) -> Graph:
    """`own` has the address of each control-plane host's API server."""
    names: list[str] = []
    worst: dict[str, int] = {}
    # A value that all nodes share is not one node's own, even on the node that it names.
    foreign = {(one["client"], one["server"]) for one in paths if f"https://{own.get(one['host'])}" != one["server"]}
    for path in paths:
        is_own = (path["client"], path["server"]) not in foreign
        names.append(OWN_SERVER if is_own else path["server"].removeprefix("https://"))
        worst[names[-1]] = max(worst.get(names[-1], 0), gravity(path["status"]))
    labels = _fold_names(worst, _MOST_TARGETS, "addresses")
    answered = dict.fromkeys([*own.values(), *(backend for path in paths for backend in path["backends"])], 0)
    backend_labels = _fold_names(answered, _MOST_BACKENDS, "backends")

    targets = {label: Target() for label in sorted(dict.fromkeys(labels.values()), key=lambda one: one != OWN_SERVER)}
    routes: dict[str, dict[tuple[str, str, str], None]] = {}
    for path, name in zip(paths, names, strict=True):
        target = targets[labels[name]]
        target.statuses[path["status"]] += 1
        target.backends.update(dict.fromkeys(backend_labels[backend] for backend in path["backends"]))
        routes.setdefault(path["host"] or "", {})[path["client"], labels[name], path["status"]] = None
    return Graph(_groups(routes, roles), targets, list(dict.fromkeys(backend_labels.values())))


def title_of(group: Group) -> str:
    if group.hosts == [""]:
        return "Not on an examined node"
    nouns = {"control_plane": "control-plane node", "worker": "worker", "mixed": "other node"}
    return counted(len(group.hosts), nouns.get(group.role, "host"))
