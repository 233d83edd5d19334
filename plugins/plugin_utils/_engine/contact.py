"""A run's first connection to each host, made so that silent hosts share one time-out.

A host that does not answer holds one of Ansible's few forks until SSH gives up. So the connection is made in a child
process, which goes on waiting after the fork has been handed to the next host.
"""

from __future__ import annotations

import fcntl
import os
import re
import select
from collections.abc import Callable
from pathlib import Path

# About what the visit of a healthy node takes.
_PATIENCE = 1.0
# Each costs two processes. Past this, a host keeps its fork.
_MOST_AT_ONCE = 250
_SILENCE = re.compile(r"timed out|No route to host|is unreachable|Host is down", re.IGNORECASE)
_TURNED_AWAY = re.compile(r"exchange_identification|Connection (closed|reset) by")


class Contact:
    """Kept in a file, which is locked until the attempt ends and then holds the error, if there was one."""

    def __init__(self, path: Path) -> None:
        self._path, self._under_way = path, path.with_name("connecting")

    @property
    def was_tried(self) -> bool:
        return self._path.exists()

    def note(self, error: str = "") -> None:
        """Only the first counts: a host that is lost later in the run may come back."""
        if not self.was_tried:
            self._path.write_text(error)

    def failure(self) -> str:
        """Waits for an attempt that is under way."""
        if not self.was_tried:
            return ""
        with open(self._path) as record:
            fcntl.flock(record, fcntl.LOCK_SH)
            return record.read()

    def try_aside(self, connect: Callable[[], str]) -> bool:
        """Start `connect`, which returns its error, and say whether it ended soon."""
        self._under_way.mkdir(exist_ok=True)
        patience = _PATIENCE if len(os.listdir(self._under_way)) < _MOST_AT_ONCE else None
        ended, running = os.pipe()
        with open(self._path, "w") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            if os.fork() == 0:
                try:
                    (mark := self._under_way / self._path.name).touch()
                    record.write(_lasting(connect()))
                    record.flush()
                    mark.unlink()
                finally:
                    # On any other error the record stays empty, and the visit itself meets it and reports it.
                    os._exit(0)
        os.close(running)
        with open(ended, "rb") as pipe:
            return bool(select.select([pipe], [], [], patience)[0])


def _lasting(error: str) -> str:
    """A bastion that sheds connections may have done so because of this crowd, so that host gets its visit."""
    return "" if _TURNED_AWAY.search(error) and not _SILENCE.search(error) else error


def bounded_arguments(given: str, ansible_timeout: int, seconds: int) -> str:
    """SSH arguments that give up on a dead host. kubespray's ansible.cfg would wait 100 times 300 s for one."""
    if not seconds:
        return given
    # ssh takes the first value of an option, so these two win and the last one yields.
    shorter = f" -o ConnectTimeout={seconds}" * (ansible_timeout > seconds)
    return f"-o ConnectionAttempts=1{shorter} {given} -o ServerAliveInterval={seconds}"
