"""A path is a client, at some place, that connects to an address and expects an identity.

Here are the kinds of path, the probe that tries one, and the one verdict on what the probe saw.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

from ...module_utils._errors import InputError
from ...module_utils._probe import ProbeAttempt
from .._base.address import Address
from .._base.x509 import Certificate, read_certificates, show_time, trusted


class State(str, Enum):
    """How far a connection gets, in order."""

    UNCHECKED = "unchecked"
    UNRESOLVED = "unresolved"
    NO_ROUTE = "no-route"
    REFUSED = "refused"
    TIMEOUT = "timeout"
    NO_TLS = "no-tls"
    OTHER_CA = "other-ca"
    EXPIRED = "expired"
    WRONG_NAME = "wrong-name"
    UNHEALTHY = "unhealthy"
    ANONYMOUS = "anonymous"
    UNAUTHORIZED = "unauthorized"
    OK = "ok"


_ORDER = {state: position for position, state in enumerate(State)}
_WAITING = (State.TIMEOUT, State.NO_TLS, State.UNHEALTHY, State.OK)
_OURS = (State.EXPIRED, State.WRONG_NAME, State.UNHEALTHY, State.ANONYMOUS, State.UNAUTHORIZED, State.OK)
# The server showed no certificate.
NO_HANDSHAKE = (State.UNRESOLVED, State.NO_ROUTE, State.REFUSED, State.TIMEOUT, State.NO_TLS)
_NOT_CONNECTED = ("resolve", "connect")
_AT_THE_PROXY = ("proxy", "proxy-login", "tunnel")


class Fault(NamedTuple):
    state: State
    # A sentence without its full stop, the same on every node that has the same fault.
    why: str
    # What tells two faults of one state apart, such as an HTTP status.
    particular: object = None


@dataclass(frozen=True)
class Attempt:
    """The verdict on one connection, or on several that ended alike."""

    state: State
    why: str
    particular: object = None
    count: int = 1
    certificate: Certificate | None = None
    backend: str | None = None
    # Which of the name's addresses was tried.
    ip: str | None = None
    # How many seconds the node's clock is ahead of the server's.
    skew: float | None = None
    # It connected, and then took much or all of the time that it was given.
    late: bool = False
    # As in ProbeAttempt.
    stage: str = ""
    reason: str = ""
    detail: str = ""
    mtu: int | None = None

    @property
    def fault(self) -> tuple[State, object]:
        """Equal for the attempts at one address that fail in the same way."""
        return self.state, self.particular

    @property
    def network_unreachable(self) -> bool:
        """The client's own machine has no route. Snapshots tell that from a silent host only by the errno's text."""
        return self.state is State.NO_ROUTE and "unreachable" in self.detail

    @property
    def alert(self) -> str | None:
        """OpenSSL's name for the TLS alert that the server sent."""
        return self.detail if "_ALERT_" in self.detail else None


@dataclass(frozen=True)
class Reach:
    """The verdict on a path."""

    attempts: tuple[Attempt, ...]
    addresses: tuple[str, ...] = ()

    @cached_property
    def worst(self) -> Attempt:
        return min(self.attempts, key=lambda attempt: _ORDER[attempt.state])

    @property
    def state(self) -> State:
        return self.worst.state

    @property
    def checked(self) -> bool:
        return self.state is not State.UNCHECKED

    @property
    def works(self) -> bool:
        return all(attempt.state is State.OK for attempt in self.attempts)

    @property
    def sometimes_works(self) -> bool:
        return any(attempt.state is State.OK for attempt in self.attempts)

    @property
    def is_late(self) -> bool:
        """It fails, and only by taking too long."""
        return not self.works and all(attempt.late for attempt in self.attempts if attempt.state is not State.OK)

    @property
    def mtu(self) -> int | None:
        """Where a link on the way drops full-size packets: a size that gets through."""
        return min((attempt.mtu for attempt in self.attempts if attempt.mtu), default=None)

    @property
    def ours(self) -> bool:
        """The first gate: every connection meets a certificate from this cluster's CA, name and dates aside."""
        return all(attempt.state in _OURS for attempt in self.attempts)

    @property
    def partly_ours(self) -> bool:
        return any(attempt.state in _OURS for attempt in self.attempts)

    @property
    def usable(self) -> bool:
        """The address itself is right: what may still be wrong is a backend, a date or a credential."""
        return any(attempt.state in _OURS and attempt.state is not State.WRONG_NAME for attempt in self.attempts)


class Identity(Protocol):
    """What a client expects of the server's certificate."""

    def check(self, pem: str, address: Address, name: str) -> tuple[Certificate | None, Fault | None]: ...


@dataclass(frozen=True, eq=False)
class Trust:
    """A certificate that these CAs signed, for the name, and in date."""

    anchors: Sequence[Certificate]
    intermediates: Sequence[Certificate]
    now: float

    def check(self, pem: str, address: Address, name: str) -> tuple[Certificate | None, Fault | None]:
        try:
            certificate = read_certificates(pem, str(address))[0]
        except InputError as error:
            return None, Fault(State.OTHER_CA, str(error), "unreadable")
        return certificate, _certificate_fault(certificate, address, name, self)


@dataclass(frozen=True)
class Pinned:
    """One of these very certificates, where there is no CA yet."""

    pems: frozenset[str]

    def check(self, pem: str, address: Address, name: str) -> tuple[None, Fault | None]:
        if pem in self.pems:
            return None, None
        return None, Fault(State.OTHER_CA, f"{address} serves another server's certificate")


@dataclass(frozen=True)
class AnyCertificate:
    """For a server whose clients each trust another CA, so that its rules judge the certificate for each."""

    def check(self, pem: str, address: Address, name: str) -> tuple[Certificate | None, Fault | None]:
        try:
            return read_certificates(pem, str(address))[0], None
        except InputError:
            return None, Fault(State.UNCHECKED, "its certificate cannot be parsed")


def _at_live_addresses(attempts: list[ProbeAttempt]) -> list[ProbeAttempt]:
    """A client moves on to a name's next address if one cannot be connected to."""
    live = {attempt.get("address") for attempt in attempts if attempt["stage"] not in _NOT_CONNECTED}
    return [attempt for attempt in attempts if attempt.get("address") in live] or attempts


def _that_connected(attempts: list[ProbeAttempt]) -> list[ProbeAttempt]:
    """Any connection proves the route."""
    return [attempt for attempt in attempts if attempt["stage"] not in _NOT_CONNECTED] or attempts[:1]


def _that_delay_or_fail(attempts: list[ProbeAttempt]) -> list[ProbeAttempt]:
    """A dead address of a name that has a live one counts only if a client would wait for it."""
    live = {attempt.get("address", "") for attempt in attempts if "certificate" in attempt}

    def is_passed_over(attempt: ProbeAttempt) -> bool:
        address = attempt.get("address", "")
        if not live or attempt["stage"] != "connect" or address in live:
            return False
        # Clients race the two families, but within one they wait for each address in turn.
        return attempt["reason"] != "timeout" or all((":" in ip) != (":" in address) for ip in live)

    return [attempt for attempt in attempts if not is_passed_over(attempt)]


class PathKind(Enum):
    """The catalogue that every report accounts for: each kind's name there, and what it joins."""

    NODES = "nodes", "nodes to the API server"
    PODS = "pods", "pods to the kubernetes Service"
    OPERATORS = "operators", "operators to the API server"
    KUBELETS = "kubelets", "the API server to kubelets"
    ETCD = "etcd", "the API server to etcd"
    EXTENSIONS = "extensions", "the API server to webhooks and aggregated APIs"
    ETCD_PEERS = "etcd-peers", "etcd to its peers"

    def __init__(self, key: str, description: str) -> None:
        self.key, self.description = key, description


class Kind(Enum):
    """Each way to probe: what it joins, what the probe GETs, whether the answer counts, and which attempts do."""

    API_SERVER = "a node's clients and pods to the API server", "/api", True, _at_live_addresses
    KONNECTIVITY = "the konnectivity agent to its server", "/", True, _at_live_addresses
    ETCD = "the API server to etcd", "/health", True, _at_live_addresses
    ETCD_PEER = "an etcd member to another", "/version", True, _at_live_addresses
    OPERATOR = "people and their tools to the API server", None, False, _at_live_addresses
    KUBELET = "the API server to a kubelet", "/healthz/ping", False, _at_live_addresses
    EXTENSION = "the API server to a webhook or an aggregated API", None, False, _that_connected
    PORT_FORWARD = "a port-forward to the pod of a webhook or an aggregated API", None, False, _that_connected
    PLANNED = "a node or the controller to where an API server will be", "/api", False, _that_delay_or_fail

    def __init__(
        self,
        description: str,
        url_path: str | None,
        needs_answer: bool,
        counted: Callable[[list[ProbeAttempt]], list[ProbeAttempt]],
    ) -> None:
        self.description, self.url_path, self.needs_answer, self.counted = description, url_path, needs_answer, counted


@dataclass(frozen=True)
class Path:
    kind: Kind
    # The host that the client is on, or CONTROLLER.
    place: str
    address: Address
    expects: Identity
    # The name that the certificate must have, if it is not the address's host.
    server_name: str | None = None
    # The kubeconfig that the client presents. A 401 or 403 counts only from a probe that presented it.
    credential: str | None = None

    def probe(self, **options: Any) -> dict[str, Any]:
        """The ProbeRequest that tries this path from its place."""
        request: dict[str, Any] = {"op": "probe", "server": self.address.url}
        if self.kind.url_path != "/api":
            request["path"] = self.kind.url_path
        if self.server_name:
            request["server_name"] = self.server_name
        if self.credential:
            request["credential"] = self.credential
        return {**request, **options}

    def judge(self, *results: Mapping[str, Any]) -> Reach:
        """Each result is a ProbeResult, or has an `error` in its place, or is empty."""
        first = results[0] if results else {}
        attempts = tuple(
            self._judge(attempt, self._was_presented(result))
            for result in results
            for attempt in self.kind.counted(result.get("attempts", []))
        )
        if not attempts:
            attempts = (Attempt(State.UNCHECKED, f"{self.address} was not probed", detail=first.get("error", "")),)
        return Reach(attempts, tuple(first.get("addresses", ())))

    def _was_presented(self, result: Mapping[str, Any]) -> bool:
        return bool(self.credential) and result.get("credential") == self.credential and result["identity"] == "loaded"

    def _judge(self, attempt: ProbeAttempt, presented: bool) -> Attempt:
        if pem := attempt.get("certificate"):
            certificate, fault = self.expects.check(pem, self.address, self.server_name or self.address.host)
            if not fault and self.kind.needs_answer:
                fault = _answer_fault(attempt, self.address, presented)
        else:
            certificate, fault = None, _connection_fault(attempt, self.address)
        state, why, particular = fault or Fault(State.OK, "")
        if mtu := attempt.get("mtu") if state in (State.TIMEOUT, State.UNHEALTHY) else None:
            why += f", unless packets are kept to {mtu} bytes: a link on the way has a smaller MTU"
        waited = attempt.get("late", False) or attempt.get("reason") == "timeout"
        return Attempt(
            state,
            why,
            particular,
            count=attempt.get("count", 1),
            certificate=certificate,
            backend=attempt.get("backend"),
            ip=attempt.get("address"),
            skew=attempt.get("skew"),
            late=waited and attempt["stage"] not in _NOT_CONNECTED and state in _WAITING and not mtu,
            stage=attempt["stage"],
            reason=attempt.get("reason", ""),
            detail=attempt.get("detail", ""),
            mtu=mtu,
        )


def _connection_fault(attempt: ProbeAttempt, address: Address) -> Fault:
    stage, reason, detail = attempt["stage"], attempt.get("reason"), attempt.get("detail")
    if stage == "resolve":
        return Fault(State.UNRESOLVED, f"{address.host} does not resolve ({detail})", detail)
    if stage in _AT_THE_PROXY:
        return Fault(State.NO_ROUTE, f"There is no route to {address} through the proxy ({detail})", detail)
    if reason == "refused":
        return Fault(State.REFUSED, f"Nothing listens on {address}")
    if reason == "timeout":
        what = "Connecting to" if stage == "connect" else "The TLS handshake with"
        return Fault(State.TIMEOUT, f"{what} {address} times out", stage)
    if stage == "connect":
        return Fault(State.NO_ROUTE, f"There is no route to {address} ({detail})", detail)
    return Fault(State.NO_TLS, f"{address} accepts the connection but completes no TLS handshake")


# Every node meets the same few certificates.
@lru_cache(maxsize=4096)
def _certificate_fault(served: Certificate, address: Address, name: str, trust: Trust) -> Fault | None:
    if not trust.anchors:
        return Fault(State.UNCHECKED, f"No CA could be read to check the certificate of {address} against")
    if not trusted(served, trust.anchors, trust.intermediates):
        return Fault(State.OTHER_CA, f"{address} serves a certificate that this cluster's CA did not sign")
    about = f"The certificate at {address}"
    if not served.covers(name):
        return Fault(State.WRONG_NAME, f"{about} is not valid for {name}", name)
    if trust.now > served.not_after:
        return Fault(State.EXPIRED, f"{about} expired on {show_time(served.not_after)}", served.not_after)
    if trust.now < served.not_before:
        return Fault(State.EXPIRED, f"{about} is not valid before {show_time(served.not_before)}", served.not_before)
    return None


def _answer_fault(attempt: ProbeAttempt, address: Address, presented: bool) -> Fault | None:
    status, detail = attempt.get("status"), attempt.get("detail")
    if status is None:
        return Fault(State.UNHEALTHY, f"{address} completes the handshake but gives no answer ({detail})", detail)
    # An API server that gets a certificate either accepts it or answers 401.
    if presented and attempt.get("anonymous"):
        return Fault(State.ANONYMOUS, f"A request with a client certificate to {address} arrives as system:anonymous")
    if presented and status in (401, 403):
        return Fault(State.UNAUTHORIZED, f"{address} answers HTTP {status} to this client", status)
    # A server that throttles has been reached, and knows who is asking.
    if status in (200, 401, 403, 429):
        return None
    return Fault(State.UNHEALTHY, f"{address} answers HTTP {status}", status)
