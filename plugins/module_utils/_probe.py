"""The one TLS probe: connect to a server as a client would, and record how far each attempt gets.

Without a `ca`, the handshake accepts any certificate, so that a wrong one can be shown and explained. That is safe
because only a client certificate is presented, never a token. Snapshots store the requests and their results.
"""

from __future__ import annotations

import contextlib
import email.utils
import errno
import http.client
import json
import socket
import ssl
import time
from functools import partial
from typing import Any, Callable, Literal, Mapping, Protocol, TypedDict, Union, cast
from urllib.parse import urlsplit

from ._credentials import client_context, load_credential, load_pair
from ._errors import ApiwireError, InputError
from ._files import read_text
from ._mtu import passing_mtu
from ._parallel import describe, run_all, within

LARGEST_BODY = 64 << 10
MOST_ADDRESSES = 16
SYSTEM = "system"
# The share of the time-out after which an answer counts as slow.
_LATE = 0.25
# A handshake may fit into small packets. With this header, a request fills even a jumbo frame.
_PADDING = {f"Apiwire-Padding-{number}": "0" * 4500 for number in (1, 2)}
_REASONS = {errno.ECONNREFUSED: "refused", errno.EHOSTUNREACH: "no-route", errno.ENETUNREACH: "no-route"}


class _Server(TypedDict):
    server: str


class ProbeOptions(_Server, total=False):
    # A kubeconfig whose client certificate is presented.
    credential: str | None
    # Or else a certificate file and a key file.
    pair: list[str]
    # For SNI and verification, in place of the server's host.
    server_name: str
    # What to GET: /api unless given, and None for a handshake alone.
    path: str | None
    # How often to try each address, since one connection meets one backend of a load balancer.
    samples: int


class ProbeRequest(ProbeOptions, total=False):
    op: Literal["probe"]
    # PEM, or SYSTEM for this machine's CAs. With it the chain and the name are verified, as a real client does.
    ca: str


class _Stage(TypedDict):
    # Where it stopped: resolve, connect, tls, http, or a proxy's own stage. Or else done.
    stage: str


class ProbeAttempt(_Stage, total=False):
    # How many attempts ended alike.
    count: int
    # The IP address, if the connection was direct.
    address: str
    # Of a failure: refused, no-route, timeout, tls or other, and then the error in words.
    reason: str
    detail: str
    certificate: str
    status: int
    anonymous: bool
    # The API server that answered.
    backend: str
    # How many seconds this machine's clock is ahead of the server's.
    skew: float
    late: bool
    # It stalled, and connections whose packets are no larger than this do not.
    mtu: int


class ProbeResult(ProbeOptions):
    # The client certificate: loaded, mismatch, several or none.
    identity: str
    addresses: list[str]
    attempts: list[ProbeAttempt]


class RouteError(ApiwireError):
    """Raised by a way to connect that knows at which stage it failed."""

    def __init__(self, stage: str, message: str, reason: str = "other") -> None:
        super().__init__(message)
        self.stage, self.reason = stage, reason


class Tunnel(Protocol):
    """A stream that is no socket. It carries a handshake and nothing more."""

    def start_tls(self, context: ssl.SSLContext, name: str) -> ssl.SSLObject: ...


# A way to connect: directly, through a proxy, or through a port-forward.
Connect = Callable[[], Union[socket.socket, Tunnel]]


def host_and_port(server: str) -> tuple[str, int]:
    server = server.strip()
    try:
        url = urlsplit(server if "://" in server else f"https://{server}")
        if url.hostname:
            return url.hostname.rstrip("."), url.port or 443
    except ValueError:
        pass
    raise InputError(f"{server!r} is not an address")


def source_address(address: str, port: int) -> str:
    """Where a connection to there would start from. Connecting a UDP socket looks up the route, and sends nothing."""
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as unsent:
        unsent.connect((address, port))
        return str(unsent.getsockname()[0])


def resolve(host: str, seconds: float) -> list[str]:
    entries = within(seconds, lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    return list(dict.fromkeys(str(entry[4][0]) for entry in entries))[:MOST_ADDRESSES]


def peers_for(host: str, seconds: float) -> list[str]:
    """Where a process may end up connected for `host`. Go tries ::1 for localhost even if the C library omits it."""
    return ["127.0.0.1", "::1"] if host == "localhost" else resolve(host, seconds)


def probe(spec: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """`run_probe`, for a request that arrived as JSON."""
    return dict(run_probe(cast(ProbeRequest, spec), seconds))


def run_probe(request: ProbeRequest, seconds: float) -> ProbeResult:
    """Connect directly to each of the server's addresses. Other ways to connect go to `handshake`."""
    options = cast(ProbeOptions, {key: value for key, value in request.items() if key not in ("op", "ca")})
    host, port = host_and_port(request["server"])
    context = probing_context(request.get("ca"))
    result: ProbeResult = {**options, "identity": _identify(context, request), "addresses": [], "attempts": []}
    try:
        result["addresses"] = resolve(host, seconds)
    except (OSError, UnicodeError) as error:
        return {**result, "attempts": [{"stage": "resolve", "detail": describe(error), "count": 1}]}

    def talk(attempt: ProbeAttempt, connect: Connect) -> None:
        handshake(attempt, connect, context, request.get("server_name") or host, request.get("path", "/api"), port)

    def with_smaller_packets(address: str) -> int | None:
        return passing_mtu(address, port, lambda connect: talk({"stage": "connect"}, connect), seconds)

    def timed(attempt: ProbeAttempt) -> None:
        began = time.monotonic()
        try:
            talk(attempt, partial(socket.create_connection, (attempt["address"], port), seconds))
        finally:
            if time.monotonic() - began > seconds * _LATE:
                attempt["late"] = True

    addresses = result["addresses"] * request.get("samples", 1)
    attempts: list[ProbeAttempt] = [{"address": address, "stage": "connect"} for address in addresses]
    errors = run_all([partial(timed, attempt) for attempt in attempts], seconds)
    # Copies, since an attempt that ran out of time may still be going on.
    ended = [failed(attempt, error) if error else attempt.copy() for attempt, error in zip(attempts, errors)]
    stalled = _stalled_addresses(ended)
    sizes = dict(zip(stalled, run_all([partial(with_smaller_packets, address) for address in stalled], 3 * seconds)))
    for attempt in ended:
        if isinstance(mtu := sizes.get(attempt["address"]), int):
            attempt["mtu"] = mtu
    return {**result, "attempts": _count_alike(ended)}


def _stalled_addresses(attempts: list[ProbeAttempt]) -> list[str]:
    """Those beyond this machine at which every attempt connected and then ran out of time."""
    others = {one["address"] for one in attempts if one["stage"] == "connect" or one.get("reason") != "timeout"}
    stalled = {attempt["address"] for attempt in attempts} - others
    return sorted(address for address in stalled if address != "::1" and not address.startswith("127."))


def _count_alike(attempts: list[ProbeAttempt]) -> list[ProbeAttempt]:
    counted: dict[str, ProbeAttempt] = {}
    for attempt in attempts:
        skew = attempt.pop("skew", None)
        alike = counted.setdefault(json.dumps(attempt, sort_keys=True), {**attempt, "count": 0})
        alike["count"] += 1
        if skew is not None:
            alike["skew"] = skew
    return list(counted.values())


def probing_context(ca: str | None) -> ssl.SSLContext:
    context = client_context(None if ca == SYSTEM else ca)
    context.check_hostname = ca is not None
    if ca == SYSTEM:
        context.load_default_certs()
    return context


def _identify(context: ssl.SSLContext, request: ProbeRequest) -> str:
    try:
        if pair := request.get("pair"):
            return "loaded" if load_pair(context, *map(read_text, pair)) else "mismatch"
        credential = request.get("credential")
        return load_credential(context, credential) if credential else "none"
    except (OSError, InputError):
        return "none"


def describe_failure(error: Exception) -> dict[str, str]:
    if isinstance(error, RouteError):
        return {"reason": error.reason, "detail": str(error)}
    if isinstance(error, (TimeoutError, socket.timeout)):
        return {"reason": "timeout", "detail": "timed out"}
    if isinstance(error, ssl.SSLError):
        detail = getattr(error, "verify_message", None) or getattr(error, "reason", None) or describe(error)
        return {"reason": "tls", "detail": detail}
    if isinstance(error, http.client.HTTPException):
        return {"reason": "other", "detail": "the reply is not HTTP"}
    return {"reason": _REASONS.get(getattr(error, "errno", 0), "other"), "detail": describe(error)}


def failed(attempt: ProbeAttempt, error: Exception) -> ProbeAttempt:
    """The attempt, with the error that ended it."""
    failure = describe_failure(error)
    stage = error.stage if isinstance(error, RouteError) else attempt["stage"]
    return {**attempt, "stage": stage, "reason": failure["reason"], "detail": failure["detail"]}


def handshake(
    attempt: ProbeAttempt,
    connect: Connect,
    context: ssl.SSLContext,
    name: str,
    path: str | None = None,
    port: int = 443,
) -> None:
    """Make one connection, and GET `path` if there is one. A failure is raised, for `failed` to record.

    Each stage is noted in `attempt` as it starts, so that a stall shows where it was.
    """
    stream = connect()
    attempt["stage"] = "tls"
    if not isinstance(stream, socket.socket):
        attempt.update({"stage": "done", "certificate": _served(stream.start_tls(context, name))})
        return
    with stream, context.wrap_socket(stream, server_hostname=name) as secure:
        attempt.update({"stage": "http" if path is not None else "done", "certificate": _served(secure)})
        if path is not None:
            connection = http.client.HTTPConnection(name, port)
            connection.sock = secure
            _get(attempt, connection, path)


def _served(secure: ssl.SSLSocket | ssl.SSLObject) -> str:
    return ssl.DER_cert_to_PEM_cert(secure.getpeercert(True) or b"")


def _get(attempt: ProbeAttempt, connection: http.client.HTTPConnection, path: str) -> None:
    connection.request("GET", path, headers={"User-Agent": "apiwire", "Accept": "application/json, */*", **_PADDING})
    response = connection.getresponse()
    now, body = time.time(), response.read(LARGEST_BODY)
    attempt.update({"stage": "done", "status": response.status})
    if response.status == 403 and b"system:anonymous" in body:
        attempt["anonymous"] = True
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        # /api names the API server that answered, which tells a load balancer's backends apart.
        attempt["backend"] = str(json.loads(body)["serverAddressByClientCIDRs"][0]["serverAddress"])[:300]
    with contextlib.suppress(ValueError, LookupError, OverflowError):
        if date := email.utils.parsedate_tz(response.getheader("Date", "")):
            attempt["skew"] = round(now - email.utils.mktime_tz(date), 1)
