"""Make a node-local nginx or haproxy load its file, whether it runs as a static pod or as a service."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import signal
from typing import Any

from ._errors import StepError
from ._layout import Layout
from ._processes import LISTENING, Process, Socket, find_processes, read_proc, socket_table, sockets_of

# Both start new workers and let the old ones finish their connections.
_RELOAD = {"nginx": signal.SIGHUP, "haproxy": signal.SIGUSR2}


def _takes_loopback(socket: Socket, port: int) -> bool:
    host = ipaddress.ip_address(socket.local[0])
    return socket.state == LISTENING and socket.local[1] == port and (host.is_loopback or host.is_unspecified)


def _family(layout: Layout, port: int) -> tuple[Process, list[Process]]:
    """The master of the proxy that listens on a port, and its workers. A node may run others, such as an ingress."""
    proxies = {process.pid: process for process in find_processes(layout.root) if process.name in _RELOAD}
    table = socket_table()
    for process in proxies.values():
        if any(_takes_loopback(at, port) for at in sockets_of(process.pid, table)):
            master = proxies.get(process.parent, process)
            return master, [worker for worker in proxies.values() if worker.parent == master.pid]
    raise StepError(f"no nginx or haproxy listens on port {port}")


def _is_mounted_alone(pid: int, path: str) -> bool:
    for line in read_proc(pid, "mountinfo").splitlines():
        point = line.split()[4]
        # Only a likely name is looked at, since looking at a dead network mount can hang.
        if point.endswith((".conf", ".cfg")):
            with contextlib.suppress(OSError):
                if os.path.samefile(f"/proc/{pid}/root{point}", path):
                    return True
    return False


def local_proxy_can_reload(layout: Layout, spec: dict[str, Any]) -> None:
    master, workers = _family(layout, spec["port"])
    if not workers:
        raise StepError(f"this {master.name} has no master process, so it cannot reload. Change {spec['path']} by hand")
    if _is_mounted_alone(master.pid, spec["path"]):
        raise StepError(
            f"{master.name} mounts {spec['path']} and not its directory, so it would never see a replaced file. "
            "Change it by hand, and restart the pod"
        )


def reload_local_proxy(layout: Layout, spec: dict[str, Any]) -> None:
    master, _ = _family(layout, spec["port"])
    os.kill(master.pid, _RELOAD[master.name])


def local_proxy_reloaded(layout: Layout, spec: dict[str, Any]) -> None:
    """A master that refuses its file keeps its old workers, and starts none."""
    master, workers = _family(layout, spec["port"])
    if not any(worker.started > spec["since"] - 0.05 for worker in workers):
        raise StepError(f"{master.name} has not loaded {spec['path']}; its log says why")
