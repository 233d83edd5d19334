"""Ask every host about etcd in the first round, and its firewall about a connection that then fails."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.cluster import Cluster
from ..._cluster.requests import Request
from . import from_api
from .diagnosis import firewall_requests
from .links import all_links
from .members import READING


def collect(cluster: Cluster) -> Iterator[Request]:
    # Any host may run etcd, whatever its group. One that does not answers with nothing.
    for host in cluster.context.hosts:
        yield Request(host, READING, {"op": "etcd"}, optional=True)
    for link in all_links(cluster):
        yield from firewall_requests(cluster, link)
    yield from from_api.queries(cluster)
