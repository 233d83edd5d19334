"""Ask every host about etcd, in the first round."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.cluster import Cluster
from ..._cluster.requests import Request
from .members import READING


def collect(cluster: Cluster) -> Iterator[Request]:
    # Any host may run etcd, whatever its group. One that does not answers with nothing.
    for host in cluster.context.hosts:
        yield Request(host, READING, {"op": "etcd"}, optional=True)
