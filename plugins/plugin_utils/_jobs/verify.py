"""Check every path, on the cluster or in saved snapshots of it. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._errors import InputError
from .._base.rounds import CONTROLLER, Conversation
from .._base.settings import PREFIX
from .._base.x509 import share_a_ca, show_time
from .._checks.collect import collect
from .._checks.judge import judge
from .._checks.registry import read_cluster
from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.snapshot import Snapshot, load_snapshot, without_collector
from .._report.outcome import Outcome


@dataclass(frozen=True)
class Slice:
    """The snapshot of one run, or of one part of a run that was split by host."""

    path: str
    context: Context
    snapshot: Snapshot

    def examined(self, host: str) -> bool:
        return "error" not in self.snapshot.readings.get(host, {}).get("survey", {"error": ""})


def _declared(context: Context) -> str | None:
    return context.declared.endpoint or context.declared.loopback_endpoint


def _leader(slices: list[Slice], order: dict[str, int]) -> Slice:
    """The slice that read the API where a single run would have. Its objects, clock and variables count."""

    def rank(part: Slice) -> tuple[bool, int, float]:
        via = part.snapshot.api.get("via")
        return via is None, order.get(via or "", len(order)), -part.snapshot.time

    return min(slices, key=rank)


def _check_alike(leader: Slice, others: list[Slice]) -> None:
    first = Cluster(leader.context, leader.snapshot, ())
    listed = {item["metadata"]["name"] for item in first.items("nodes") or []}
    for other in others:
        second = Cluster(other.context, other.snapshot, ())
        # A worker of this cluster that trusts another CA is a finding, and no reason to refuse.
        members = not second.control_plane and any(node.node_name in listed for node in second.nodes.values())
        if first.authority and second.authority and not share_a_ca(first.authority, second.authority) and not members:
            raise InputError(f"{leader.path} and {other.path} are of different clusters: they share no CA")
        ours, theirs = _declared(leader.context), _declared(other.context)
        if ours and theirs and ours != theirs:
            raise InputError(f"{leader.path} was taken for the endpoint {ours}, and {other.path} for {theirs}")


def _given(then: Context) -> dict[str, Any]:
    """A snapshot does not say where a variable came from, so a suggested command repeats all that decide a repair."""
    names = ("endpoint", "kubeconfig", "context", "ignore", "accept_unchecked", "retire_sans", "extra_locations")
    declared, values = then.declared, {name: getattr(then.settings, name) for name in names}
    known = [*declared.incidental_sans, *declared.by_installer.get("sans", [])]
    values["extra_sans"] = [name for name in declared.sans if name not in known]
    values["external_endpoints"] = declared.external_endpoints
    return {PREFIX + name: value for name, value in values.items() if value}


def _context(now: Context, leader: Slice, slices: list[Slice], order: dict[str, int]) -> Context:
    then = leader.context
    if _declared(now) and _declared(now) != _declared(then):
        raise InputError(
            f"{now.declared.source} gives {_declared(now)}, but {leader.path} was taken for "
            f"{_declared(then) or 'no declared endpoint'}. Leave the variable out, or take a new snapshot"
        )
    roles = {host: role for part in slices for host, role in part.context.hosts.items()}
    lost = {host for part in slices for host in part.context.lost}
    settings = replace(
        then.settings,
        snapshots=now.settings.snapshots,
        ignore=[*then.settings.ignore, *now.settings.ignore],
        accept_unchecked=[*then.settings.accept_unchecked, *now.settings.accept_unchecked],
    )
    excluded = [host for host in order if host not in lost and host not in roles]
    return replace(
        then,
        settings=settings,
        limit=",".join(host for host in order if host in roles or host in lost) if excluded else "",
        given=_given(replace(then, settings=settings)),
        hosts={host: roles[host] for host in order if host in roles},
        lost=[host for host in order if host in lost and host not in roles],
        excluded=excluded,
        listed=list(order),
    )


def _snapshot(leader: Slice, slices: list[Slice]) -> Snapshot:
    merged = Snapshot(leader.snapshot.time, api=dict(leader.snapshot.api))
    # Of a host that was tried twice, the last answer counts.
    sources: dict[str, Slice] = {}
    errors: dict[str, Any] = {}
    for part in sorted(slices, key=lambda part: part.snapshot.time):
        for host in part.context.hosts:
            if host not in sources or part.examined(host) or not sources[host].examined(host):
                sources[host] = part
        errors.update(part.snapshot.api.get("errors", {}))
    for host, part in sources.items():
        merged.readings[host] = part.snapshot.readings.get(host, {})
        merged.hosts[host] = part.snapshot.hosts.get(host, {})
    for part in [*slices, leader]:
        merged.objects.update(part.snapshot.objects)
        if CONTROLLER in part.snapshot.readings:
            merged.readings.setdefault(CONTROLLER, {}).update(part.snapshot.readings[CONTROLLER])
    if errors:
        merged.api["errors"] = errors
    return merged


def merge(now: Context, slices: list[Slice]) -> tuple[Context, Snapshot]:
    """The cluster as it was seen then. Of the present run, only what the operator accepts is added."""
    slices = sorted(slices, key=lambda part: (part.context.listed[:1], part.path))
    names = dict.fromkeys(host for part in slices for host in (*part.context.listed, *part.context.hosts))
    order = {host: position for position, host in enumerate(names)}
    leader = _leader(slices, order)
    if others := [part for part in slices if part is not leader]:
        _check_alike(leader, others)
    return _context(now, leader, slices, order), _snapshot(leader, slices)


@without_collector()
def _from_snapshots(context: Context) -> Outcome:
    # A job may not read files, since it is played again at each turn. This one ends in its first.
    try:
        slices = [Slice(path, *load_snapshot(path)) for path in dict.fromkeys(context.settings.snapshots)]
        cluster = read_cluster(*merge(context, slices))
    except InputError as error:
        return Outcome(error=f"apiwire_snapshots: {error}.")
    times = dict.fromkeys(show_time(pick(saved.snapshot.time for saved in slices)) for pick in (min, max))
    note = f"This is the cluster as it was at {' to '.join(times)}, from saved snapshots. It was not contacted."
    return Outcome(cluster, judge(cluster), notes=[note], details={"snapshots": [saved.path for saved in slices]})


def run(context: Context) -> Conversation[Outcome]:
    if context.settings.snapshots:
        return _from_snapshots(context)
    cluster = yield from collect(context)
    return Outcome(cluster, judge(cluster))
