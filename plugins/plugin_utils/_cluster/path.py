"""What a probe means for the client that would have made the same connection."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

from ...module_utils._errors import InputError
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


@dataclass(frozen=True)
class Attempt:
    state: State
    # A sentence without its full stop, the same on every node that has the same fault.
    why: str
    count: int = 1
    certificate: Certificate | None = None
    backend: str | None = None
    # Which of the name's addresses was dialled.
    ip: str | None = None
    # How many seconds the node's clock is ahead of the server's.
    skew: float | None = None
    # It connected, and then took much or all of the time that it was given.
    late: bool = False


@dataclass(frozen=True)
class Reach:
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


def unchecked(address: Address) -> Reach:
    return Reach((Attempt(State.UNCHECKED, f"{address} was not probed"),))


@dataclass(frozen=True, eq=False)
class Trust:
    anchors: Sequence[Certificate]
    intermediates: Sequence[Certificate]
    now: float


def judge_probe(probe: dict[str, Any], address: Address, name: str, trust: Trust, credential: bool) -> Reach:
    """`credential` says whether the probe presented the one whose refusal would matter."""
    attempts = probe["attempts"]
    # A client moves on to a name's next address if one cannot be connected to.
    connected = {attempt["address"] for attempt in attempts if attempt["stage"] not in ("resolve", "connect")}
    attempts = [attempt for attempt in attempts if attempt.get("address") in connected] or attempts
    presented = credential and probe["identity"] == "loaded"
    judged = tuple(_judge(attempt, address, name, trust, presented) for attempt in attempts)
    return Reach(judged, tuple(probe["addresses"]))


def _judge(attempt: dict[str, Any], address: Address, name: str, trust: Trust, presented: bool) -> Attempt:
    certificate = None
    if attempt.get("certificate"):
        try:
            certificate = read_certificates(attempt["certificate"], str(address))[0]
        except InputError as error:
            return Attempt(State.OTHER_CA, str(error), attempt["count"])
        state, why = _certificate_fault(certificate, address, name, trust) or _answer(attempt, address, presented)
    else:
        state, why = _connection_fault(attempt, address)
    waited = attempt.get("late", False) or attempt.get("reason") == "timeout"
    late = waited and attempt["stage"] not in ("resolve", "connect") and state in _WAITING
    backend, ip, skew = map(attempt.get, ("backend", "address", "skew"))
    return Attempt(state, why, attempt["count"], certificate, backend, ip, skew, late)


def _connection_fault(attempt: dict[str, Any], address: Address) -> tuple[State, str]:
    stage, reason = attempt["stage"], attempt.get("reason")
    if stage == "resolve":
        return State.UNRESOLVED, f"{address.host} does not resolve ({attempt['detail']})"
    if reason == "refused":
        return State.REFUSED, f"Nothing listens on {address}"
    if reason == "timeout":
        return (
            State.TIMEOUT,
            f"{'Connecting to' if stage == 'connect' else 'The TLS handshake with'} {address} times out",
        )
    if stage == "connect":
        return State.NO_ROUTE, f"There is no route to {address} ({attempt.get('detail')})"
    return State.NO_TLS, f"{address} accepts the connection but completes no TLS handshake"


# Every node meets the same few certificates.
@lru_cache(maxsize=4096)
def _certificate_fault(found: Certificate, address: Address, name: str, trust: Trust) -> tuple[State, str] | None:
    if not trust.anchors:
        return State.UNCHECKED, f"No CA could be read to check the certificate of {address} against"
    if not trusted(found, trust.anchors, trust.intermediates):
        return State.OTHER_CA, f"{address} serves a certificate that this cluster's CA did not sign"
    if not found.covers(name):
        return State.WRONG_NAME, f"The certificate at {address} is not valid for {name}"
    if trust.now > found.not_after:
        return State.EXPIRED, f"The certificate at {address} expired on {show_time(found.not_after)}"
    if trust.now < found.not_before:
        return State.EXPIRED, f"The certificate at {address} is not valid before {show_time(found.not_before)}"
    return None


def _answer(attempt: dict[str, Any], address: Address, presented: bool) -> tuple[State, str]:
    status = attempt.get("status")
    if status is None:
        return State.UNHEALTHY, f"{address} completes the handshake but gives no answer ({attempt.get('detail')})"
    # An API server that gets a certificate either accepts it or answers 401.
    if presented and attempt.get("anonymous"):
        return State.ANONYMOUS, f"A request with a client certificate to {address} arrives as system:anonymous"
    if status in (401, 403):
        return (State.UNAUTHORIZED, f"{address} answers HTTP {status} to this client") if presented else (State.OK, "")
    # A server that throttles has been reached, and knows who is asking.
    return (State.OK, "") if status in (200, 429) else (State.UNHEALTHY, f"{address} answers HTTP {status}")
