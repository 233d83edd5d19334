"""Lead this host's etcd from a peer's old address to its new one, for as long as the member list has the old.

A member connects only to the URLs in that list, and the list changes only with a quorum. The relay passes TLS through,
so each member still checks the other's certificate: it must have the old address, which is asked for, and the new one,
which the connection comes from.

Nothing outlives this process. The relay is its threads, and the kernel removes an address that is no longer renewed.
"""

from __future__ import annotations

import contextlib
import socket
import threading
from typing import Iterator

from ._commands import run_command
from ._errors import StepError

LIFETIME = 10
_CONNECT = 3


@contextlib.contextmanager
def _borrowed(address: str) -> Iterator[None]:
    """With the scope `host`, it is never the source of a packet that leaves."""
    lease = ("scope", "host", "valid_lft", str(LIFETIME), "preferred_lft", str(LIFETIME))
    on_loopback, done = (f"{address}/32", "dev", "lo"), threading.Event()

    def renew() -> None:
        while not done.wait(LIFETIME / 4):
            with contextlib.suppress(StepError):
                run_command("ip", "address", "replace", *on_loopback, *lease)

    run_command("ip", "address", "replace", *on_loopback, *lease)
    renewal = threading.Thread(target=renew, daemon=True)
    renewal.start()
    try:
        yield
    finally:
        done.set()
        renewal.join()
        with contextlib.suppress(StepError):
            run_command("ip", "address", "delete", *on_loopback)


def _hang_up(*sockets: socket.socket) -> None:
    """Unlike closing, this wakes a thread that waits on the socket."""
    for connection in sockets:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    _hang_up(source, target)


def _forward(client: socket.socket, to: tuple[str, int]) -> None:
    with contextlib.suppress(OSError), client, socket.create_connection(to, _CONNECT) as peer:
        peer.settimeout(None)
        for end in (client, peer):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_copy, args=(peer, client), daemon=True)
        replies.start()
        _copy(client, peer)
        replies.join()


@contextlib.contextmanager
def relay(old: str, new: str, port: int) -> Iterator[None]:
    clients: list[socket.socket] = []

    def serve(listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, (source, _) = listener.accept()
                # A connection from this host has the same address at both ends. No other may pass for this host.
                if source == old:
                    clients.append(client)
                    threading.Thread(target=_forward, args=(client, (new, port)), daemon=True).start()
                else:
                    client.close()

    with _borrowed(old), socket.create_server((old, port)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        try:
            yield
        finally:
            # While the address is still there, so that etcd learns of it at once.
            _hang_up(listener, *clients)
