"""Which leases are not being renewed. A process that has stalled, or is refused, still answers on /healthz."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._api import seconds_of
from .cluster import Cluster, derived
from .node import Node

NODES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
LEADERS = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
QUERIES = {NODES: "node-leases", LEADERS: "leader-leases"}
ELECTED = {"kube-scheduler": "scheduler", "kube-controller-manager": "controller-manager"}


def candidates(cluster: Cluster, lease: str) -> list[Node]:
    """The nodes whose process should hold a leader's lease."""
    name = ELECTED[lease]
    nodes = [node for node in cluster.control_plane if name not in node.not_running]
    return [
        node for node in nodes if (process := node.process(name)) and process["flags"].get("leader-elect") != "false"
    ]


@derived
def by_node_name(cluster: Cluster) -> dict[str, Node]:
    return {node.node_name: node for node in cluster.nodes.values()}


def _watched(cluster: Cluster, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """A process that is missing, and a node that was not examined, have findings of their own."""
    listed = {item["metadata"]["name"] for item in cluster.items("nodes") or []}
    for item in cluster.items(QUERIES[path]) or []:
        name = item["metadata"]["name"]
        if not cluster.context.hosts:
            ours = name in (listed if path == NODES else ELECTED)
        elif path == NODES:
            node = by_node_name(cluster).get(name)
            ours = bool(node and "kubelet" not in node.not_running and node.process("kubelet"))
        else:
            ours = name in ELECTED and bool(candidates(cluster, name))
        if ours:
            yield name, item.get("spec") or {}


def _renewed(spec: dict[str, Any]) -> float:
    return seconds_of(spec["renewTime"]) if spec.get("renewTime") else 0


@derived
def overdue_leases(cluster: Cluster) -> dict[str, dict[str, dict[str, Any]]]:
    """By list and name, those that have run out by the clock. Clocks differ, so this only says what to watch."""
    via = cluster.nodes.get(cluster.snapshot.api.get("via", ""))
    now = via.survey["time"] if via else cluster.now
    found = {
        path: {
            name: spec
            for name, spec in _watched(cluster, path)
            if now > _renewed(spec) + (spec.get("leaseDurationSeconds") or 0)
        }
        for path in QUERIES
    }
    return {path: leases for path, leases in found.items() if leases}


def watch(cluster: Cluster) -> dict[str, Any]:
    return cluster.reading(cluster.snapshot.api.get("via", ""), "leases") or {}


def stale_leases(cluster: Cluster) -> dict[str, list[str]]:
    """By list, those that were then watched and not renewed."""
    return dict(watch(cluster).get("stale", {}))
