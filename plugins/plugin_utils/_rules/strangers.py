"""Nodes of another cluster in the same run."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._x509 import trusted
from ._model import ERROR, Finding, Layer, rule

SEVERAL_CLUSTERS = "several-clusters"


@rule(Layer.INPUT, SEVERAL_CLUSTERS)
def nodes_are_of_one_cluster(cluster: Cluster) -> Iterator[Finding]:
    for node in cluster.nodes.values():
        kubelet = node.clients.get("kubelet")
        if not kubelet or not kubelet.certificate or not set(kubelet.authority).isdisjoint(cluster.authority):
            continue
        # A wrong CA alone is a stale file. A kubelet that another CA has also signed has joined another cluster.
        if trusted(kubelet.certificate, kubelet.authority) and not trusted(kubelet.certificate, cluster.authority):
            cause = "These nodes have joined another cluster than the rest, so nothing is repaired in this run."
            fix = "Run on one cluster at a time, with --limit. If they belong to this one, reset and join them."
            yield Finding(SEVERAL_CLUSTERS, ERROR, "inventory", cause, fix, [node.name])
