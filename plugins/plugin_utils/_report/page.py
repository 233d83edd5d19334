"""The report as one page, with no script and nothing to fetch. Its paths are folded into diagrams that can be read."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader

from .._base.text import counted, printable, some
from .._cluster.path import PathKind
from .outcome import Report, ReportedPath
from .view import groups, split_commands, verdict

_MOST_ROWS = 1000
# The diagrams that follow that of the paths to the API server, each with its kinds of path and its headings.
_OUTWARD = {
    "Paths from the API server": (
        (PathKind.KUBELETS.key, PathKind.ETCD.key, PathKind.EXTENSIONS.key),
        ("API servers", "Kubelets, etcd and extensions", "Backends"),
    ),
    "Paths between etcd's members": ((PathKind.ETCD_PEERS.key,), ("Members", "Peers", "Backends")),
}
_INWARD = (PathKind.NODES.key, PathKind.PODS.key, PathKind.OPERATORS.key)
OWN_SERVER = "each node's own API server"
_MOST_GROUPS, _MOST_TARGETS, _MOST_BACKENDS = 8, 8, 9
_MILD = {"ok": 0, "unchecked": 1, "stale": 2}
BROKEN = 3
KINDS = ("ok", "unchecked", "stale", "broken")
# Each column's left edge and width.
_CLIENTS, _TARGETS, _BACKENDS = (1, 380), (540, 270), (890, 189)
_WIDTH, _TOP, _GAP, _LINE, _HEAD, _BOX, _STATUS = 1080, 30, 18, 17, 52, 56, 150
# Labels are cut to these widths of a character, which are those of a wide font.
_MONO, _SANS = 7.6, 7.0
_WIDE = "MWmw@%&<>"


def gravity(status: str) -> int:
    return _MILD.get(status, BROKEN)


@dataclass
class Group:
    """Hosts whose clients connect to the same addresses with the same result."""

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


class Label(NamedTuple):
    style: str
    x: float
    y: float
    shown: str
    whole: str


class Box(NamedTuple):
    role: str
    kind: str
    left: int
    width: int
    top: float
    height: float
    labels: Sequence[Label]
    dividers: Sequence[float] = ()


class Edge(NamedTuple):
    kind: str
    start: tuple[float, float]
    end: tuple[float, float]

    @property
    def curve(self) -> str:
        (x1, y1), (x2, y2), middle = self.start, self.end, (self.start[0] + self.end[0]) / 2
        return f"M{x1} {y1:.0f}C{middle} {y1:.0f} {middle} {y2:.0f} {x2} {y2:.0f}"


class Diagram(NamedTuple):
    width: int
    height: float
    headings: list[Label]
    edges: list[Edge]
    boxes: list[Box]


def _fold_names(graveness: Mapping[str, int], most: int, noun: str) -> dict[str, str]:
    """The label of each name. The gravest keep their own, and a broken one never hides among working ones."""
    ranked = sorted(graveness, key=lambda name: -graveness[name])
    rest = ranked[most - 1 :] if len(ranked) > most else []
    sizes = Counter(graveness[name] > 0 for name in rest)
    labels = {name: name for name in ranked}
    for name in rest:
        if sizes[faulty := graveness[name] > 0] > 1:
            labels[name] = f"{sizes[faulty]:,} more {noun}{', not ok' if faulty else ''}"
    return labels


def _groups(routes: Mapping[str, Mapping[tuple[str, str, str], None]], roles: Mapping[str, str]) -> list[Group]:
    def join(group: Group, hosts: Iterable[str], used: Iterable[tuple[str, str, str]]) -> None:
        group.hosts += hosts
        for client, target, status in used:
            group.routes.setdefault((target, status), {})[client] = None

    alike: dict[object, list[str]] = {}
    for host, used in routes.items():
        alike.setdefault((roles.get(host, ""), frozenset(used)), []).append(host)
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


def fold(paths: Sequence[ReportedPath], roles: Mapping[str, str], own: Mapping[str, str]) -> Graph:
    """`own` has the address of each control-plane host's API server."""
    names: list[str] = []
    worst: dict[str, int] = {}
    # A value that all nodes share is not one node's own, even on the node that it names.
    urls: dict[str | None, str] = {host: f"https://{address}" for host, address in own.items()}
    foreign = {(path["client"], path["server"]) for path in paths if urls.get(path["host"]) != path["server"]}
    for path in paths:
        is_own = (path["client"], path["server"]) not in foreign
        names.append(OWN_SERVER if is_own else path["server"].removeprefix("https://"))
        worst[names[-1]] = max(worst.get(names[-1], 0), gravity(path["status"]))
    labels = _fold_names(worst, _MOST_TARGETS, "addresses")
    answered = dict.fromkeys([*own.values(), *(backend for path in paths for backend in path["backends"])], 0)
    backend_labels = _fold_names(answered, _MOST_BACKENDS, "backends")

    targets = {label: Target() for label in sorted(dict.fromkeys(labels.values()), key=lambda name: name != OWN_SERVER)}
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


def kind_of(status: str) -> str:
    return KINDS[gravity(status)]


def _width(style: str, text: str) -> float:
    usual = _MONO if "mono" in style else _SANS * (1.15 if style == "name" else 1)
    wide = sum(not char.isascii() or ("mono" not in style and char in _WIDE) for char in text)
    return usual * (len(text) + 0.9 * wide)


def _label(style: str, x: float, y: float, text: str, room: float) -> Label:
    """Cut in the middle if it must be, since names differ at both ends. The whole shows under the pointer."""
    shown, half = text, min(len(text) // 2, 30)
    while half > 1 and _width(style, shown) > room:
        half -= 1
        shown = f"{text[:half]}\u2026{text[-half:]}"
    return Label(style, x, y, shown, text)


def _rows(group: Group, order: Sequence[str]) -> Iterator[tuple[str, str, list[str], float]]:
    for target, status in sorted(group.routes, key=lambda route: order.index(route[0])):
        room = _CLIENTS[1] - 44 - (0 if status == "ok" else 12 + min(_width("name", status), _STATUS))
        clients = ", ".join(group.routes[target, status])
        lines = textwrap.wrap(clients, int(room / _SANS) - 4, max_lines=4, break_on_hyphens=False)
        yield target, status, lines, room


def _group_box(group: Group, order: Sequence[str], top: float) -> tuple[Box, list[tuple[str, str, float]]]:
    """The box, and where each of its routes leaves it."""
    x, right, y = _CLIENTS[0] + 14, sum(_CLIENTS), top + _HEAD
    labels = [
        _label("name", x, top + 22, title_of(group), _CLIENTS[1] - 28),
        _label("soft", x, top + 41, some(group.hosts), _CLIENTS[1] - 28),
    ]
    dividers, ports = [], []
    for target, status, lines, room in _rows(group, order):
        height = _LINE * len(lines) + 14
        dividers.append(y)
        labels += [_label("", x, y + 20 + _LINE * at, line, room) for at, line in enumerate(lines)]
        if status != "ok":
            labels.append(_label(f"status {kind_of(status)}", right - 18, y + height / 2 + 4, status, _STATUS))
        ports.append((target, status, y + height / 2))
        y += height
    return Box("group", KINDS[group.gravity], *_CLIENTS, top, y - top, labels, dividers), ports


def _spread(wanted: Mapping[str, float], bottom: float) -> dict[str, float]:
    """The middles of boxes that lie as near as they can to where they are wanted, without overlapping."""
    step, placed, y = _BOX + _GAP, {}, _TOP - _BOX / 2 - _GAP
    for name in sorted(wanted, key=wanted.__getitem__):
        placed[name] = y = max(wanted[name], y + step)
    y = bottom + _BOX / 2 + _GAP
    for name in reversed(placed):
        placed[name] = y = min(placed[name], y - step)
    return placed


def _target_box(name: str, target: Target, middle: float, is_endpoint: bool) -> Box:
    kind = kind_of(max(target.statuses, key=gravity))
    total, x, room = target.statuses.total(), _TARGETS[0] + 14, _TARGETS[1] - 28
    alike = sum(count for status, count in target.statuses.items() if kind_of(status) == kind)
    state = f"{counted(total, 'path')} {kind}"
    if alike != total:
        state = f"{alike:,} of {state}"
    if is_endpoint:
        kind, state = f"{kind} endpoint", f"endpoint \u00b7 {state}"
    labels = [
        _label("name" if " " in name else "name mono", x, middle - 4, name, room + 8),
        _label("soft", x, middle + 15, state, room),
    ]
    return Box("target", kind, *_TARGETS, middle - _BOX / 2, _BOX, labels)


def _backend_box(address: str, host: str | None, middle: float, answered: bool) -> Box:
    x, room = _BACKENDS[0] + 14, _BACKENDS[1] - 24
    detail = "no answer seen" if not answered else address if host else "answered"
    labels = [_label("name", x, middle - 4, host or address, room - 16), _label("soft", x, middle + 15, detail, room)]
    return Box("backend", "ok" if answered else "unchecked", *_BACKENDS, middle - _BOX / 2, _BOX, labels)


def lay_out(graph: Graph, headings: Sequence[str], own: Mapping[str, str], endpoint: str | None) -> Diagram:
    boxes, ports, y = [], [], float(_TOP)
    for group in graph.groups:
        box, leaving = _group_box(group, list(graph.targets), y)
        boxes.append(box)
        ports += leaving
        y += box.height + _GAP
    bottom = max(y, _TOP + (_BOX + _GAP) * max(len(graph.targets), len(graph.backends))) - _GAP
    arriving = {name: [at for target, _, at in ports if target == name] for name in graph.targets}
    middles = _spread({name: sum(rows) / len(rows) for name, rows in arriving.items()}, bottom)
    pitch = (bottom - _TOP) / max(len(graph.backends), 1)
    ends = _spread({name: _TOP + pitch * (at + 0.5) for at, name in enumerate(graph.backends)}, bottom)

    edges = [
        Edge(kind_of(status), (sum(_CLIENTS), at), (_TARGETS[0], middles[name]))
        for name, status, at in sorted(ports, key=lambda port: gravity(port[1]))
    ]
    for name, target in graph.targets.items():
        boxes.append(_target_box(name, target, middles[name], name == endpoint))
        edges += [Edge("met", (sum(_TARGETS), middles[name]), (_BACKENDS[0], ends[end])) for end in target.backends]
    hosts = {address: host for host, address in own.items()}
    answered = {name for target in graph.targets.values() for name in target.backends}
    boxes += [_backend_box(name, hosts.get(name), ends[name], name in answered) for name in graph.backends]
    columns = zip((_CLIENTS, _TARGETS, _BACKENDS), headings, strict=True)
    labels = [_label("heading", left + 2, 14, heading, width) for (left, width), heading in columns]
    return Diagram(_WIDTH, bottom + 2, labels, edges, boxes)


class _PathRow(NamedTuple):
    status: str
    client: str
    server: str
    hosts: list[str]


def _path_rows(paths: Sequence[ReportedPath]) -> list[_PathRow]:
    hosts: dict[tuple[str, str, str], list[str]] = {}
    for path in paths:
        hosts.setdefault((path["status"], path["client"], path["server"]), []).extend(filter(None, [path["host"]]))
    rows = (_PathRow(*key, list(dict.fromkeys(names))) for key, names in hosts.items())
    return sorted(rows, key=lambda row: -gravity(row.status))


def _diagrams(report: Report) -> dict[str, Diagram]:
    endpoint = report["endpoint"]["address"] if report["endpoint"] else None
    servers, diagrams = report["api_servers"], {}
    if inward := [path for path in report["paths"] if path["kind"] in _INWARD]:
        graph = fold(inward, report["nodes"], servers)
        diagrams["Paths to the API server"] = lay_out(graph, ("Clients", "Addresses", "API servers"), servers, endpoint)
    for title, (kinds, headings) in _OUTWARD.items():
        if outward := [path for path in report["paths"] if path["kind"] in kinds]:
            diagrams[title] = lay_out(fold(outward, report["nodes"], {}), headings, {}, endpoint)
    return diagrams


def as_html(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, kind_of=kind_of, some=some, split_commands=split_commands)
    page = environment.get_template("page.html.j2").render(
        report=report,
        verdict=verdict(report),
        groups=groups(report),
        diagrams=_diagrams(report),
        path_rows=_path_rows(report["paths"]),
        most_rows=_MOST_ROWS,
    )
    return printable(page).lstrip()
