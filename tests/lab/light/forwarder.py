"""A round-robin TCP load balancer."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _Port:
    backends: deque[str]
    listener: asyncio.Server | None = None
    clients: set[asyncio.StreamWriter] = field(default_factory=set)


class Forwarder:
    """Listens on every one of `hosts`, from a thread of its own."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = list(hosts)
        self._ports: dict[int, _Port] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @property
    def ports(self) -> list[int]:
        return list(self._ports)

    def open(self, port: int, backends: Sequence[str]) -> None:
        """Serve `port`. If it is open already, new connections go to the new backends."""
        self._call(self._open(port, backends))

    def close(self, port: int) -> None:
        """Stop listening and cut live connections: a graceful close would hide clients that have not moved."""
        self._call(self._close(port))

    def stop(self) -> None:
        for port in self.ports:
            self.close(port)
        self._call(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self, number: int, backends: Sequence[str]) -> None:
        if number in self._ports:
            self._ports[number].backends = deque(backends)
            return
        port = _Port(deque(backends))
        port.listener = await asyncio.start_server(lambda r, w: _serve(port, r, w), self._hosts, number)
        self._ports[number] = port

    async def _close(self, number: int) -> None:
        port = self._ports.pop(number)
        assert port.listener
        port.listener.close()
        for client in port.clients:
            client.transport.abort()

    async def _finish(self) -> None:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=5)


async def _serve(port: _Port, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    port.clients.add(writer)
    backends = list(port.backends)
    port.backends.rotate(-1)
    try:
        for backend in backends:
            host, _, number = backend.rpartition(":")
            try:
                far_reader, far_writer = await asyncio.open_connection(host, int(number))
            except OSError:
                continue  # like haproxy's redispatch
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
            return
    finally:
        port.clients.discard(writer)
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
