"""See the certificate that a pod serves, from a place with no route to pods.

The stream goes through the API server and the kubelet, as that of `kubectl port-forward` does, and ends on the pod's
own loopback. Only a handshake is made.
"""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
import socket
import ssl
import threading
from functools import partial
from typing import Any, TypedDict
from urllib.parse import quote

from ._api import Api, ApiError
from ._probe import ProbeAttempt, RouteError, describe_failure, failed, handshake, probing_context

_LARGEST_FRAME = 1 << 20
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_DATA, _ERRORS = 0, 1
# Each stream holds a connection to the API server and one to a kubelet.
_STREAMS = threading.BoundedSemaphore(8)


def _ended(message: str = "") -> RouteError:
    """The far end closed the stream. The container runtime gives its reason, if any, only in words."""
    reason = "refused" if "connection refused" in message.lower() else "other"
    return RouteError("connect", message[:300] or "the stream was closed", reason)


class _PortForward:
    """RFC 6455, carrying v4.channel.k8s.io: a message starts with its channel, and a channel with its port."""

    def __init__(self, reader: io.BufferedReader, writer: socket.socket) -> None:
        self._reader, self._writer = reader, writer
        self._opened: set[int] = set()

    def start_tls(self, context: ssl.SSLContext, name: str) -> ssl.SSLObject:
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        secure = context.wrap_bio(incoming, outgoing, server_hostname=name)
        while True:
            try:
                secure.do_handshake()
                return secure
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError as error:
                # Told apart from an error on the connection to the API server, which is tried again.
                raise RouteError("tls", describe_failure(error)["detail"], "tls") from error
            finally:
                self._send(outgoing.read())  # Even the last flight, which spares the server a complaint in its log.
            incoming.write(self._receive())

    def _send(self, data: bytes) -> None:
        # If the far end has closed, its reason is still there to be read.
        with contextlib.suppress(OSError):
            for at in range(0, len(data), 16384):
                self._write(_BINARY, bytes([_DATA]) + data[at : at + 16384])

    def _receive(self) -> bytes:
        while True:
            message = self._message()
            if not message:
                continue
            channel, data = message[0], message[1:] if message[0] in self._opened else message[3:]
            self._opened.add(channel)
            if data and channel == _ERRORS:
                raise _ended(data.decode("utf-8", "replace"))
            if data and channel == _DATA:
                return data

    def _write(self, kind: int, payload: bytes) -> None:
        size = bytes([0x80 | len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2, "big")
        mask = os.urandom(4)
        masked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))
        self._writer.sendall(bytes([0x80 | kind]) + size + mask + masked)

    def _read(self, count: int) -> bytes:
        data = self._reader.read(count)
        if len(data) < count:
            raise _ended()
        return data

    def _message(self) -> bytes:
        message = b""
        while True:
            first, second = self._read(2)
            size = second & 0x7F
            if size >= 126:
                size = int.from_bytes(self._read(2 if size == 126 else 8), "big")
            if len(message) + size > _LARGEST_FRAME:
                raise ApiError("the port-forward sent a message that is too large")
            kind, payload = first & 0x0F, self._read(size)
            if kind == _CLOSE:
                raise _ended()
            if kind == _PING:
                self._write(_PONG, payload[:125])
            elif kind != _PONG:
                message += payload
                if first & 0x80:
                    return message


class ForwardRequest(TypedDict, total=False):
    namespace: str
    pod: str
    port: int
    # As in ProbeRequest.
    server_name: str
    ca: str


def _probe_stream(spec: ForwardRequest, reader: io.BufferedReader, writer: socket.socket) -> bytes:
    attempt: ProbeAttempt = {"stage": "connect"}
    try:
        handshake(attempt, partial(_PortForward, reader, writer), probing_context(spec.get("ca")), spec["server_name"])
    except RouteError as error:
        attempt = failed(attempt, error)
    return json.dumps(attempt).encode()


def forwarded_probe(api: Api, spec: ForwardRequest) -> dict[str, Any]:
    """One attempt, as a probe gives it, at `port` of `pod` in `namespace`."""
    namespace, pod = quote(spec["namespace"], safe=""), quote(spec["pod"], safe="")
    headers = {
        "Accept": "*/*",  # The kubelet answers 406 to a request for JSON.
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/portforward?ports={int(spec['port'])}"
    try:
        with _STREAMS:
            return {"attempts": [json.loads(api.upgrade(path, headers, partial(_probe_stream, spec)))]}
    except ApiError as error:
        return {"error": str(error), "status": error.status}
