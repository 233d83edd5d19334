"""The add-ons' objects. Their copies of the address are probed with all the others."""

from __future__ import annotations

from collections.abc import Iterator

from .._addons import loops, objects, restarts, tunnel
from .._cluster.cluster import Cluster
from .._cluster.wants import Want


def wants(cluster: Cluster) -> Iterator[Want]:
    yield from objects.queries(cluster)
    yield from tunnel.wants(cluster)
    yield from loops.wants(cluster)
    yield from restarts.wants(cluster)
