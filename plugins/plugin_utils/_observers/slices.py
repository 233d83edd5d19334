"""What a run on workers alone must probe, so that its snapshot can be merged with the control plane's.

It has no administrator's credential. So it reads what one kubelet may, and asks the other observers what they would
want of the nodes if those were the API's objects. None of them is judged here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._addons import objects, pods
from .._cluster.cluster import CONFIGMAPS, Cluster
from .._cluster.node import Client, Node
from .._cluster.wants import Want
from .._discover import modules_of
from .endpoints import shared_objects

_SHARED, _OF_ADDONS = "shared addresses", "add-on addresses"


def _working_kubelet(cluster: Cluster) -> tuple[Node, Client] | None:
    for node in cluster.nodes.values():
        kubelet = node.clients.get("kubelet")
        if kubelet and cluster.reach(node.name, kubelet.address, kubelet.path, kubelet.config.tls_server_name).works:
            return node, kubelet
    return None


def _with(cluster: Cluster, found: dict[str, Any]) -> Cluster:
    return Cluster(cluster.context, replace(cluster.snapshot, objects=found))


def wants(cluster: Cluster) -> Iterator[Want]:
    if cluster.control_plane or "via" in cluster.snapshot.api or cluster.settings.snapshots:
        return
    if not (working := _working_kubelet(cluster)):
        return
    node, kubelet = working

    def ask(name: str, queries: Iterable[Want]) -> Want:
        way = {"op": "as_kubelet", "server": kubelet.address.url, "credential": kubelet.path}
        return Want(node.name, name, {**way, "queries": {one.name: one.spec for one in queries}})

    def answer(name: str) -> dict[str, Any]:
        return dict((cluster.reading(node.name, name) or {}).get("results", {}))

    shared = (one for one in shared_objects() if one.name in CONFIGMAPS)
    yield ask(_SHARED, [*shared, objects.service_query(), pods.on_node(cluster, node.node_name)])
    if not (found := answer(_SHARED)):
        return
    workloads = pods.as_workloads(cluster, found)
    if workloads or cluster.settings.extra_locations:
        yield ask(_OF_ADDONS, objects.configmap_queries(_with(cluster, workloads)))
    seen = _with(cluster, {**found, **workloads, **answer(_OF_ADDONS)})
    for observer in modules_of("_observers"):
        if observer.__name__ != __name__:
            yield from (want for want in observer.wants(seen) if want.place in cluster.nodes)
