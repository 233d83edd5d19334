"""What pods meet on their way to the API, and the further readings that tell why they do not arrive."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from ....module_utils._errors import InputError
from ....module_utils._firewall import Connection
from ....module_utils._pod_network import PodProbe, PodsReading
from ....module_utils._pod_route import Route
from ....module_utils._probe import ProbeResult
from ....module_utils._token_keys import JWKS
from ..._base.address import Address, as_ip, parse_server
from ..._cluster.cluster import Cluster, derived
from ..._cluster.path import Kind, Path, Reach, State
from ..._cluster.requests import Request, query, samples
from ..._cluster.servers import ADVERTISED, dead_addresses, lost_addresses, sees_every_server
from ..addons.objects import SERVICE
from ..firewall import firewall_request
from ..processes.collect import unhindered
from . import policies
from .endpoints import is_stale, published, slice_query

PODS, TOKEN_KEYS, _AT_THE_SERVICE, _ROUTE = "pods", "token keys", "pods at the Service", "pods' route"
# The connection arrives, and the certificates' rules have the cause.
ARRIVED = (State.EXPIRED, State.WRONG_NAME)
# What the API server appends to a generateName.
_GENERATED = re.compile(r"-[bcdfghjklmnpqrstvwxz2456789]{5}$")
_COREDNS = re.compile(r"kube-system/coredns-\w+-\w+")
# The Service picks an API server at random. So many connections miss one of three less than once in a hundred times.
_SAMPLES = 12
# Each goes over a new connection, which a load balancer may give to another API server.
KEY_SETS = [
    replace(query(f"token keys {n}", f"{JWKS}?sample={n}", ["keys.kid"], public=True, own_errors=True), optional=True)
    for n in range(_SAMPLES)
]


def _samples(cluster: Cluster) -> int:
    """They are sent before the API servers are counted. In a large cluster, the nodes share the work."""
    return samples(len(cluster.context.hosts), api_servers=_SAMPLES)


def judge_probe(cluster: Cluster, host: str, result: ProbeResult) -> Reach:
    return Path(Kind.API_SERVER, host, parse_server(result["server"]), cluster.trust).judge(result)


def _real_service(cluster: Cluster, host: str) -> Address | None:
    """The Service's address, if most of this node's pods were given another, or none shows it."""
    ips = (cluster.object(SERVICE) or {}).get("spec", {}).get("clusterIPs")
    tried = (cluster.reading(host, PODS) or {}).get("service")
    if not ips or tried is None or (tried and as_ip(parse_server(tried).host) == as_ip(ips[0])):
        return None
    return Address(ips[0], 443)


def pods_reading(cluster: Cluster, host: str) -> PodsReading | None:
    """None in a snapshot that was taken without it."""
    return cast("PodsReading | None", cluster.reading(host, _AT_THE_SERVICE if _real_service(cluster, host) else PODS))


@dataclass(frozen=True)
class Trial:
    """How the Service answers one kind of client on a node."""

    host: str
    service: Address
    reach: Reach
    # The pods that were tried. There is none for the pods on the node's own network, which the node stands for.
    pods: tuple[PodProbe, ...] = ()
    from_node: Reach | None = None

    @property
    def is_cut_off(self) -> bool:
        return not self.reach.usable and self.reach.state not in ARRIVED


@derived
def pod_trials(cluster: Cluster) -> dict[str, Trial]:
    """By host, with the verdict of the pod that gets furthest: any pod that arrives proves the node's route."""
    trials = {}
    for host in cluster.nodes:
        reading = pods_reading(cluster, host) or {}
        if probes := reading.get("probes"):
            reaches = (judge_probe(cluster, host, pod["probe"]) for pod in probes)
            best = max(reaches, key=lambda reach: (reach.works, reach.usable, reach.partly_ours))
            from_node = judge_probe(cluster, host, reading["from_node"]) if "from_node" in reading else None
            trials[host] = Trial(host, parse_server(reading["service"]), best, tuple(probes), from_node)
    return trials


@derived
def host_network_trials(cluster: Cluster) -> dict[str, Trial]:
    trials = {}
    for (host, client), running in unhindered(cluster).items():
        metrics = running.process.get("metrics")
        if client == "kube-proxy" and metrics and metrics["synced"]:
            with contextlib.suppress(InputError):
                address = parse_server(running.process.get("service") or "")
                reach = cluster.reach(host, address)
                # A node with no default route cannot reach a Service, although its pods can.
                if reach.checked and not any(attempt.network_unreachable for attempt in reach.attempts):
                    trials[host] = Trial(host, address, reach)
    return trials


@derived
def has_lost_a_server(cluster: Cluster) -> bool:
    """The Service leads where no API server is, which has a finding of its own."""
    lost = (settings for addresses in lost_addresses(cluster).values() for settings in addresses.values())
    return is_stale(cluster) or bool(dead_addresses(cluster)) or any(ADVERTISED in settings for settings in lost)


def needs_a_cause(cluster: Cluster, trial: Trial) -> bool:
    if trial.reach.works or not trial.reach.checked or trial.reach.state in ARRIVED:
        return False
    if trial.is_cut_off and trial.from_node and trial.from_node.usable:
        return True
    # An API server that was not examined may be down, and its address stays listed for a while.
    return not has_lost_a_server(cluster) and sees_every_server(cluster)


@derived
def failures(cluster: Cluster) -> dict[str, Trial]:
    """By host, the trial whose cause is sought here. The pods' comes first."""
    trials = (*host_network_trials(cluster).values(), *pod_trials(cluster).values())
    return {trial.host: trial for trial in trials if needs_a_cause(cluster, trial)}


def endpoints_of(cluster: Cluster, trial: Trial) -> list[Address]:
    """Without the API, those that have answered the node."""
    if listed := published(cluster):
        return [address for address in listed if address not in dead_addresses(cluster)]
    backends = {attempt.backend for attempt in (trial.from_node or trial.reach).attempts if attempt.backend}
    return [address for address in map(parse_server, sorted(backends)) if as_ip(address.host)]


def _workload(pod: str) -> str:
    return _GENERATED.sub("", pod)


@derived
def _arriving_workloads(cluster: Cluster) -> set[str]:
    return {
        _workload(pod["pod"])
        for trial in pod_trials(cluster).values()
        for pod in trial.pods
        if judge_probe(cluster, trial.host, pod["probe"]).partly_ours
    }


def excuse(cluster: Cluster, pod: PodProbe) -> str | None:
    """Why this pod may be kept from the API on purpose."""
    if pod["intercepted"]:
        return "a sidecar or a mesh takes their connections"
    # A workload's pods have the same labels, and so the same policies. CoreDNS cannot work without the API.
    if _workload(pod["pod"]) in _arriving_workloads(cluster) or _COREDNS.fullmatch(pod["pod"]):
        return None
    return policies.why_isolated(cluster, pod["pod"])


def witness(cluster: Cluster, trial: Trial) -> PodProbe | None:
    """The pod to trace: one that nothing is meant to stop, if there is one."""
    ranked = sorted(trial.pods, key=lambda pod: (pod["intercepted"], bool(excuse(cluster, pod))))
    if trial.is_cut_off:
        return next(iter(ranked), None)
    return next((pod for pod in ranked if judge_probe(cluster, trial.host, pod["probe"]).usable), None)


def route_of(cluster: Cluster, host: str) -> Route:
    """Empty if it was not traced, or that failed."""
    reading = cluster.reading(host, _ROUTE) or {}
    return cast(Route, {} if "error" in reading else reading)


def why_untraced(cluster: Cluster, host: str) -> str | None:
    return (cluster.reading(host, _ROUTE) or {}).get("error")


def silent_endpoints(cluster: Cluster, host: str) -> dict[Address, bool]:
    """Those that the client cannot reach even by their own address, each with whether its node can."""
    return {
        parse_server(url): judge_probe(cluster, host, seen["from_node"]).partly_ours
        for url, seen in route_of(cluster, host).get("endpoints", {}).items()
        if not judge_probe(cluster, host, seen["from_client"]).partly_ours
    }


@derived
def at_the_servers(cluster: Cluster) -> dict[tuple[Address, bool], Request]:
    """For each kind of silent endpoint, a look at its own node's firewall. One client stands for all that it stops."""
    servers = {node.advertised: node.name for node in cluster.control_plane}
    requests: dict[tuple[Address, bool], Request] = {}
    for host in failures(cluster):
        route = route_of(cluster, host)
        for endpoint, node_arrives in silent_endpoints(cluster, host).items():
            source = route.get("client_address") if node_arrives else route.get("node_address")
            if source and servers.get(endpoint, host) != host:
                way: Connection = {
                    "hook": "input",
                    "source": source,
                    "destination": endpoint.host,
                    "port": endpoint.port,
                }
                requests.setdefault((endpoint, node_arrives), firewall_request(servers[endpoint], way))
    return requests


def _follow_up(cluster: Cluster) -> Iterator[Request]:
    cut_off = [pod["pod"] for trial in failures(cluster).values() if trial.is_cut_off for pod in trial.pods]
    queries = policies.queries(cluster, cut_off)
    yield from queries
    # The policies say which pod is worth tracing.
    if "via" in cluster.snapshot.api and any(asked.name not in cluster.snapshot.objects for asked in queries):
        return
    for host, trial in failures(cluster).items():
        pod = witness(cluster, trial)
        spec = {
            "op": "pod_route",
            "pod": pod and pod["pod"],
            "service": trial.service.url,
            "endpoints": [address.url for address in endpoints_of(cluster, trial)],
            "samples": _samples(cluster),
        }
        if not (pod and pod["intercepted"]):
            yield Request(host, _ROUTE, spec, optional=True)
    yield from at_the_servers(cluster).values()


def collect(cluster: Cluster) -> Iterator[Request]:
    """All are optional, since a snapshot from an earlier release has none. They are then listed as not examined."""
    yield slice_query(cluster)
    if not cluster.context.hosts:
        yield from KEY_SETS
    control_plane = {node.name for node in cluster.control_plane}
    for host, role in cluster.context.hosts.items():
        spec = {"op": "pods", "samples": _samples(cluster)}
        yield Request(host, PODS, spec, optional=True)
        if service := _real_service(cluster, host):
            yield Request(host, _AT_THE_SERVICE, {**spec, "service": service.url}, optional=True)
        if role != "worker" or host in control_plane:
            yield Request(host, TOKEN_KEYS, {"op": "token_keys"}, optional=True)
    yield from _follow_up(cluster)
