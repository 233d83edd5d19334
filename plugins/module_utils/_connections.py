"""Who on this node is still connected to an address, in any network namespace."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ._layout import Layout
from ._probe import host_and_port, peers_for
from ._processes import ESTABLISHED, pids, read_proc, socket_table, sockets_of


def connections_to(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    host, port = host_and_port(spec["server"])
    peers = {(address, port) for address in peers_for(host, layout.seconds)}
    tables: dict[str, dict[str, list[str]]] = {}
    found = []
    for pid in set(pids()) - {os.getpid()}:
        with contextlib.suppress(OSError):
            network = os.readlink(f"/proc/{pid}/ns/net")
            if network not in tables:
                tables[network] = socket_table(pid)
            count = sum(at.state == ESTABLISHED and at.remote in peers for at in sockets_of(pid, tables[network]))
            if count:
                found.append({"process": read_proc(pid, "comm").strip(), "pid": pid, "count": count})
    return {"connections": found, "addresses": sorted(address for address, _ in peers)}
