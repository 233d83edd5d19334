"""What preflight reads on a node, which may not be part of a cluster yet."""

from __future__ import annotations

import contextlib
import ipaddress
import sys
import time
from typing import Any

from ._layout import Layout
from ._probe import probe
from ._processes import LISTENING, pids, read_proc, socket_address, socket_table, sockets_of
from ._survey import own_addresses

_GATEWAY, _REJECT = 0x2, 0x200
_MOST_ROUTES = 2000


def _routes() -> list[dict[str, Any]]:
    found = []
    with contextlib.suppress(OSError):
        for row in map(str.split, read_proc("self", "net/route").splitlines()[1:]):
            address, mask = (ipaddress.ip_address(int(row[at], 16).to_bytes(4, sys.byteorder)) for at in (1, 7))
            found.append((f"{address}/{bin(int(mask)).count('1')}", row[0], int(row[3], 16)))
    with contextlib.suppress(OSError):
        for row in map(str.split, read_proc("self", "net/ipv6_route").splitlines()):
            found.append((f"{ipaddress.IPv6Address(int(row[0], 16))}/{int(row[1], 16)}", row[9], int(row[8], 16)))
    return [
        {"network": network, "device": device, "direct": not flags & _GATEWAY}
        for network, device, flags in found[:_MOST_ROUTES]
        if not flags & _REJECT and device not in ("lo", "*")
    ]


def _listeners(ports: list[int]) -> list[dict[str, Any]]:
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


def describe_network(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """This node's addresses and routes, who listens on `ports`, and its API server if it has one."""
    if layout.other_layout:
        return {"other_layout": layout.other_layout}
    found = {
        "addresses": own_addresses(),
        "routes": _routes(),
        "listeners": _listeners(spec["ports"]),
        "joined": "kubelet" in layout.kubeconfigs,
    }
    if not layout.own_server:
        return found
    flags = layout.api_server_flags[0]
    attempts = probe({"server": layout.own_server}, layout.seconds)["attempts"]
    api = {
        "address": flags.get("advertise-address"),
        "port": int(flags.get("secure-port", "6443")),
        "certificate": attempts[0].get("certificate"),
    }
    return {**found, "api": api}


def await_backends(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """Probe until each of the `wanted` certificates has been served, or `patience` runs out.

    A load balancer takes a backend into service only after several good health checks. Returns the last probe, with
    every certificate that was `seen`.
    """
    deadline = time.monotonic() + spec["patience"]
    seen: set[str] = set()
    while True:
        result = probe({"server": spec["server"], "samples": spec["samples"]}, layout.seconds)
        seen.update(attempt["certificate"] for attempt in result["attempts"] if "certificate" in attempt)
        if not result["addresses"] or (seen and seen >= set(spec["wanted"])) or time.monotonic() >= deadline:
            return {**result, "seen": sorted(seen)}
        time.sleep(0.5)
