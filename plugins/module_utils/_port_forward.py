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
from typing import Any
from urllib.parse import quote

from ._api import Api, ApiError
from ._probe import describe_failure, probing_context

_LARGEST_FRAME = 1 << 20
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_DATA, _ERRORS = 0, 1
# Each stream holds a connection to the API server and one to a kubelet.
_STREAMS = threading.BoundedSemaphore(8)


class _Ended(Exception):
    """The far end closed the stream. The message is the container runtime's, if it gave one."""


class _Channels:
    """RFC 6455, carrying v4.channel.k8s.io: a message starts with its channel, and a channel with its port."""

    def __init__(self, reader: io.BufferedReader, writer: socket.socket) -> None:
        self._reader, self._writer = reader, writer
        self._opened: set[int] = set()

    def send(self, data: bytes) -> None:
        for at in range(0, len(data), 16384):
            self._write(_BINARY, bytes([_DATA]) + data[at : at + 16384])

    def receive(self) -> bytes:
        while True:
            message = self._message()
            if not message:
                continue
            channel, data = message[0], message[1:] if message[0] in self._opened else message[3:]
            self._opened.add(channel)
            if data and channel == _ERRORS:
                raise _Ended(data.decode("utf-8", "replace"))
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
            raise _Ended("")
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
                raise _Ended("")
            if kind == _PING:
                self._write(_PONG, payload[:125])
            elif kind != _PONG:
                message += payload
                if first & 0x80:
                    return message


def _advance(secure: ssl.SSLObject) -> dict[str, Any] | None:
    """How the handshake ended, or None while it waits for the server."""
    try:
        secure.do_handshake()
    except ssl.SSLWantReadError:
        return None
    except ssl.SSLError as error:
        return {"stage": "tls", **describe_failure(error)}
    return {"stage": "done", "certificate": ssl.DER_cert_to_PEM_cert(secure.getpeercert(True) or b"")}


def _shake_hands(spec: dict[str, Any], reader: io.BufferedReader, writer: socket.socket) -> bytes:
    channels, incoming, outgoing = _Channels(reader, writer), ssl.MemoryBIO(), ssl.MemoryBIO()
    secure = probing_context(spec).wrap_bio(incoming, outgoing, server_hostname=spec["server_name"])
    try:
        while not (attempt := _advance(secure)):
            _flush(channels, outgoing)
            incoming.write(channels.receive())
    except _Ended as end:
        reason = "refused" if "connection refused" in str(end).lower() else "other"
        attempt = {"stage": "connect", "reason": reason, "detail": str(end)[:300] or "the stream was closed"}
    _flush(channels, outgoing)  # The last flight spares the server a complaint in its log.
    return json.dumps(attempt).encode()


def _flush(channels: _Channels, outgoing: ssl.MemoryBIO) -> None:
    # If the far end has closed, its reason is still there to be read.
    with contextlib.suppress(OSError):
        channels.send(outgoing.read())


def forwarded_probe(api: Api, spec: dict[str, Any]) -> dict[str, Any]:
    """One attempt, as a probe gives it, at `port` of `pod` in `namespace`. `server_name` and `ca` are a probe's."""
    namespace, pod = (quote(spec[key], safe="") for key in ("namespace", "pod"))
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
            return {"attempts": [json.loads(api.upgrade(path, headers, partial(_shake_hands, spec)))]}
    except ApiError as error:
        return {"error": str(error), "status": error.status}
