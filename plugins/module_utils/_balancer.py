"""What a node can tell of a load balancer: whether it calls here, and what it does to an idle stream."""

from __future__ import annotations

import contextlib
import http.client
import re
import socket
import time
from collections import Counter
from functools import partial
from typing import Any, Iterable, TypedDict

from ._api import node_api
from ._commands import run_command
from ._layout import Layout
from ._parallel import describe, run_all

# Every kubelet may watch Services, and none has this name, so the API server sends nothing until the watch ends.
# With no version it would wait for its cache to catch up, and might give up.
_SILENT_WATCH = "/api/v1/services?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dapiwire.idle"
# client-go's. They keep a firewall's or a NAT's state alive, and do nothing for a proxy.
_KEEPALIVE = 30


class Callers(TypedDict):
    # By source address, the connections to the port that are open, and those that have just ended.
    open: dict[str, int]
    ended: dict[str, int]


class IdleWatch(TypedDict, total=False):
    # It could not be started, and has no other key.
    error: str
    # finished, if the API server's own end of it arrived. Else closed, or dropped if nothing arrived at all.
    ended: str
    # Seconds from the start of the reading until it began, and from then until it ended.
    began: float
    lasted: float


def count_callers(table: str, own: Iterable[str]) -> Callers:
    """`table` is the output of `conntrack -L`, in which a connection's original direction comes first."""
    local, lines = set(own), re.findall(r"(?m)^.*? (\S+) src=(\S+) dst=(\S+)", table)
    answered = [(state, source) for state, source, target in lines if target in local and "SYN" not in state]
    return {
        "open": dict(Counter(source for state, source in answered if state == "ESTABLISHED")),
        "ended": dict(Counter(source for state, source in answered if state != "ESTABLISHED")),
    }


def callers(spec: dict[str, Any], own: Iterable[str]) -> Callers:
    """Unlike the table of sockets, connection tracking still has the health checks of the last seconds."""
    table = run_command("conntrack", "-L", "-f", spec["family"], "-p", "tcp", "--dport", str(spec["port"]), seconds=30)
    return count_callers(table, own)


def _watch(layout: Layout, server: str, spec: dict[str, Any], delay: float) -> IdleWatch:
    started = time.monotonic()
    time.sleep(delay)
    with contextlib.closing(node_api(server, spec["credential"], layout.seconds).connect()) as connection:
        connection.request("GET", f"{_SILENT_WATCH}&timeoutSeconds={spec['idle']}", headers={"User-Agent": "apiwire"})
        stream, response = connection.sock, connection.getresponse()
        if response.status != 200:
            return {"error": f"a watch gets HTTP {response.status}"}
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE)
        stream.settimeout(spec["idle"] + layout.seconds)
        began = time.monotonic()
        try:
            response.read()
            ended = "finished"
        except (TimeoutError, socket.timeout):
            ended = "dropped"
        except (OSError, http.client.HTTPException):
            ended = "closed"
        return {"ended": ended, "began": round(began - started, 1), "lasted": round(time.monotonic() - began, 1)}


def idle_watches(layout: Layout, spec: dict[str, Any]) -> dict[str, list[IdleWatch]]:
    """Keep watches silent for `idle` seconds: through `server`, one after each of the `delays`, and to `direct`."""
    tasks = [partial(_watch, layout, spec["server"], spec, delay) for delay in spec["delays"]]
    tasks.append(partial(_watch, layout, spec["direct"], spec, 0))
    results = run_all(tasks, max(spec["delays"]) + spec["idle"] + 4 * layout.seconds)
    watches = [IdleWatch(error=describe(result)) if isinstance(result, Exception) else result for result in results]
    return {"through": watches[:-1], "direct": watches[-1:]}
