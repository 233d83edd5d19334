"""Fill a snapshot: survey every node, then ask for whatever the features still need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...module_utils._errors import InputError
from .._base.address import parse_address, split_address
from .._base.rounds import API, CONTROLLER, Conversation, Replies, Round
from .._base.x509 import read_certificates, share_a_ca
from .._cluster.cluster import CONFIGMAPS, Cluster
from .._cluster.context import Context
from .._cluster.node import Client, Node
from .._cluster.requests import Request, samples
from .._cluster.runs import long_records
from .._cluster.snapshot import Snapshot
from .addons import objects
from .endpoint.collect import shared_objects
from .registry import COLLECTORS, read_cluster

_SHARED, _OF_ADDONS = "shared addresses", "add-on addresses"
_MOST_ROUNDS = 10
Readings = dict[str, dict[str, dict[str, Any]]]


def _working_kubelet(cluster: Cluster) -> tuple[Node, Client] | None:
    for node in cluster.nodes.values():
        kubelet = node.clients.get("kubelet")
        if kubelet and cluster.reach(node.name, kubelet.address, kubelet.path, kubelet.config.tls_server_name).works:
            return node, kubelet
    return None


def _with(cluster: Cluster, found: dict[str, Any]) -> Cluster:
    return read_cluster(cluster.context, replace(cluster.snapshot, objects=found))


def _for_merging(cluster: Cluster) -> Iterator[Request]:
    """What a run on workers alone must probe, so that its snapshot can be merged with the control plane's.

    It has no administrator's credential. So it reads what one kubelet may, and asks the features what they would
    need of the nodes if those were the API's objects.
    """
    if cluster.control_plane or "via" in cluster.snapshot.api or cluster.settings.snapshots:
        return
    if not (working := _working_kubelet(cluster)):
        return
    node, kubelet = working

    def ask(name: str, queries: Iterable[Request]) -> Request:
        way = {"op": "as_kubelet", "server": kubelet.address.url, "credential": kubelet.path}
        return Request(node.name, name, {**way, "queries": {query.name: query.spec for query in queries}})

    def answer(name: str) -> dict[str, Any]:
        return dict((cluster.reading(node.name, name) or {}).get("results", {}))

    shared = (query for query in shared_objects() if query.name in CONFIGMAPS)
    yield ask(_SHARED, [*shared, objects.service_query(), objects.on_node(cluster, node.node_name)])
    if not (found := answer(_SHARED)):
        return
    workloads = objects.as_workloads(cluster, found)
    if workloads or cluster.settings.extra_locations:
        yield ask(_OF_ADDONS, objects.configmap_queries(_with(cluster, workloads)))
    seen = _with(cluster, {**found, **workloads, **answer(_OF_ADDONS)})
    yield from (request for collector in COLLECTORS for request in collector(seen) if request.place in cluster.nodes)


def requests(cluster: Cluster) -> list[Request]:
    """All that the features need, whether or not the snapshot has it already."""
    return [request for collector in (*COLLECTORS, long_records, _for_merging) for request in collector(cluster)]


def collect(context: Context, title: str = "Examine the nodes", also: Iterable[Request] = ()) -> Conversation[Cluster]:
    """`also` are readings on the nodes that only one job needs, and that are spared a visit of their own."""
    return (yield from _fill(context, Snapshot(context.started), _added(_first_readings(context), also), title))


def look_further(cluster: Cluster, further: Iterable[Request], title: str) -> Conversation[Cluster]:
    """The same cluster, with readings on its nodes that only one job needs."""
    return (yield from _fill(cluster.context, cluster.snapshot, _added({}, further), title))


def _added(readings: Readings, more: Iterable[Request]) -> Readings:
    for request in more:
        readings.setdefault(request.place, {})[request.name] = request.spec
    return readings


def _fill(context: Context, snapshot: Snapshot, readings: Readings, title: str) -> Conversation[Cluster]:
    for number in range(_MOST_ROUNDS):
        cluster, first = read_cluster(context, snapshot), not snapshot.readings
        _add_wants(cluster, readings, first)
        if not readings:
            return cluster
        asked = {place: {"readings": named} for place, named in readings.items()}
        (replies,) = yield [Round("Follow up" if number else title, asked)]
        if first:
            snapshot.time = max(reply["at"] for reply in replies.values())
        _store(snapshot, readings, replies)
        readings = {}
    raise InputError(f"the cluster still raised new questions after {_MOST_ROUNDS} rounds")


def _first_readings(context: Context) -> Readings:
    declared = context.declared.endpoint or context.declared.loopback_endpoint
    survey = {
        "op": "survey",
        "samples": samples(len(context.hosts), list(context.hosts.values()).count("control_plane") or 3),
        "servers": [parse_address(declared, 0).url] if declared and split_address(declared)[1] else [],
    }
    readings: Readings = {host: {"survey": survey} for host in context.hosts}
    if context.settings.kubeconfig or context.settings.context:
        readings[CONTROLLER] = {"operator": {"op": "operator"}}
    return readings


def _add_wants(cluster: Cluster, readings: Readings, first: bool) -> None:
    snapshot, queries = cluster.snapshot, {}
    for request in requests(cluster):
        if request.place == API:
            if request.name not in snapshot.objects:
                queries[request.name] = request.spec
        elif cluster.reading(request.place, request.name) is None:
            readings.setdefault(request.place, {})[request.name] = request.spec
    for place in _ways_to_the_api(cluster, first) if queries else []:
        readings.setdefault(place, {})["query"] = {"op": "query", "queries": queries}


def _ways_to_the_api(cluster: Cluster, first: bool) -> list[str]:
    """A node comes before the operator's kubeconfig, since it works when the load balancer does not."""
    api, context = cluster.snapshot.api, cluster.context
    if "via" in api:
        return [api["via"]]
    if first:
        operator = [CONTROLLER] if context.settings.kubeconfig or context.settings.context else []
        return [host for host, role in context.hosts.items() if role != "worker"][:1] or operator * (not context.hosts)
    failed = api.setdefault("errors", {})
    able = [
        name for name, node in cluster.nodes.items() if {"admin", "super-admin"} & node.survey["kubeconfigs"].keys()
    ]
    if untried := [name for name in able if name not in failed]:
        return untried[:5]
    if CONTROLLER in failed or (operator_reading := cluster.reading(CONTROLLER, "operator")) is None:
        return []
    if doubt := operator_reading.get("error") or _another_cluster(cluster, operator_reading["authority"]):
        failed[CONTROLLER] = doubt
        return []
    return [CONTROLLER]


def _another_cluster(cluster: Cluster, authority: str | None) -> str | None:
    try:
        theirs = read_certificates(authority or "", "apiwire_kubeconfig")
    except InputError:
        theirs = ()
    if cluster.nodes and not share_a_ca(theirs, cluster.authority):
        return "apiwire_kubeconfig does not trust the same CA as the nodes, so it may be for another cluster"
    return None


def _store(snapshot: Snapshot, asked: Readings, replies: Replies) -> None:
    for place, reply in replies.items():
        failure = {key: reply[key] for key in ("error", "unreachable") if key in reply}
        got = dict(reply.get("readings") or dict.fromkeys(asked[place], failure))
        if place != CONTROLLER:
            about: dict[str, Any] = {
                key: reply[key] for key in ("address", "node_address", "not_running") if key in reply
            }
            snapshot.hosts.setdefault(place, {}).update(about)
        if answer := got.pop("query", None):
            _store_queries(snapshot, place, asked[place]["query"]["queries"], answer)
        snapshot.readings.setdefault(place, {}).update(got)


def _store_queries(snapshot: Snapshot, place: str, queries: dict[str, Any], answer: dict[str, Any]) -> None:
    api = snapshot.api
    if "results" in answer and api.get("via", place) == place:
        api.update(via=place, server=answer["server"], identity=answer["identity"])
        results = answer["results"].items()
        snapshot.objects.update({name: {**result, **_about(queries[name])} for name, result in results})
    elif api.get("via") == place:
        snapshot.objects.update(
            {name: {"error": answer["error"], "status": 0, **_about(spec)} for name, spec in queries.items()}
        )
    elif "error" in answer:
        api.setdefault("errors", {})[place] = answer["error"]


def _about(spec: dict[str, Any]) -> dict[str, Any]:
    """A failed query is reported as unchecked, unless `own_errors` says that its rule judges the failure."""
    return {key: spec[key] for key in ("path", "own_errors") if key in spec}
