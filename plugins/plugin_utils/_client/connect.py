"""Open a connection, directly or through a proxy, and say at which step it fails."""

from __future__ import annotations

import base64
import contextlib
import http.client
import re
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator

from ...module_utils._api import ApiError
from ...module_utils._parallel import describe
from ...module_utils._probe import Connect, ProbeAttempt, RouteError, describe_failure, failed, handshake, resolve
from .._base.address import Address, as_ip
from .._formats.proxy_variables import Proxy

Secure = Callable[[socket.socket, str], ssl.SSLSocket]

_LARGEST_HEAD = 16 << 10
_OUT_OF_DATE = (9, 10)  # OpenSSL's X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED
_SOCKS_REPLIES = {
    2: "its rules forbid it",
    3: "the network is unreachable",
    4: "the host is unreachable",
    5: "the connection was refused",
    6: "it timed out",
}


class ConnectError(RouteError, ApiError):
    """Its stage is resolve, connect, proxy, proxy-login, tunnel, tls, certificate or dates."""


@contextlib.contextmanager
def at_step(step: str, what: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        if step == "tls":
            step = "dates" if error.verify_code in _OUT_OF_DATE else "certificate"
        raise ConnectError(step, f"{what}: its certificate is refused: {error.verify_message}", "tls") from error
    except ssl.SSLError as error:
        raise ConnectError(step, f"{what}: {getattr(error, 'reason', None) or describe(error)}", "tls") from error
    except TimeoutError as error:
        raise ConnectError(step, f"{what}: timed out", "timeout") from error
    except (OSError, UnicodeError) as error:
        reason = describe_failure(error)["reason"]
        raise ConnectError(step, f"{what}: {describe(error)}", reason) from error


def try_tls(way: Connect, context: ssl.SSLContext, target: Address, name: str) -> ProbeAttempt:
    """One handshake of the probe, whose failure is told in a whole sentence."""
    attempt: ProbeAttempt = {"stage": "connect"}
    try:
        with at_step("tls", f"no TLS with {target}"):
            handshake(attempt, way, context, name)
    except ConnectError as error:
        return failed(attempt, error)
    return attempt


def connect(target: Address, proxy: Proxy | None, seconds: float, secure: Secure) -> socket.socket:
    """A stream to `target`. A proxy resolves the name itself. `secure` starts TLS with an https proxy."""
    if proxy is None:
        return _connect(target, seconds, str(target), "resolve", "connect")
    name = f"the proxy {proxy} (from {proxy.source})"
    stream = _connect(proxy.address, seconds, name, "proxy", "proxy")
    try:
        if proxy.scheme == "https":
            with at_step("proxy", f"no TLS with {name}"):
                stream = secure(stream, proxy.address.host)
        with at_step("tunnel", f"{name} did not connect to {target}"):
            (_tunnel_socks if proxy.scheme.startswith("socks") else _tunnel_http)(stream, target, proxy, name)
    except BaseException:
        stream.close()
        raise
    return _as_plain_socket(stream) if isinstance(stream, ssl.SSLSocket) else stream


def _connect(target: Address, seconds: float, name: str, resolving: str, connecting: str) -> socket.socket:
    with at_step(resolving, f"cannot resolve {name}"):
        *others, last = addresses = resolve(target.host, seconds)
    # As in Go, the addresses share the time, so that a dead one leaves some for the next.
    share = max(seconds / len(addresses), min(seconds, 2))
    with at_step(connecting, f"cannot connect to {name}"):
        for address in others:
            with contextlib.suppress(OSError):
                stream = socket.create_connection((address, target.port), share)
                stream.settimeout(seconds)
                return stream
        return socket.create_connection((last, target.port), seconds)


def _receive(stream: socket.socket, count: int) -> bytes:
    """Exactly `count` bytes, since whatever follows them belongs to the tunnel."""
    data = b""
    while len(data) < count:
        if not (piece := stream.recv(count - len(data))):
            raise ConnectionResetError("it closed the connection")
        data += piece
    return data


def _login_refused(proxy: Proxy, name: str) -> ConnectError:
    what = "refused the user name and password" if proxy.login else "needs a user name and password"
    return ConnectError("proxy-login", f"{name} {what}")


def _tunnel_http(stream: socket.socket, target: Address, proxy: Proxy, name: str) -> None:
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.login:
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(':'.join(proxy.login).encode()).decode()}")
    stream.sendall("\r\n".join([*lines, "", ""]).encode())
    head = _receive(stream, 5)
    while head.startswith(b"HTTP/") and not head.endswith((b"\n\r\n", b"\n\n")) and len(head) < _LARGEST_HEAD:
        head += _receive(stream, 1)
    if not (status_line := re.match(rb"HTTP/\S+ (\d{3})", head)):
        raise ConnectError("proxy", f"{name} does not speak HTTP")
    status = int(status_line[1])
    if status in (401, 407):  # tinyproxy answers a wrong password with 401
        raise _login_refused(proxy, name)
    if status != 200:
        raise OSError(f"it answered {status} {http.client.responses.get(status, '')}".strip())


def _counted(text: str) -> bytes:
    if len(data := text.encode()) > 255:
        raise OSError("SOCKS5 takes no name or password over 255 bytes")
    return bytes([len(data)]) + data


def _tunnel_socks(stream: socket.socket, target: Address, proxy: Proxy, name: str) -> None:
    """RFC 1928, with the login of RFC 1929."""
    stream.sendall(b"\5\2\0\2" if proxy.login else b"\5\1\0")
    version, method = _receive(stream, 2)
    if version != 5:
        raise ConnectError("proxy", f"{name} does not speak SOCKS5")
    if method == 2 and proxy.login:
        stream.sendall(b"\1" + b"".join(map(_counted, proxy.login)))
        if _receive(stream, 2)[1]:
            raise _login_refused(proxy, name)
    elif method:
        raise _login_refused(proxy, name)
    address = as_ip(target.host)
    host = (b"\1" if address.version == 4 else b"\4") + address.packed if address else b"\3" + _counted(target.host)
    stream.sendall(b"\5\1\0" + host + target.port.to_bytes(2, "big"))
    _, reply, _, kind = _receive(stream, 4)
    if reply:
        raise OSError(_SOCKS_REPLIES.get(reply, f"SOCKS5 error {reply}"))
    _receive(stream, ({1: 4, 4: 16}.get(kind) or _receive(stream, 1)[0]) + 2)


def _as_plain_socket(outer: ssl.SSLSocket) -> socket.socket:
    """Python starts TLS only on a real socket, so a thread carries one through the TLS to the proxy."""
    near, far = socket.socketpair()
    near.settimeout(outer.gettimeout())

    def carry() -> None:
        with outer, far, contextlib.suppress(OSError):
            while True:
                for source in [outer] if outer.pending() else select.select([outer, far], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (far if source is outer else outer).sendall(data)

    threading.Thread(target=carry, daemon=True).start()
    return near
