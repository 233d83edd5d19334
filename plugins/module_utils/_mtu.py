"""Tell an MTU black hole from a server that says nothing: only the first lets smaller packets through."""

from __future__ import annotations

import socket
from functools import partial
from itertools import takewhile
from typing import Callable

from ._parallel import run_all

# Talks to the server over the connection that its argument makes, and raises if that fails.
Talk = Callable[[Callable[[], socket.socket]], None]
_SMALL = 1024
# What tunnels, clouds and jumbo frames usually leave of a link.
_USUAL = (1280, 1300, 1350, 1380, 1400, 1420, 1440, 1450, 1460, 1480, 1492, 1500, 8900, 8950)
# Enough that a load balancer with one silent backend does not look the same by chance.
_SMALL_TRIES, _FULL_TRIES = 6, 3


def _connect(address: str, port: int, mtu: int | None, seconds: float) -> socket.socket:
    family, headers = (socket.AF_INET6, 60) if ":" in address else (socket.AF_INET, 40)
    stream = socket.socket(family)
    try:
        if mtu:
            # The server is told of it too, so it limits the packets of both directions.
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mtu - headers)
        stream.settimeout(seconds)
        stream.connect((address, port))
    except OSError:
        stream.close()
        raise
    return stream


def passing_mtu(address: str, port: int, talk: Talk, seconds: float) -> int | None:
    """For a server whose connections stall: a size of packet that gets through, if full-size ones are the cause."""

    def errors(sizes: list[int | None]) -> list[Exception | None]:
        return run_all([partial(talk, partial(_connect, address, port, mtu, seconds)) for mtu in sizes], seconds)

    if any(errors([_SMALL] * _SMALL_TRIES)):
        return None
    # Side by side, so that a server which stalls and recovers treats all sizes alike.
    sizes = [_SMALL, *_USUAL]
    ended = errors([*[None] * _FULL_TRIES, *sizes])
    if not all(isinstance(error, (TimeoutError, socket.timeout)) for error in ended[:_FULL_TRIES]):
        return None
    passed = takewhile(lambda tried: tried[1] is None, zip(sizes, ended[_FULL_TRIES:]))
    return max((mtu for mtu, _ in passed), default=None)
