"""Each API server's calls to the kubelets, and what is then read at both ends of those that failed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from ....module_utils._firewall import Block
from ....module_utils._kubelet_calls import Calls, Failure
from ....module_utils._kubelet_setup import Setup
from ..._base.address import Address, as_ip, is_loopback
from ..._base.rounds import CONTROLLER
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.path import AnyCertificate, Attempt, Identity, Kind, Path, State, Trust
from ..._cluster.requests import Request
from ..firewall import blamed, firewall_request
from ..processes.collect import by_node_name, unhindered
from ..webhooks.queries import proxied
from ..webhooks.targets import certificates_in
from .identity import misnamed

CALLS, _SETUP = "kubelet calls", "kubelet setup"
# Each look at an API server's own firewall lists all its rules.
_MOST_OUTGOING = 5


@dataclass(frozen=True, eq=False)
class FailedCall:
    cluster: Cluster
    # The API server's host, or CONTROLLER where the operator's kubeconfig chose the API server.
    place: str
    node_name: str

    @property
    def calls(self) -> Calls:
        return calls_by_place(self.cluster)[self.place]

    @property
    def failure(self) -> Failure:
        return self.calls["failed"][self.node_name]

    @property
    def server(self) -> Node | None:
        return self.cluster.nodes.get(self.place)

    @property
    def node(self) -> Node | None:
        """None if it was not examined."""
        return by_node_name(self.cluster).get(self.node_name)

    @property
    def host(self) -> str:
        return self.node.name if self.node else self.node_name

    @property
    def address(self) -> Address:
        host = self.failure["host"]
        return Address(str(as_ip(host) or host.lower()), self.failure["port"])

    @cached_property
    def direct(self) -> Attempt | None:
        """How the same call ends when the API server's node makes it."""
        if "direct" not in self.failure:
            return None
        expects: Identity = AnyCertificate()
        if "authority" in self.calls:
            expects = Trust(certificates_in(self.calls["authority"]), (), self.cluster.now)
        return Path(Kind.KUBELET, self.place, self.address, expects).judge(self.failure["direct"]["probe"]).worst

    @property
    def source(self) -> str | None:
        return self.failure.get("direct", {}).get("source")

    @property
    def was_not_made(self) -> bool:
        """nodes/proxy refuses a host that does not resolve to a routable address. `kubectl logs` has no such check."""
        return self.failure.get("status") == 400 and not self.failure["from_kubelet"]

    @property
    def kubelet_status(self) -> int | None:
        """What the kubelet answered, if the call got that far."""
        if self.was_not_made and self.direct and self.direct.state is State.OK and not self.leads_to_itself:
            statuses = (attempt.get("status") for attempt in self.failure["direct"]["probe"]["attempts"])
            return next(filter(None, statuses), None)
        return self.failure["status"] if self.failure.get("from_kubelet") else None

    @property
    def was_only_slow(self) -> bool:
        """It gave no answer in our time, which is shorter than kubectl's, though its node gets through.

        The kubelet may keep its node waiting too: it first asks the API server whether its caller is allowed.
        """
        attempts = self.failure.get("direct", {}).get("probe", {}).get("attempts", [])
        is_direct = not (self.server and self.failure["host"] and proxied(self.server, self.address))
        waits = any((one["stage"], one.get("reason")) == ("http", "timeout") for one in attempts)
        gets_through = waits or any(one.get("status") == 200 for one in attempts)
        return self.failure.get("status") == 0 and is_direct and gets_through

    @property
    def leads_to_itself(self) -> bool:
        """Another node's address is the loopback of the API server's node."""
        return bool(self.direct and is_loopback(self.direct.ip or "") and self.node is not self.server)

    @property
    def stops_on_the_way(self) -> bool:
        return bool(self.direct and self.direct.stage == "connect")

    @property
    def setup(self) -> Setup:
        return setup_of(self.cluster, self.host)

    @property
    def client_certificate(self) -> tuple[Certificate, ...]:
        """The API server's, with its chain."""
        path = self.server.api_server_flags.get("kubelet-client-certificate") if self.server else None
        return self.server.certificates.get(path, ()) if self.server and path else ()

    @property
    def incoming(self) -> Request:
        ip, source = (self.direct and self.direct.ip) or "", self.source or ""
        return firewall_request(
            self.host, {"hook": "input", "source": source, "destination": ip, "port": self.address.port}
        )

    @property
    def outgoing(self) -> Request:
        ip = (self.direct and self.direct.ip) or ""
        return firewall_request(self.place, {"hook": "output", "destination": ip, "port": self.address.port})

    def block(self, request: Request) -> Block | None:
        return blamed(self.cluster.reading(request.place, request.name))

    @property
    def outgoing_block(self) -> Block | None:
        """Of many calls, only the first few are looked up. A rule that stops all of those stands for the rest."""
        if self.cluster.reading(self.place, self.outgoing.name) is not None:
            return self.block(self.outgoing)
        first, *others = [self.block(request) for request in _outgoing(self.cluster).get(self.place, ())] or [None]
        return first if all(other == first for other in others) else None


@derived
def calls_by_place(cluster: Cluster) -> dict[str, Calls]:
    readings = {place: cluster.reading(place, CALLS) or {} for place in (*cluster.nodes, CONTROLLER)}
    return {place: cast(Calls, reading) for place, reading in readings.items() if "failed" in reading}


def setup_of(cluster: Cluster, host: str) -> Setup:
    return cast(Setup, cluster.reading(host, _SETUP) or {})


@derived
def failed_calls(cluster: Cluster) -> list[FailedCall]:
    calls = calls_by_place(cluster)
    return [FailedCall(cluster, place, name) for place in calls for name in calls[place]["failed"]]


def has_own_finding(cluster: Cluster, node: Node) -> bool:
    """A kubelet that is stopped does not listen, and one that is cut off cannot ask whether its caller is allowed."""
    return (node.name, "kubelet") not in unhindered(cluster) or node.name in misnamed(cluster)


def _unexplained(cluster: Cluster) -> Iterator[FailedCall]:
    for call in failed_calls(cluster):
        if call.kubelet_status != 200 and not (call.node and has_own_finding(cluster, call.node)):
            yield call


@derived
def _outgoing(cluster: Cluster) -> dict[str, list[Request]]:
    requests: dict[str, list[Request]] = {}
    for call in _unexplained(cluster):
        if call.stops_on_the_way and call.source:
            requests.setdefault(call.place, []).append(call.outgoing)
    return {place: own[:_MOST_OUTGOING] for place, own in requests.items()}


def _follow_ups(cluster: Cluster) -> Iterator[Request]:
    sources: dict[str, set[str]] = {host: set() for host in misnamed(cluster)}
    for call in _unexplained(cluster):
        if call.node:
            sources.setdefault(call.host, set()).update(filter(None, [call.source]))
            if call.stops_on_the_way and call.source:
                yield call.incoming
    for requests in _outgoing(cluster).values():
        yield from requests
    for host, addresses in sources.items():
        yield Request(host, _SETUP, {"op": "kubelet_setup", "sources": sorted(addresses)}, optional=True)


def collect(cluster: Cluster) -> Iterator[Request]:
    # Before any host has answered, each that may have an API server is asked.
    likely = [host for host, role in cluster.context.hosts.items() if role != "worker"]
    for host in [node.name for node in cluster.control_plane] if cluster.snapshot.readings else likely:
        yield Request(host, CALLS, {"op": "kubelet_calls"}, optional=True)
    if cluster.snapshot.api.get("via") == CONTROLLER and calls_by_place(cluster).keys() <= {CONTROLLER}:
        yield Request(CONTROLLER, CALLS, {"op": "kubelet_calls_through_api"}, optional=True)
    yield from _follow_ups(cluster)
