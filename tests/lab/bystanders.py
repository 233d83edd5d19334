"""What a test puts around a light lab's API servers: proxies, clients, names, and servers that misbehave."""

import contextlib
import ctypes
import os
import signal
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG, Lab
from .system import LabError, run, wait_for, write

_CLONE_NEWNS, _CLONE_NEWNET, _MS_BIND, _MS_REC_PRIVATE = 0x20000, 0x40000000, 0x1000, 0x44000
NGINX, HAPROXY = "/etc/nginx/nginx.conf", "/etc/haproxy/haproxy.cfg"


def point_at(lab: Lab, address: str, nodes: Sequence[str] | None = None) -> None:
    """Replace the endpoint in these nodes' kubeconfigs, or else everywhere."""
    for node in nodes or lab.nodes:
        for path in [*lab.path(node, "/etc/kubernetes").glob("*.conf"), *lab.path(node).glob("root/.kube/config")]:
            path.write_text(path.read_text().replace(lab.endpoint, address))
    for place in () if nodes else (KUBEADM_CONFIG, KUBE_PROXY, CLUSTER_INFO):
        lab.replace_in_configmap(*place, lab.endpoint, address)


def proxy_config(path: str, port: int, upstreams: Sequence[str]) -> str:
    """In the shape that kubespray writes."""
    if path == HAPROXY:
        servers = "".join(f"  server s{number} {at}\n" for number, at in enumerate(upstreams))
        return (
            "global\n  maxconn 100\n  nbthread 1\n"
            "defaults\n  mode tcp\n  retries 0\n  timeout connect 5s\n  timeout client 1m\n  timeout server 1m\n"
            f"frontend kube_api_frontend\n  bind 127.0.0.1:{port}\n  default_backend kube_api_backend\n"
            f"backend kube_api_backend\n  balance roundrobin\n{servers}"
        )
    servers = "".join(f"    server {at};\n" for at in upstreams)
    return (
        "load_module /usr/lib/nginx/modules/ngx_stream_module.so;\nerror_log stderr notice;\nevents {}\n"
        f"stream {{\n  upstream kube_apiserver {{\n{servers}  }}\n"
        f"  server {{\n    listen 127.0.0.1:{port};\n    proxy_pass kube_apiserver;\n  }}\n}}\n"
    )


@contextlib.contextmanager
def program(argv: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> Iterator[subprocess.Popen]:
    """Keep a program running, and end it with its children."""
    with open(log, "a") as output:
        words, path = [str(word) for word in argv], {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        process = subprocess.Popen(
            words,
            env={**path, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        children = _children(process)
        process.kill()
        process.wait()
        for pid in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _children(process: subprocess.Popen) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
    return []


@contextlib.contextmanager
def local_proxy(lab: Lab, node: str, path: str, port: int, upstreams: Sequence[str]) -> Iterator[subprocess.Popen]:
    file = lab.path(node, path)
    write(file, proxy_config(path, port, upstreams))
    nginx = ["nginx", "-e", "stderr", "-c", file, "-g", f"daemon off; pid {lab.directory}/nginx-{port}.pid;"]
    with program(
        nginx if path == NGINX else ["haproxy", "-W", "-db", "-f", file], lab.directory / "proxy.log"
    ) as master:
        wait_for("the proxy", lambda: run("ss", "-Hltn", "src", f"127.0.0.1:{port}") and _children(master), pause=0.02)
        yield master


@contextlib.contextmanager
def server(address: str, serve: Callable[[socket.socket], None], pem: Path | None = None) -> Iterator[str]:
    """Call `serve` with each connection, after a TLS handshake if there is a certificate and key."""
    host, _, port = address.rpartition(":")
    context, accepted = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    if pem:
        context.load_cert_chain(pem)

    def answer(connection: socket.socket) -> None:
        with contextlib.suppress(OSError, threading.BrokenBarrierError):
            connection = context.wrap_socket(connection, server_side=True) if pem else connection
            accepted.append(connection)
            serve(connection)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server((host, int(port)), backlog=256) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield address
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for connection in accepted:
                connection.close()


@contextlib.contextmanager
def black_hole(address: str) -> Iterator[str]:
    """Like a firewall that drops: the kernel ignores connections to a listener whose queue is full."""
    host, _, port = address.rpartition(":")
    with socket.create_server((host, int(port)), backlog=0), socket.create_connection((host, int(port))):
        yield address


def with_etc(directory: Path, function: Callable[[], Any], offline: bool = False) -> Any:
    """Call it in a thread that has `directory` for /etc, and so resolves names as that node would. Needs root."""

    def enter() -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        if (
            libc.unshare(_CLONE_NEWNS | _CLONE_NEWNET * offline)
            or libc.mount(b"none", b"/", None, _MS_REC_PRIVATE, None)
            or libc.mount(os.fsencode(directory), b"/etc", None, _MS_BIND, None)
        ):
            raise LabError(f"cannot give a thread its own /etc: {os.strerror(ctypes.get_errno())}")

    with ThreadPoolExecutor(1, initializer=enter) as pool:
        return pool.submit(function).result()
