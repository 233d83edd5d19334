"""What preflight does on a node, which may not be in a cluster yet: read it, and listen on the API server's port.

The listener speaks TLS and answers every request with 200, which satisfies a load balancer's health check. Its
certificate tells callers which node they reached. It writes no file, and ends by itself if the run dies.
"""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from typing import Any, TypedDict

from ._credentials import load_pair
from ._errors import ApiwireError
from ._files import CERTIFICATE
from ._layout import Layout
from ._probe import run_probe
from ._processes import LISTENING, pids, read_proc, socket_address, socket_table, sockets_of
from ._survey import own_addresses

_LONGEST_LIFE = 3600
_MOST_CLIENTS = 200
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"
_GATEWAY, _REJECT = 0x2, 0x200
_MOST_ROUTES = 2000


class NetworkRequest(TypedDict):
    ports: list[int]


class ListenRequest(TypedDict):
    bind: str
    port: int
    lease: float


class BackendsRequest(TypedDict):
    server: str
    samples: int
    certificates: list[str]
    patience: float


class Route(TypedDict):
    network: str
    device: str
    # It has no gateway.
    direct: bool


class Listener(TypedDict):
    address: str
    port: int
    program: str


class ApiServer(TypedDict):
    address: str | None
    port: int
    certificate: str | None


class _BareNetwork(TypedDict):
    addresses: list[str]
    routes: list[Route]
    listeners: list[Listener]
    joined: bool


class Network(_BareNetwork, total=False):
    api: ApiServer


def _running(port: int) -> list[int]:
    own_network, running = os.readlink("/proc/self/ns/net"), []
    for pid in pids():
        with contextlib.suppress(OSError):
            # A process that has ended has no namespace.
            if read_proc(pid, "comm").strip() == _title(port) and os.readlink(f"/proc/{pid}/ns/net") == own_network:
                running.append(pid)
    return running


def _title(port: int) -> str:
    return f"apiwire:{port}"


def stop_listening(spec: ListenRequest) -> dict[str, bool]:
    """End the listener on `port`, and say whether there was one."""
    running = _running(spec["port"])
    for pid in running:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + 10
    while running and _running(spec["port"]):
        if time.monotonic() > deadline:
            raise ApiwireError(f"the process {_title(spec['port'])} did not end")
        time.sleep(0.02)
    return {"stopped": bool(running)}


def _new_identity() -> tuple[ssl.SSLContext, str]:
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -keyout /dev/stdout"
    try:
        done = subprocess.run(
            [*command.split(), "-subj", "/CN=apiwire preflight"], capture_output=True, text=True, timeout=60, input=""
        )
    except FileNotFoundError:
        raise ApiwireError("openssl is not installed") from None
    context, certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), CERTIFICATE.findall(done.stdout)
    if done.returncode or not certificates or not load_pair(context, certificates[0] + "\n", done.stdout):
        raise ApiwireError(f"openssl made no certificate: {done.stderr.strip()[-200:]}")
    return context, ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(certificates[0].strip()))


def _bind(address: str, port: int) -> socket.socket:
    """As the API server binds: a wildcard of either family covers both."""
    if address in ("", "0.0.0.0", "::") and socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    address = "" if address == "::" else address
    return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)


def listen(spec: ListenRequest) -> dict[str, Any]:
    """Listen on `bind` and `port` until stopped, or until no probe of ours has come for `lease` seconds."""
    stop_listening(spec)  # A run that was killed may have left one.
    try:
        server = _bind(spec["bind"], spec["port"])
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return {"taken": True}
        raise
    with server:
        context, certificate = _new_identity()
        if child := os.fork():
            os.waitpid(child, 0)
            return {"certificate": certificate}
        try:
            _detach(server, spec["port"])
            _serve(server, context, spec["lease"])
        finally:
            os._exit(0)


def _detach(server: socket.socket, port: int) -> None:
    """Let go of the session and of every other descriptor, or SSH would wait for this process."""
    with open("/proc/self/comm", "w") as title:
        title.write(_title(port))
    os.setsid()
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in (null, server.fileno()):
            os.dup2(null, descriptor)
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LONGEST_LIFE)


def _serve(server: socket.socket, context: ssl.SSLContext, lease: float) -> None:
    ends, places = [time.monotonic() + lease], threading.Semaphore(_MOST_CLIENTS)

    def answer(client: socket.socket) -> None:
        client.settimeout(10)
        with contextlib.suppress(OSError), client, context.wrap_socket(client, server_side=True) as secure:
            # Health checks come for ever, so they must not keep the listener alive.
            if b"User-Agent: apiwire" in secure.recv(8192):
                ends[0] = time.monotonic() + lease
            secure.sendall(_ANSWER)
        places.release()

    server.settimeout(0.5)
    while time.monotonic() < ends[0]:
        if places.acquire(timeout=0.5):
            try:
                threading.Thread(target=answer, args=(server.accept()[0],), daemon=True).start()
            except OSError:
                places.release()


def _routes() -> list[Route]:
    routes = []
    with contextlib.suppress(OSError):
        for row in map(str.split, read_proc("self", "net/route").splitlines()[1:]):
            address, mask = (ipaddress.ip_address(int(row[at], 16).to_bytes(4, sys.byteorder)) for at in (1, 7))
            routes.append((f"{address}/{bin(int(mask)).count('1')}", row[0], int(row[3], 16)))
    with contextlib.suppress(OSError):
        for row in map(str.split, read_proc("self", "net/ipv6_route").splitlines()):
            routes.append((f"{ipaddress.IPv6Address(int(row[0], 16))}/{int(row[1], 16)}", row[9], int(row[8], 16)))
    return [
        {"network": network, "device": device, "direct": not flags & _GATEWAY}
        for network, device, flags in routes[:_MOST_ROUTES]
        if not flags & _REJECT and device not in ("lo", "*")
    ]


def _listeners(ports: list[int]) -> list[Listener]:
    table = {
        inode: row
        for inode, row in socket_table().items()
        if row[3] == LISTENING and socket_address(row[1])[1] in ports
    }
    programs = {socket_address(row[1]): "" for row in table.values()}
    for pid in pids() if table else []:
        with contextlib.suppress(OSError):
            for entry in sockets_of(pid, table):
                programs[entry.local] = read_proc(pid, "comm").strip()
    return [{"address": address, "port": port, "program": name} for (address, port), name in programs.items()]


def describe_network(layout: Layout, spec: NetworkRequest) -> dict[str, Any]:
    """This node's addresses and routes, who listens on `ports`, and its API server if it has one."""
    if layout.other_layout:
        return {"other_layout": layout.other_layout}
    network: Network = {
        "addresses": own_addresses(),
        "routes": _routes(),
        "listeners": _listeners(spec["ports"]),
        "joined": "kubelet" in layout.kubeconfigs,
    }
    if layout.own_server:
        flags = layout.api_server_flags[0]
        attempts = run_probe({"server": layout.own_server}, layout.seconds)["attempts"]
        network["api"] = {
            "address": flags.get("advertise-address"),
            "port": int(flags.get("secure-port", "6443")),
            "certificate": attempts[0].get("certificate"),
        }
    return dict(network)


def await_backends(layout: Layout, spec: BackendsRequest) -> dict[str, Any]:
    """Probe until each of the `certificates` has been served, or `patience` runs out.

    A load balancer takes a backend into service only after several good health checks. Returns the last probe, with
    every certificate that was `seen`.
    """
    deadline = time.monotonic() + spec["patience"]
    seen: set[str] = set()
    while True:
        result = run_probe({"server": spec["server"], "samples": spec["samples"]}, layout.seconds)
        seen.update(attempt["certificate"] for attempt in result["attempts"] if "certificate" in attempt)
        if not result["addresses"] or (seen and seen >= set(spec["certificates"])) or time.monotonic() >= deadline:
            return {**result, "seen": sorted(seen)}
        time.sleep(0.5)
