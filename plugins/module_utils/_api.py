"""A small client for the Kubernetes API, the same on a node and on the controller."""

from __future__ import annotations

import calendar
import contextlib
import http.client
import io
import json
import socket
import ssl
import time
from functools import partial
from typing import Any, Callable, Iterator
from urllib.parse import urlencode

from ._credentials import authority_of, client_context, load_credential
from ._errors import ApiwireError
from ._parallel import describe, within
from ._probe import host_and_port

LARGEST_REPLY = 64 << 20
PAGE = 500
MOST_PAGES = 1000
TRIES = 4
_DROPPED = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, ssl.SSLEOFError, http.client.IncompleteRead)
# Reads an upgraded connection from the first, and writes to the second.
Talk = Callable[[io.BufferedReader, socket.socket], bytes]


class ApiError(ApiwireError):
    def __init__(self, message: str, status: int = 0, body: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.body = body


class Api:
    """`connect` gives a new connection, and `headers` the credentials for the next request."""

    def __init__(
        self,
        server: str,
        identity: str,
        connect: Callable[[], http.client.HTTPConnection],
        seconds: float,
        headers: Callable[[], dict[str, str]] = dict,
    ) -> None:
        self.server, self.identity, self.seconds = server, identity, seconds
        self.connect, self.headers = connect, headers

    def request(self, method: str, path: str, body: Any = None, content_type: str = "application/json") -> Any:
        """The parsed reply. Throttling and dropped connections are retried; a time-out is not."""
        status, data = self._send(method, path, body, {"Content-Type": content_type}, None)
        return self._parse(path, status, data)

    def upgrade(self, path: str, headers: dict[str, str], talk: Talk) -> bytes:
        """Switch to another protocol, and return what `talk` makes of the stream. Retried as a request is."""
        status, data = self._send("GET", path, None, {"Connection": "Upgrade", **headers}, talk)
        if status != 101:
            self._parse(path, status, data)
            raise ApiError(f"{path.partition('?')[0]}: the connection was not upgraded (HTTP {status})", status)
        return data

    def _send(self, method: str, path: str, body: Any, more: dict[str, str], talk: Talk | None) -> tuple[int, bytes]:
        for tries_left in reversed(range(TRIES)):
            pause = 0.1 * 2 ** (TRIES - tries_left)
            # Outside the time-out below, since renewing a credential has its own.
            headers = {"User-Agent": "apiwire", "Accept": "application/json, */*", **more, **self.headers()}
            try:
                # A large page needs longer than a connection does.
                exchange = partial(self._exchange, method, path, body, headers, talk)
                status, retry_after, data = within(self.seconds * 4, exchange)
            except _DROPPED as error:
                if not tries_left:
                    raise ApiError(f"{self.server} keeps dropping the connection: {describe(error)}") from None
            except (OSError, http.client.HTTPException) as error:
                raise ApiError(f"{self.server}: {describe(error)}") from None
            else:
                if status != 429 or not tries_left:
                    return status, data
                pause = min(int(retry_after), 5) if retry_after.isdecimal() else pause
            time.sleep(pause)
        raise AssertionError("the last try returns or raises")

    def _exchange(
        self, method: str, path: str, body: Any, headers: dict[str, str], talk: Talk | None
    ) -> tuple[int, str, bytes]:
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            stream, response = connection.sock, connection.getresponse()
            if talk and response.status == 101:
                return response.status, "", talk(response.fp, stream)
            data = response.read(LARGEST_REPLY + 1)
            if len(data) > LARGEST_REPLY:
                raise ApiError(f"{self.server} sent more than {LARGEST_REPLY >> 20} MiB for {path}")
            if response.length:
                raise http.client.IncompleteRead(b"")
            return response.status, response.getheader("Retry-After", ""), data

    def _parse(self, path: str, status: int, data: bytes) -> Any:
        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError):
            parsed = None
        if status < 300 and isinstance(parsed, dict):
            return parsed
        text = data[:1000].decode("utf-8", "replace").strip()
        message = parsed.get("message") if isinstance(parsed, dict) else None
        what = message or ("the reply is not a JSON object" if status < 300 else http.client.responses.get(status))
        raise ApiError(f"{path.partition('?')[0]}: {what} (HTTP {status})", status, text)

    def items(self, path: str, size: int = PAGE) -> Iterator[dict[str, Any]]:
        """Every item of a list, once. The list is started again if etcd is compacted between two of its pages."""
        given: set[tuple[str | None, str]] = set()
        for tries_left in reversed(range(TRIES)):
            earlier = frozenset(given)
            try:
                for item in self._pages(path, size):
                    identity = item["metadata"].get("namespace"), item["metadata"]["name"]
                    given.add(identity)
                    if identity not in earlier:
                        yield item
                return
            except ApiError as error:
                if error.status != 410 or not tries_left:
                    raise

    def _pages(self, path: str, size: int) -> Iterator[dict[str, Any]]:
        page = {"limit": str(size)}
        for _ in range(MOST_PAGES):
            reply = self.request("GET", f"{path}{'&' if '?' in path else '?'}{urlencode(page)}")
            yield from reply.get("items") or []
            page["continue"] = reply.get("metadata", {}).get("continue")
            if not page["continue"]:
                return
        raise ApiError(f"{path} has more than {MOST_PAGES * size} items")


def seconds_of(timestamp: str) -> float:
    """One of the API's times, to the second."""
    return calendar.timegm(time.strptime(timestamp[:19], "%Y-%m-%dT%H:%M:%S"))


def node_api(server: str, credential: str, seconds: float) -> Api:
    """The API as one of this node's kubeconfigs may use it."""
    # No name check: the node's own server is reached on loopback, which kubeadm leaves out of the certificate.
    try:
        context = client_context(authority_of(credential))
        loaded = load_credential(context, credential) == "loaded"
    except (OSError, ValueError) as error:
        raise ApiError(f"{credential} has no usable CA: {describe(error)}") from None
    if not loaded:
        raise ApiError(f"{credential} does not hold exactly one client certificate with its key")
    host, port = host_and_port(server)
    return Api(
        server, credential, lambda: http.client.HTTPSConnection(host, port, timeout=seconds, context=context), seconds
    )
