"""Probes that tell where a fault on the way lies. A healthy node is asked for none."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import Address, as_ip
from .._cluster import retries
from .._cluster.cluster import Cluster
from .._cluster.intent import intent, is_alive
from .._cluster.routes import local_proxies, stale_pins, wrong_upstreams
from .._cluster.wants import Want, probe


def wants(cluster: Cluster) -> Iterator[Want]:
    yield from retries.wants(cluster)
    for proxy in local_proxies(cluster):
        reach, wrong = cluster.reach(proxy.host, proxy.address), wrong_upstreams(cluster).get(proxy)
        failing = reach.checked and not reach.works
        doubtful = [one for one in proxy.upstreams if failing or one not in cluster.api_servers]
        for address in (*doubtful, *(wrong.missing if wrong else ())):
            yield from probe(cluster, proxy.host, address)
    for pin in stale_pins(cluster).values():
        if pin.right:
            yield from probe(cluster, pin.host, pin.right)
    for node in cluster.control_plane:
        if (own := node.advertised) and as_ip(own.host) and own.host not in node.survey["addresses"]:
            yield from probe(cluster, node.name, own) if not own.is_loopback else []
    if (endpoint := intent(cluster).endpoint) and not is_alive(cluster, endpoint):
        # The load balancer's port and the bind port are often taken for each other.
        yield from probe(cluster, next(iter(cluster.nodes)), Address(endpoint.host, cluster.bind_port))
