"""What each backend showed: to a control-plane node, or through a port-forward."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...module_utils._probe import SYSTEM
from .._address import Address
from .._certificates.x509 import Certificate
from .._cluster.cluster import Cluster, derived
from .._cluster.node import Node
from .._cluster.wants import Want
from .._cluster.wire import State
from . import asks
from .callers import certificates_in
from .targets import Backend, Target, targets
from .vantage import dialling_nodes, dials_endpoints, proxied

UNREACHED = (State.UNRESOLVED, State.NO_ROUTE, State.TIMEOUT)
# A URL may lead to a load balancer, whose backends no object lists.
_SAMPLES = 4


@dataclass(frozen=True)
class Sighting:
    backend: Backend
    # None for a port-forward.
    host: str | None
    want: Want
    # OK means that a certificate was shown, and no more.
    state: State
    detail: str = ""
    certificate: Certificate | None = None
    # The server's TLS alert, if it turned down the client's certificate or the lack of one.
    alert: str | None = None

    @property
    def hosts(self) -> list[str]:
        return [self.host] if self.host else []

    def verification(self, bundle: tuple[Certificate, ...] | None) -> Want:
        """The same probe by a client that verifies. Only that can use the intermediates that the server sends."""
        ca = SYSTEM if bundle is None else "".join(one.pem for one in bundle)
        spec = {key: value for key, value in self.want.spec.items() if key != "pair"}
        name = f"{self.want.name} trusting {hashlib.sha256(ca.encode()).hexdigest()[:12]}"
        return Want(self.want.place, name, {**spec, "ca": ca, "path": None})


def _from_node(node: Node, address: Address, target: Target) -> Want:
    spec: dict[str, Any] = {"op": "probe", "server": address.url, "server_name": target.name, "path": None}
    pair = [node.api_server_flags.get(f"proxy-client-{part}-file") for part in ("cert", "key")]
    if (path := next(filter(None, (caller.discovery for caller in target.callers)), None)) and all(pair):
        # In TLS 1.3 a refused certificate shows only once something is read. No user is named in the request.
        spec.update(pair=pair, path=asks.discovery(path).spec["path"])
    if target.is_outside:
        spec["samples"] = _SAMPLES
    return Want(node.name, f"extension {target.address} at {address}", spec)


def _state(attempt: dict[str, Any]) -> State:
    if attempt.get("certificate"):
        return State.OK
    if attempt["stage"] == "resolve":
        return State.UNRESOLVED
    if attempt.get("reason") == "timeout":
        return State.TIMEOUT
    if attempt["stage"] == "connect":
        return State.REFUSED if attempt.get("reason") == "refused" else State.NO_ROUTE
    return State.NO_TLS


def _read(backend: Backend, host: str | None, want: Want, found: dict[str, Any]) -> Iterator[Sighting]:
    attempts = found.get("attempts")
    if not attempts:
        yield Sighting(backend, host, want, State.UNCHECKED, found.get("error", "it was not probed"))
        return
    # Go moves on to a name's next address if one cannot be connected to.
    for attempt in [one for one in attempts if one["stage"] not in ("resolve", "connect")] or attempts[:1]:
        state, detail = _state(attempt), attempt.get("detail", "")
        served = certificates_in(attempt.get("certificate", ""))[:1]
        alert = detail if "_ALERT_" in detail and ("CERTIFICATE" in detail or "UNKNOWN_CA" in detail) else None
        if state is State.OK and not served:
            state, detail = State.UNCHECKED, "its certificate cannot be parsed"
        elif state is State.NO_TLS and "_ALERT_" in detail:
            state, detail = (
                State.UNCHECKED,
                f"it ends the handshake with {detail}, maybe for want of a client certificate",
            )
        yield Sighting(backend, host, want, state, detail, served[0] if served else None, alert)


class Sightings:
    def __init__(self, cluster: Cluster, target: Target) -> None:
        self.cluster, self.target = cluster, target
        self.nodes = dialling_nodes(cluster)
        if target.is_outside and target.address:
            # What a proxy would find at an address says nothing about what the node finds there.
            self.nodes = [node for node in self.nodes if proxied(node, target.address) is False]

    @cached_property
    def probes(self) -> list[tuple[Backend, str | None, Want]]:
        target = self.target
        if self.nodes:
            pairs = ((backend, node) for backend in target.backends for node in self.nodes)
            return [(backend, node.name, self._dialled(node, backend.address)) for backend, node in pairs]
        return [(backend, None, self._forwarded(backend)) for backend in target.backends if backend.pod]

    def _dialled(self, node: Node, address: Address) -> Want:
        """All backends are dialled at once, which can be too much for a busy node. So a time-out is tried again."""
        want = _from_node(node, address, self.target)
        late = any(one.get("reason") == "timeout" for one in asks.answer(self.cluster, want).get("attempts", []))
        return replace(want, name=f"{want.name} again") if late else want

    def _forwarded(self, backend: Backend) -> Want:
        target, port = self.target, backend.address.port
        spec = {"namespace": target.namespace, "pod": backend.pod, "port": port, "server_name": target.name}
        name = f"extension {target.address} in {backend.pod}"
        return Want(self.cluster.snapshot.api["via"], name, {"op": "forwarded_probe", **spec})

    @cached_property
    def cluster_ip_probes(self) -> list[tuple[Backend, str | None, Want]]:
        address = self.target.cluster_ip
        if not address or not self.target.backends:
            return []
        nodes = (node for node in self.nodes if not dials_endpoints(node))
        return [(Backend(address), node.name, self._dialled(node, address)) for node in nodes]

    def _seen(self, probes: list[tuple[Backend, str | None, Want]]) -> list[Sighting]:
        return [one for probe in probes for one in _read(*probe, asks.answer(self.cluster, probe[2]))]

    @cached_property
    def of_cluster_ip(self) -> list[Sighting]:
        return self._seen(self.cluster_ip_probes)

    @cached_property
    def _first(self) -> list[Sighting]:
        return [one if one.host else self._doubt(one) for one in self._seen(self.probes)]

    def _doubt(self, one: Sighting) -> Sighting:
        """A port-forward has failures of its own, and ends on loopback, where the server may not listen."""
        pod, port = self.target.pod(one.backend), one.backend.address.port
        if one.state is State.REFUSED and not (pod and pod.ports and port not in pod.ports):
            detail = f"nothing listens on port {port} of its loopback, which is all that a port-forward reaches"
            return replace(one, state=State.UNCHECKED, detail=detail)
        return replace(one, state=State.UNCHECKED) if one.state in UNREACHED else one

    @cached_property
    def second_look(self) -> list[Want]:
        """A pod that does not answer may just have been replaced."""
        key = self.target.reference
        failed = (one for one in self._first if one.state is not State.OK and asks.answer(self.cluster, one.want))
        return (
            [asks.slices(key.namespace, key.name, again=True)] if key and any(one.backend.pod for one in failed) else []
        )

    @cached_property
    def all(self) -> list[Sighting]:
        for want in self.second_look:
            if "items" in asks.answer(self.cluster, want):
                still = set(self.target.ready_in(want))
                return [one for one in self._first if one.state is State.OK or one.backend in still]
        return self._first

    @cached_property
    def served(self) -> list[tuple[Sighting, Certificate]]:
        """Each certificate of each backend, once."""
        distinct: dict[object, tuple[Sighting, Certificate]] = {}
        for one in self.all:
            if one.certificate:
                distinct.setdefault((one.backend, one.certificate), (one, one.certificate))
        return list(distinct.values())

    @cached_property
    def _hosts(self) -> dict[Backend, list[str]]:
        found: dict[Backend, list[str]] = {}
        for one in self.all:
            if one.certificate:
                found.setdefault(one.backend, []).extend(one.hosts)
        return found

    def hosts_meeting(self, backends: list[Backend]) -> list[str]:
        return list(dict.fromkeys(host for backend in backends for host in self._hosts.get(backend, [])))


@derived
def sightings(cluster: Cluster) -> list[Sightings]:
    return [Sightings(cluster, target) for target in targets(cluster)]
