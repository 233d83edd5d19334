"""Find a static pod's containers in /proc, restart one, and prove that it came back.

Neither the API nor the container runtime is asked, so this works in an outage and with any runtime.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import NamedTuple

from ._commands import stop_processes
from ._errors import ApiwireError, StepError
from ._files import read_text
from ._journal import Action
from ._layout import Layout
from ._probe import probe
from ._processes import pids, read_proc, start_and_parent

# The kubelet mounts a file for the termination message into every container, from a path that names both.
_TERMINATION_LOG = re.compile(r"(?m)^\S+ \S+ \S+ \S*/pods/([\w-]+)/containers/([a-z0-9-]+)/\w+ ")
# A static pod's UID is a hash, unless its manifest gives one. The API server's UIDs have dashes.
_HASH = re.compile(r"[0-9a-f]{32}")
# How long a new container must have run to count as back.
LASTS = 10


class Container(NamedTuple):
    name: str
    mounts: frozenset[str]
    pid: int
    started: float
    # Its pod's UID.
    pod: str


def _is_static(layout: Layout, uid: str) -> bool:
    if _HASH.fullmatch(uid):
        return True
    for path in layout.manifests:
        with contextlib.suppress(OSError, ApiwireError):
            if uid in read_text(path):
                return True
    return False


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def running_containers(layout: Layout) -> list[Container]:
    """The running containers of this node's pods, each with its first process."""
    if layout.root != "/":
        return []
    own_mounts, own_pids = (os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "pid"))
    first: dict[str, tuple[float, int, int]] = {}
    for pid in pids():
        with contextlib.suppress(OSError):
            namespace = os.readlink(f"/proc/{pid}/ns/mnt")
            if namespace != own_mounts:
                started, parent = start_and_parent(pid)
                first[namespace] = min(first.get(namespace, (started, pid, parent)), (started, pid, parent))
    containers = []
    for started, pid, parent in sorted(first.values()):
        with contextlib.suppress(OSError):
            # A nested cluster's runtime has a PID namespace of its own.
            if os.readlink(f"/proc/{parent}/ns/pid") != own_pids:
                continue
            table = read_proc(pid, "mountinfo")
            if log := _TERMINATION_LOG.search(table):
                mounts = frozenset(_unescape(line.split(" ")[4]) for line in table.splitlines())
                containers.append(Container(log[2], mounts, pid, started, log[1]))
    return containers


def static_containers(layout: Layout) -> list[Container]:
    return [container for container in running_containers(layout) if _is_static(layout, container.pod)]


def _matching(layout: Layout, spec: Action) -> list[Container]:
    """Several pods may each have a container of one name, so it must have the mount too."""
    # The runtime follows the image's links, and most images link /var/run to /run.
    places = {spec["mount"], re.sub(r"^/var/run(?=/|$)", "/run", spec["mount"])}
    named = (container for container in static_containers(layout) if container.name == spec["container"])
    return [container for container in named if places & container.mounts]


def _written(spec: Action) -> float:
    return os.stat(spec["path"]).st_ctime


def restart_static_container(layout: Layout, spec: Action) -> None:
    """Stop it if it is older than the file. The kubelet then starts it again."""
    written = _written(spec)
    old = {container.pid for container in _matching(layout, spec) if container.started <= written}
    stop_processes(old, lambda: {container.pid for container in _matching(layout, spec)}, spec["grace"], 5)


def static_container_lasts(layout: Layout, spec: Action) -> None:
    """A container that started after the file was written is still running."""
    # A kubelet soon points its link at a newer file, so what counts then is the step's own start.
    written = min(_written(spec), spec["since"])
    if not any(written < container.started < time.time() - LASTS for container in _matching(layout, spec)):
        raise StepError(
            f"the container {spec['container']} of the static pod {spec['pod']} has not run for {LASTS} s "
            f"since {spec['path']} was written; see its log in /var/log/pods"
        )


def accepts_connections(layout: Layout, spec: Action) -> None:
    """Some node holds this virtual address. What answers behind it is proved apart."""
    attempts = probe({"server": spec["server"]}, layout.seconds)["attempts"]
    if all(attempt["stage"] in ("resolve", "connect") for attempt in attempts):
        raise StepError(f"{spec['server']} accepts no connection from this node: {attempts[0]['detail']}")
