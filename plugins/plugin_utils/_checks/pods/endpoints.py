"""Where the `kubernetes` Service sends pods."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._base.address import Address, as_ip
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent
from ..._cluster.requests import Request, query
from ..._cluster.servers import sees_every_server
from ..finding import ERROR, Finding, rule

_PATH = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
_SLICE = "kubernetes-endpoints"


def slice_query(cluster: Cluster) -> Request:
    """With the API alone, the identity may lack the right to read it."""
    alone = not cluster.context.hosts
    request = query(_SLICE, _PATH, ["endpoints.addresses", "ports.port"], public=True, own_errors=alone)
    return replace(request, optional=alone)


@derived
def published(cluster: Cluster) -> list[Address] | None:
    if not (found := cluster.object(_SLICE)):
        return None
    ips = [ip for entry in found.get("endpoints") or [] for ip in entry.get("addresses") or []]
    return [Address(str(as_ip(ip) or ip), port.get("port", 0)) for ip in ips for port in found.get("ports") or []]


def _advertised(cluster: Cluster) -> list[Address]:
    return [node.advertised for node in cluster.control_plane if node.advertised]


def _strays(cluster: Cluster) -> list[Address]:
    listed = published(cluster)
    if not listed or not sees_every_server(cluster) or len(_advertised(cluster)) < len(cluster.control_plane):
        return []
    # With the reconciler turned off, a person may publish the load balancer.
    endpoint = intent(cluster).endpoint
    balancer = cluster.reach(cluster.control_plane[0].name, endpoint).addresses if endpoint else ()
    known = {*cluster.api_servers, *(Address(ip, endpoint.port) for ip in balancer if endpoint)}
    return [address for address in listed if address not in known]


def is_stale(cluster: Cluster) -> bool:
    return published(cluster) == [] or bool(_strays(cluster))


@rule("kubernetes-service-endpoints")
def service_lists_the_api_servers(cluster: Cluster) -> Iterator[Finding]:
    if not is_stale(cluster):
        return
    strays = [str(address) for address in _strays(cluster)]
    yield Finding(
        "kubernetes-service-endpoints",
        ERROR,
        "EndpointSlice/default/kubernetes",
        f"It sends pods to {some(strays)}, which no API server advertises." if strays else "It sends pods nowhere.",
        "Stop any API server that is left over at such an address, and remove --endpoint-reconciler-type from the "
        "others. They then correct it within half a minute.",
        expected=", ".join(map(str, dict.fromkeys(_advertised(cluster)))) or None,
        found=", ".join(map(str, published(cluster) or [])),
    )
