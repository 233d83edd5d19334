"""Edited is not loaded: a process keeps the server that it read when it started."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils._errors import InputError
from .._address import Address, parse_server
from .._cluster.cluster import Cluster
from .._cluster.copies import Copy, Use, copies
from .._cluster.node import Node
from .._cluster.targets import misplaced
from .._steps.reload import PROCESSES, Restart
from ._model import ERROR, UNKNOWN, Finding, Layer, rule

# A process may take this long to make its first connection.
_STARTING = 15


def _dialled_by_proxy(process: dict[str, Any]) -> dict[Address, list[str]]:
    try:
        return {parse_server(host): codes for host, codes in (process.get("metrics") or {}).get("requests", {}).items()}
    except InputError:
        return {}


def _stale(cluster: Cluster, copy: Copy, address: Address, node: Node, process: dict[str, Any]) -> str | None:
    """What the process uses in place of the written server."""
    if dialled := _dialled_by_proxy(process):
        return None if address in dialled else ", ".join(one.url for one in dialled)
    peers = {Address(*peer) for peer in process["connections"]}
    if any(Address(ip, address.port) in peers for ip in cluster.reach(node.name, address).addresses):
        return None
    if copy.use is Use.NODE and node.files[copy.subject]["changed"] < process["started"]:
        return None  # It has loaded this file. If it cannot connect, the cause lies elsewhere.
    # Through a proxy, its connections say nothing of its server.
    return None if any(name.lower() == "https_proxy" for name in process["env"]) else "no connection to it"


@rule(Layer.PROCESS, "not-loaded")
def processes_use_what_is_written(cluster: Cluster) -> Iterator[Finding]:
    for copy in copies(cluster):
        if copy.client not in PROCESSES or not copy.address or copy in misplaced(cluster):
            continue
        for host in copy.hosts:
            node = cluster.nodes[host]
            process = None if copy.client in node.not_running else node.process(copy.client)
            if not process or not cluster.reach(host, copy.address, copy.credential, copy.server_name).works:
                continue
            found = _stale(cluster, copy, copy.address, node, process)
            if found and not _dialled_by_proxy(process) and node.survey["time"] - process["started"] < _STARTING:
                cause = f"The {copy.client} has only just started, and has not connected yet."
                yield Finding("not-loaded", UNKNOWN, copy.subject, cause, "Run again in a moment.", [host])
            elif found:
                yield Finding(
                    "not-loaded",
                    ERROR,
                    copy.subject,
                    f"The value is right, but the running {copy.client} has not loaded it.",
                    f"Restart the {copy.client} on these nodes.",
                    [host],
                    expected=copy.address.url,
                    found=found,
                    remedies=[Restart(copy, host)],
                )
