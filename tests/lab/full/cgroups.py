"""The lab's own cgroup subtree: one for each host, which systemd and kubelet take for the top of the hierarchy."""

import contextlib
import hashlib
import os
import shlex
import signal
from pathlib import Path
from typing import NamedTuple

from ..system import wait_for, write

# A cgroup competes for the CPU as a single process does. At that weight a whole cluster on a busy machine
# misses its lease renewals.
_CPU_SHARES = 8 * 1024


class Hierarchy(NamedTuple):
    name: str  # of its directory in /sys/fs/cgroup
    controllers: str  # empty for cgroup v2
    own: Path  # this process's cgroup


def hierarchies() -> list[Hierarchy]:
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        name = controllers.removeprefix("name=") or "unified"
        if (mount := Path("/sys/fs/cgroup", name)).is_dir():
            found.append(Hierarchy(name, controllers, mount / path.lstrip("/")))
    return found


class Cgroups:
    def __init__(self, record: Path) -> None:
        self._record = record

    def create(self, host: str) -> None:
        if not self._record.exists():
            name = "apiwire-lab-" + hashlib.sha256(bytes(self._record)).hexdigest()[:8]
            # Below the caller's cgroups, so that the machine's limits keep applying.
            write(self._record, "".join(f"{hierarchy.own / name}\n" for hierarchy in hierarchies()))
        for top in self._tops():
            _make(top)
            _make(top / host)
            if (top / "cpu.shares").exists():
                (top / "cpu.shares").write_text(str(_CPU_SHARES))

    def prefix(self, host: str) -> list[str]:
        """An argv prefix that moves a command into the host's cgroups."""
        moves = "".join(f"echo $$ >{shlex.quote(str(top / host / 'cgroup.procs'))}; " for top in self._tops())
        return ["sh", "-ec", moves + 'exec "$@"', "sh"]

    def pids(self, host: str) -> list[int]:
        found: list[int] = []
        for top in self._tops()[:1]:
            for members in _below(top / host, "cgroup.procs"):
                with contextlib.suppress(OSError):
                    found += map(int, members.read_text().split())
        return found

    def destroy(self, host: str = "") -> None:
        """End every process of one host, or of the whole lab, and remove the cgroups."""

        def removed() -> bool:
            for pid in self.pids(host):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # runc freezes a container while it changes its limits, and a frozen process does not die.
            for state in (path for top in self._tops() for path in _below(top / host, "freezer.state")):
                with contextlib.suppress(OSError):
                    state.write_text("THAWED")
            for top in reversed(self._tops()):
                for directory, _, _ in os.walk(top / host, topdown=False):
                    try:
                        os.rmdir(directory)
                    except OSError:
                        return False
            return True

        wait_for(f"the processes of {host or 'the lab'} to end", removed, 120, 0.1)

    def _tops(self) -> list[Path]:
        return [Path(line) for line in self._record.read_text().splitlines()] if self._record.exists() else []


def _below(top: Path, name: str) -> list[Path]:
    """The control file of that name in a cgroup and in all below it, if the hierarchy has such files."""
    return [Path(directory, name) for directory, _, _ in os.walk(top)] if (top / name).exists() else []


def _make(path: Path) -> None:
    if not path.exists():
        path.mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (path / setting).exists():
                (path / setting).write_text((path.parent / setting).read_text())
