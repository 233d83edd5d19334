"""Dial a server as a client on this node would, and record how far each attempt gets.

The handshake accepts any certificate, so that a wrong one can be shown and explained. That is safe because only a
client certificate is presented, never a token.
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
from typing import Any
from urllib.parse import urlsplit

from ._credentials import client_context, load_credential, load_pair
from ._errors import InputError
from ._files import read_text
from ._parallel import describe, run_all, within

LARGEST_BODY = 64 << 10
MOST_ADDRESSES = 16
SYSTEM = "system"
# The share of the time-out after which an answer counts as slow.
_LATE = 0.25
_REASONS = {errno.ECONNREFUSED: "refused", errno.EHOSTUNREACH: "no-route", errno.ENETUNREACH: "no-route"}


def host_and_port(server: str) -> tuple[str, int]:
    server = server.strip()
    try:
        url = urlsplit(server if "://" in server else f"https://{server}")
        if url.hostname:
            return url.hostname.rstrip("."), url.port or 443
    except ValueError:
        pass
    raise InputError(f"{server!r} is not an address")


def resolve(host: str, seconds: float) -> list[str]:
    found = within(seconds, lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))[:MOST_ADDRESSES]


def peers_for(host: str, seconds: float) -> list[str]:
    """Where a process that dials `host` may be connected. Go tries ::1 for localhost even if the C library omits it."""
    return ["127.0.0.1", "::1"] if host == "localhost" else resolve(host, seconds)


def probe(spec: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Dial `server` on each of its addresses, `samples` times, since one connection meets one backend.

    Optional: `credential` (a kubeconfig) or `pair` (certificate and key files) to present, `server_name` for SNI,
    `path` to request (None for a handshake alone), and `ca` to verify against, with the name, as a real client does.
    A `ca` of SYSTEM stands for this machine's.
    """
    result = {key: value for key, value in spec.items() if key not in ("op", "ca")}
    host, port = host_and_port(spec["server"])
    context = probing_context(spec)
    result["identity"] = _identify(context, spec)
    try:
        addresses = resolve(host, seconds)
    except (OSError, UnicodeError) as error:
        return {**result, "addresses": [], "attempts": [{"stage": "resolve", "detail": describe(error), "count": 1}]}

    attempts = [{"address": address, "stage": "connect"} for address in addresses * spec.get("samples", 1)]
    name = spec.get("server_name") or host
    path = spec.get("path", "/api")

    def timed(progress: dict[str, Any]) -> float | None:
        began = time.monotonic()
        try:
            return _attempt(progress, port, name, context, path, seconds)
        finally:
            if time.monotonic() - began > seconds * _LATE:
                progress["late"] = True

    tasks = [partial(timed, attempt) for attempt in attempts]
    counted: dict[str, dict[str, Any]] = {}
    for attempt, outcome in zip(attempts, run_all(tasks, seconds)):
        seen: dict[str, Any] = dict(attempt)
        if isinstance(outcome, Exception):
            seen.update(describe_failure(outcome))
        alike = counted.setdefault(json.dumps(seen, sort_keys=True), {**seen, "count": 0})
        alike["count"] += 1
        if isinstance(outcome, float):
            alike["skew"] = outcome
    return {**result, "addresses": addresses, "attempts": list(counted.values())}


def probing_context(spec: dict[str, Any]) -> ssl.SSLContext:
    context = client_context(None if spec.get("ca") == SYSTEM else spec.get("ca"))
    context.check_hostname = "ca" in spec
    if spec.get("ca") == SYSTEM:
        context.load_default_certs()
    return context


def _identify(context: ssl.SSLContext, spec: dict[str, Any]) -> str:
    try:
        if spec.get("pair"):
            return "loaded" if load_pair(context, *map(read_text, spec["pair"])) else "mismatch"
        return load_credential(context, spec["credential"]) if spec.get("credential") else "none"
    except (OSError, InputError):
        return "none"


def describe_failure(error: Exception) -> dict[str, str]:
    if isinstance(error, (TimeoutError, socket.timeout)):
        return {"reason": "timeout", "detail": "timed out"}
    if isinstance(error, ssl.SSLError):
        detail = getattr(error, "verify_message", None) or getattr(error, "reason", None) or describe(error)
        return {"reason": "tls", "detail": detail}
    if isinstance(error, http.client.HTTPException):
        return {"reason": "other", "detail": "the reply is not HTTP"}
    return {"reason": _REASONS.get(getattr(error, "errno", 0), "other"), "detail": describe(error)}


def _attempt(
    progress: dict[str, Any], port: int, name: str, context: ssl.SSLContext, path: str | None, seconds: float
) -> float | None:
    """Record each stage in `progress` as it starts, so that a stall shows where it was. Returns the clock skew."""
    with socket.create_connection((progress["address"], port), seconds) as plain:
        progress["stage"] = "tls"
        with context.wrap_socket(plain, server_hostname=name) as secure:
            progress.update(stage="http", certificate=ssl.DER_cert_to_PEM_cert(secure.getpeercert(True) or b""))
            if path is None:
                progress["stage"] = "done"
                return None
            connection = http.client.HTTPConnection(name, port)
            connection.sock = secure
            connection.request("GET", path, headers={"User-Agent": "apiwire", "Accept": "application/json, */*"})
            response = connection.getresponse()
            now, body = time.time(), response.read(LARGEST_BODY)
    progress.update(stage="done", status=response.status)
    if response.status == 403 and b"system:anonymous" in body:
        progress["anonymous"] = True
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        # /api names the API server that answered, which tells a load balancer's backends apart.
        progress["backend"] = str(json.loads(body)["serverAddressByClientCIDRs"][0]["serverAddress"])[:300]
    with contextlib.suppress(ValueError, LookupError, OverflowError):
        if date := email.utils.parsedate_tz(response.getheader("Date", "")):
            return round(now - email.utils.mktime_tz(date), 1)
    return None
