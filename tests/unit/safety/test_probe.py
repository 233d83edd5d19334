"""The one TLS probe, by each way to connect, against servers on loopback."""

import contextlib
import http.client
import http.server
import select
import socket
import threading
from functools import partial
from urllib.parse import urlsplit

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._api import Api
from ansible_collections.apiwire.k8s.plugins.module_utils._client_route import _fault_through
from ansible_collections.apiwire.k8s.plugins.module_utils._port_forward import forwarded_probe
from ansible_collections.apiwire.k8s.plugins.module_utils._preflight import _new_identity
from ansible_collections.apiwire.k8s.plugins.module_utils._probe import run_probe

SECONDS = 60


class Handler(http.server.BaseHTTPRequestHandler):
    """An API server, an HTTP proxy and a kubelet's port-forward, all for servers on loopback."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if "portforward" in self.path:
            self.forward(int(self.path.rpartition("=")[2]))
        else:
            self.send_error(401)

    def do_CONNECT(self):
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.send_response(200)
            self.end_headers()
            self.carry(server, partial(self.connection.recv, 65536), self.wfile.write)

    def forward(self, port):
        self.send_response(101)
        self.end_headers()
        self.close_connection = True
        for channel in (0, 1):
            self.send_frame(channel, port.to_bytes(2, "little"))
        try:
            server = socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            self.read_frame()
            self.send_frame(1, b"connect: connection refused")
            return
        with server:
            self.carry(server, self.read_frame, partial(self.send_frame, 0))

    def send_frame(self, channel, data):
        self.wfile.write(b"\x82\x7e" + (len(data) + 1).to_bytes(2, "big") + bytes([channel]) + data)

    def read_frame(self):
        if not (head := self.rfile.read(2)):
            return b""
        size = head[1] & 0x7F
        size = int.from_bytes(self.rfile.read(2), "big") if size == 126 else size
        mask = self.rfile.read(4)
        return bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size)))[1:]

    def carry(self, server, read, write):
        self.close_connection = True
        with contextlib.suppress(OSError):
            while True:
                from_server = server in select.select([server, self.connection], [], [])[0]
                if not (data := server.recv(16384) if from_server else read()):
                    return
                (write if from_server else server.sendall)(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(context=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def secure():
    context, certificate = _new_identity()
    with serving(context) as port:
        yield port, certificate


@pytest.fixture(scope="module")
def plain():
    with serving() as port:
        yield port


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def forwarded(plain, port, **more):
    api = Api("test", "test", partial(http.client.HTTPConnection, "127.0.0.1", plain, timeout=SECONDS), SECONDS)
    return forwarded_probe(api, {"namespace": "n", "pod": "p", "port": port, "server_name": "p.n.svc", **more})


def test_attempts_that_end_alike_are_counted(secure):
    port, certificate = secure
    (attempt,) = run_probe({"server": f"127.0.0.1:{port}", "samples": 3}, SECONDS)["attempts"]
    assert isinstance(attempt.pop("skew"), float)
    assert attempt == {"address": "127.0.0.1", "stage": "done", "certificate": certificate, "status": 401, "count": 3}


def test_a_failure_names_its_stage(plain, closed):
    attempts = [run_probe({"server": f"127.0.0.1:{port}"}, SECONDS)["attempts"][0] for port in (closed, plain)]
    assert [(attempt["stage"], attempt["reason"]) for attempt in attempts] == [("connect", "refused"), ("tls", "tls")]


def test_through_a_proxy(plain, secure):
    port, certificate = secure
    proxy, spec = urlsplit(f"http://127.0.0.1:{plain}"), {"server": f"127.0.0.1:{port}"}
    assert _fault_through(proxy, spec, SECONDS) is None
    assert "mismatch" in _fault_through(proxy, {**spec, "ca": certificate}, SECONDS)


def test_through_a_port_forward(plain, secure, closed):
    port, certificate = secure
    assert forwarded(plain, port) == {"attempts": [{"stage": "done", "certificate": certificate}]}
    (rejected,) = forwarded(plain, port, ca=certificate)["attempts"]
    assert (rejected["stage"], rejected["reason"]) == ("tls", "tls") and "mismatch" in rejected["detail"]
    refused = {"stage": "connect", "reason": "refused", "detail": "connect: connection refused"}
    assert forwarded(plain, closed) == {"attempts": [refused]}
