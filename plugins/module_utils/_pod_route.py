"""Find where a pod's connection to the `kubernetes` Service ends."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path
from typing import TypedDict

from ._errors import InputError
from ._firewall import Connection, Firewall, find_blocks
from ._layout import Layout
from ._pod_network import answers, probe_from, side_by_side
from ._pods import Pod, in_network_of, running_pods
from ._probe import ProbeResult, host_and_port, source_address


class RouteRequest(TypedDict):
    samples: int
    # None for the pods on the node's own network.
    pod: str | None
    service: str
    endpoints: list[str]


class EndpointRoute(TypedDict):
    # Each is a probe of the endpoint itself, which passes the Service's rules by.
    from_client: ProbeResult
    from_node: ProbeResult


class Route(TypedDict, total=False):
    service: ProbeResult
    endpoints: dict[str, EndpointRoute]
    # The addresses that the client's and the node's connections start from.
    client_address: str | None
    node_address: str | None
    # Whether the node forwards packets, and what its firewall does with the client's.
    forwarding: bool
    firewall: Firewall


def _source(server: str) -> str | None:
    with contextlib.suppress(OSError):
        return source_address(*host_and_port(server))
    return None


def _forwards(host: str) -> bool:
    setting = "ipv6/conf/all/forwarding" if ":" in host else "ipv4/ip_forward"
    return Path("/proc/sys/net", setting).read_text().strip() != "0"


def _connection(pod: Pod | None, route: Route, service: str, endpoint: str) -> Connection:
    host, port = host_and_port(endpoint)
    connection: Connection = {"hook": "output", "destination": host, "port": port, "service": host_and_port(service)}
    if pod:
        connection["hook"] = "input" if _source(endpoint) == host else "forward"
    if source := route["client_address"]:
        connection["source"] = source
    return connection


def trace_route(layout: Layout, spec: RouteRequest) -> Route:
    service, endpoints = spec["service"], spec["endpoints"]
    pod = next((pod for pod in running_pods(layout) if pod.name == spec["pod"]), None)
    if spec["pod"] and not pod:
        raise InputError("the pod has ended")
    again = partial(probe_from, layout, pod, service, spec["samples"])
    direct = [partial(probe_from, layout, client, endpoint) for endpoint in endpoints for client in (pod, None)]
    first, *results = side_by_side(layout, [again, *direct])
    route: Route = {
        "service": first,
        "endpoints": {
            endpoint: {"from_client": from_client, "from_node": from_node}
            for endpoint, from_client, from_node in zip(endpoints, results[::2], results[1::2])
        },
        "forwarding": _forwards(host_and_port(service)[0]),
    }
    failing = [endpoint for endpoint, seen in route["endpoints"].items() if not any(answers(seen["from_client"]))]
    # A rule that comes before DNAT can stop the Service's address alone.
    for endpoint in (failing or ([] if all(answers(first)) else endpoints))[:1]:
        source = partial(_source, endpoint)
        route["client_address"] = in_network_of(pod, layout.seconds, source) if pod else source()
        route["node_address"] = source()
        retry = partial(side_by_side, layout, [again, partial(probe_from, layout, pod, endpoint)])
        route["firewall"] = find_blocks(_connection(pod, route, service, endpoint), retry)
    return route
