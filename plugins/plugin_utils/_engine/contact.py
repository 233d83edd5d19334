"""A run's first visit to each host, made so that silent hosts share one time-out.

A host that does not answer holds one of Ansible's few forks until SSH gives up. So the visit is made in a child
process, which can go on waiting after the fork has been handed to the next host.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import select
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Reply = dict[str, Any]
_LEAST_PATIENCE = 1.0
# Each costs two processes. Past this, a host keeps its fork.
_MOST_AT_ONCE = 250
_TURNED_AWAY = re.compile(r"exchange_identification|Connection (closed|reset) by")


class Contact:
    """Kept in files beside `path`, since each of Ansible's tasks is a new process."""

    def __init__(self, path: Path) -> None:
        self._path, self._reply = path, path.with_name(f"{path.name}.reply")
        self._waiting, self._slow = path.with_name("waiting"), path.with_name("slow")

    @property
    def was_tried(self) -> bool:
        return self._path.exists() or self._reply.exists()

    def note(self, reply: Reply) -> None:
        """Only the first counts: a host that is lost later in the run may come back."""
        if not self._path.exists():
            self._path.write_text(json.dumps(_without_time(reply) if reply.get("unreachable") else None))

    def try_aside(self, visit: Callable[[], Reply], is_connecting: Callable[[], bool]) -> bool:
        """Start the visit. False if the host is still silent after a while, so that its reply is taken later."""
        ended, running = os.pipe()
        with open(self._reply, "w") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            if os.fork() == 0:
                try:
                    started, reply = time.time(), visit()
                    self._learn(reply, time.time() - started)
                    json.dump({**reply, "at": time.time()}, record)
                    record.flush()
                finally:
                    # After an error the record is empty, so the visit is made again and that one reports it.
                    os._exit(0)
        os.close(running)
        with open(ended, "rb") as pipe:
            if not select.select([pipe], [], [], self._patience())[0] and self._has_room() and is_connecting():
                (self._waiting / self._path.name).touch()
                return False
        return True

    def _has_room(self) -> bool:
        self._waiting.mkdir(exist_ok=True)
        return len(os.listdir(self._waiting)) < _MOST_AT_ONCE

    def _learn(self, reply: Reply, seconds: float) -> None:
        """A host that was only slow sets the patience, or on a slow network every visit would run at once."""
        if (mark := self._waiting / self._path.name).exists():
            mark.unlink()
            if not reply.get("unreachable"):
                self._slow.mkdir(exist_ok=True)
                (self._slow / f"{seconds:.0f}").touch()

    def _patience(self) -> float:
        return max([_LEAST_PATIENCE, *(float(path.name) for path in self._slow.glob("*"))])

    def known_reply(self) -> Reply | None:
        """That of a visit made aside, which is waited for, or the failure of a host that has never answered."""
        if not self._reply.exists():
            return json.loads(self._path.read_text()) if self._path.exists() else None
        with open(self._reply) as record:
            fcntl.flock(record, fcntl.LOCK_SH)
            text = record.read()
        self._reply.unlink()
        reply: Reply | None = json.loads(text) if text else None
        # A bastion that sheds connections may have done so because of this crowd.
        return None if reply and reply.get("unreachable") and _TURNED_AWAY.search(reply["error"]) else reply


def _without_time(reply: Reply) -> Reply:
    return {key: value for key, value in reply.items() if key != "at"}


def bounded_arguments(given: str, ansible_timeout: int, seconds: int) -> str:
    """SSH arguments that give up on a dead host. kubespray's ansible.cfg would wait 100 times 300 s for one."""
    if not seconds:
        return given
    # ssh takes the first value of an option, so these two win and the last one yields.
    shorter = f" -o ConnectTimeout={seconds}" * (ansible_timeout > seconds)
    return f"-o ConnectionAttempts=1{shorter} {given} -o ServerAliveInterval={seconds}"
