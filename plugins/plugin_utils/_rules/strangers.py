"""Nodes of another cluster in the same run."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.authorities import strangers
from .._cluster.cluster import Cluster
from ._model import ERROR, Finding, Layer, rule

SEVERAL_CLUSTERS = "several-clusters"


@rule(Layer.INPUT, SEVERAL_CLUSTERS)
def nodes_are_of_one_cluster(cluster: Cluster) -> Iterator[Finding]:
    if hosts := strangers(cluster):
        cause = "These nodes have joined another cluster than the rest, so nothing is repaired in this run."
        fix = "Run on one cluster at a time, with --limit. If they belong to this one, `kubeadm reset` and join them."
        yield Finding(SEVERAL_CLUSTERS, ERROR, "inventory", cause, fix, list(hosts))
