"""Run a command for a step, or stop processes."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from typing import Callable

from ._errors import StepError


def run_command(*argv: str, seconds: int = 60) -> str:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StepError(f"`{' '.join(argv)}` could not be run: {error}") from None
    if done.returncode:
        raise StepError(f"`{' '.join(argv)}` failed: {(done.stderr or done.stdout).strip()[:500]}")
    return done.stdout


def stop_processes(pids: set[int], running: Callable[[], set[int]], grace: int, killed: int) -> None:
    """Wait `grace` seconds after SIGTERM, and `killed` after SIGKILL, for them to leave those that are `running`."""
    # A container's first process ignores SIGTERM unless it has a handler.
    for stop, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, killed)):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, stop)
        deadline = time.monotonic() + seconds
        while pids and time.monotonic() < deadline:
            time.sleep(0.2)
            pids = pids & running()
