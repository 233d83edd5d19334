"""Keep two runs from interleaving on a node.

The lock is a lease: it lapses unless its run keeps renewing it, so a dead run blocks nobody for long. Every call
checks it again, so a run that has lost its lock stops. A run can renew it only where it is at work, so on a
control-plane node it asks for longer (`away`). Only a run that finds it idle on every node takes that over early.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
import time
from typing import Any, Iterator

from ._errors import ApiwireError, StepError
from ._journal import load_record, save_record

LIFETIME = 90
RENEWAL = 15
_FIELDS = ("id", "job", "holder", "token", "process")


def _path(state_dir: str) -> str:
    return os.path.join(state_dir, "lock.json")


def current_lock(state_dir: str) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ApiwireError, TypeError):
        lock = load_record(_path(state_dir))
        age = abs(time.time() - os.stat(_path(state_dir)).st_mtime)
        if lock and lock.keys() >= set(_FIELDS) and (left := LIFETIME + lock.get("away", 0) - age) > 0:
            return {**lock, "lapses_in": round(left), "idle": age >= LIFETIME}
    return None


def held_message(lock: dict[str, Any]) -> str:
    sooner = f", or for a run on every node once it has been idle for {LIFETIME} s" if lock.get("away") else ""
    return (
        f"{lock['holder']} holds the lock for {lock['job']} run {lock['id']}. If that run is dead, the lock lapses in "
        f"{lock['lapses_in']} s{sooner}; to clear it now, add -e apiwire_break_lock={lock['id']}"
    )


@contextlib.contextmanager
def locked(state_dir: str, run: dict[str, Any], release: bool) -> Iterator[None]:
    """Take or renew the lock for one call. `run["breaks"]` lists the tokens of locks that it may take over."""
    os.makedirs(state_dir, 0o700, exist_ok=True)
    descriptor = os.open(state_dir, os.O_RDONLY)
    stop = threading.Event()
    try:
        _wait_for_turn(descriptor, state_dir, run)
        lock = current_lock(state_dir) or {}
        if lock.get("token") != run["token"] or lock.get("away", 0) < run.get("away", 0):
            save_record(_path(state_dir), {key: run[key] for key in (*_FIELDS, "away") if key in run})
        threading.Thread(target=_renew, args=(_path(state_dir), stop), daemon=True).start()
        try:
            yield
        finally:
            if release:
                os.unlink(_path(state_dir))
    finally:
        stop.set()
        os.close(descriptor)


def _wait_for_turn(descriptor: int, state_dir: str, run: dict[str, Any]) -> None:
    # A step goes on after its controller has died, and must end before another run starts here.
    deadline = time.monotonic() + run["step_timeout"]
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            busy = False
        except BlockingIOError:
            busy = True
        lock = current_lock(state_dir)
        if lock and lock["token"] not in (run["token"], *run["breaks"]):
            raise StepError(held_message(lock))
        if not busy:
            return
        if time.monotonic() > deadline:
            raise StepError("a step of another run is still at work on this node")
        time.sleep(0.2)


def _renew(path: str, stop: threading.Event) -> None:
    while True:
        with contextlib.suppress(OSError):
            os.utime(path)  # Unlike a write, this works on a full disk.
        if stop.wait(RENEWAL):
            return
