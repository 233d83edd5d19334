"""Connect to the `kubernetes` Service from a running pod's network namespace, and find where such a connection ends."""

from __future__ import annotations

import contextlib
import socket
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Callable, TypedDict

from ._errors import InputError
from ._firewall import Connection, Firewall, find_blocks, has_rules
from ._layout import Layout
from ._parallel import run_all
from ._pods import Credential, Pod, has_own_network, in_network_of, mounted_credentials, running_pods, usual_service
from ._probe import ProbeResult, host_and_port, run_probe

_MOST_PODS = 5
# The time in which a probe and a look at the firewall end, in time-outs.
_PATIENCE = 12


class _Samples(TypedDict):
    samples: int


class PodsRequest(_Samples, total=False):
    # In place of the address that most pods were given.
    service: str


class RouteRequest(_Samples):
    # None for the pods on the node's own network.
    pod: str | None
    service: str
    endpoints: list[str]


class PodProbe(TypedDict):
    pod: str
    probe: ProbeResult
    # Of one that fails: whether it has firewall rules of its own, as under a mesh's or a VPN's sidecar.
    intercepted: bool


class PodsReading(TypedDict, total=False):
    """Empty on a host that runs no pod."""

    # Empty, and alone, if no pod shows the address that it was given.
    service: str
    credentials: list[Credential]
    # One pod, and more only if it gets no answer.
    probes: list[PodProbe]
    # The same from the node, if no pod gets every answer.
    from_node: ProbeResult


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


def _probe(layout: Layout, pod: Pod | None, server: str, samples: int = 1) -> ProbeResult:
    """With the kubelet's certificate, since only a known client is told which API server has answered."""
    credential = layout.kubeconfigs.get("kubelet")
    task = partial(run_probe, {"server": server, "credential": credential, "samples": samples}, layout.seconds)
    return in_network_of(pod, layout.seconds * _PATIENCE, task) if pod else task()


def _answers(result: ProbeResult) -> list[bool]:
    return ["status" in attempt for attempt in result["attempts"]]


def _side_by_side(layout: Layout, tasks: list[Callable[[], Any]]) -> list[Any]:
    results = run_all(tasks, layout.seconds * _PATIENCE)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _try_pod(layout: Layout, pod: Pod, service: str, samples: int) -> PodProbe | None:
    """None if the pod has ended meanwhile."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        result = _probe(layout, pod, service, samples)
        intercepted = not any(_answers(result)) and in_network_of(pod, layout.seconds * _PATIENCE, has_rules)
        if has_own_network(pod):
            return {"pod": pod.name, "probe": result, "intercepted": intercepted}
    return None


def _likeliest_first(pods: list[Pod]) -> list[Pod]:
    """Those that are meant to use the API, and a pod of each namespace before a second of any."""
    seen: Counter[str] = Counter()
    ranks = {}
    for pod in sorted(pods, key=lambda pod: (not pod.account, pod.name)):
        namespace = pod.name.partition("/")[0]
        ranks[pod] = (seen[namespace], not pod.account, namespace != "kube-system", pod.name)
        seen[namespace] += 1
    return sorted(pods, key=ranks.__getitem__)


def read_pods(layout: Layout, spec: PodsRequest) -> PodsReading:
    pods = running_pods(layout) if "kubelet" in layout.kubeconfigs and not layout.other_layout else []
    if not (service := spec.get("service") or usual_service(pods)):
        return {"service": ""} if any(map(has_own_network, pods)) else {}
    # A pod that was given another address may belong to another cluster, such as a virtual one.
    credentials = mounted_credentials([pod for pod in pods if pod.service == service])
    candidates = _likeliest_first(list(filter(has_own_network, pods)))[:_MOST_PODS]
    tries: list[Callable[[], Any]] = [partial(_try_pod, layout, pod, service, spec["samples"]) for pod in candidates]
    probes: list[PodProbe] = list(filter(None, _side_by_side(layout, tries[:1])))
    reading: PodsReading = {"service": service, "credentials": credentials, "probes": probes}
    if not tries or (probes and all(_answers(probes[0]["probe"]))):
        return reading
    others = [] if probes and any(_answers(probes[0]["probe"])) else tries[1:]
    from_node, *more = _side_by_side(layout, [partial(_probe, layout, None, service, spec["samples"]), *others])
    return {**reading, "probes": [*probes, *filter(None, more)], "from_node": from_node}


def _source(server: str) -> str | None:
    host, port = host_and_port(server)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Connecting a UDP socket looks up the route, and sends nothing.
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as unused:
        unused.connect((host, port))
        return str(unused.getsockname()[0])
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
    again = partial(_probe, layout, pod, service, spec["samples"])
    direct = [partial(_probe, layout, client, endpoint) for endpoint in endpoints for client in (pod, None)]
    first, *results = _side_by_side(layout, [again, *direct])
    route: Route = {
        "service": first,
        "endpoints": {
            endpoint: {"from_client": from_client, "from_node": from_node}
            for endpoint, from_client, from_node in zip(endpoints, results[::2], results[1::2])
        },
        "forwarding": _forwards(host_and_port(service)[0]),
    }
    failing = [endpoint for endpoint, seen in route["endpoints"].items() if not any(_answers(seen["from_client"]))]
    # A rule that comes before DNAT can stop the Service's address alone.
    for endpoint in (failing or ([] if all(_answers(first)) else endpoints))[:1]:
        source = partial(_source, endpoint)
        route["client_address"] = in_network_of(pod, layout.seconds, source) if pod else source()
        route["node_address"] = source()
        retry = partial(_side_by_side, layout, [again, partial(_probe, layout, pod, endpoint)])
        route["firewall"] = find_blocks(_connection(pod, route, service, endpoint), retry)
    return route
