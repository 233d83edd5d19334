"""Run blocking work side by side, so that dead addresses cost one time-out and not their sum."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable, Sequence, TypeVar

from ._errors import ApiwireError

T = TypeVar("T")
MOST_THREADS = 256
# The seconds that one reading may take.
LONGEST_READING = 300


def run_all(tasks: Sequence[Callable[[], T]], seconds: float) -> list[T | Exception]:
    """Each task's result or exception, in order. One still running after `seconds` gives a TimeoutError."""
    results: list[Any] = [TimeoutError(f"no result within {seconds:g} s")] * len(tasks)
    waiting = list(enumerate(tasks))[::-1]

    def work() -> None:
        while True:
            try:
                index, task = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = task()
            except Exception as error:
                results[index] = error

    # Daemon threads, because a name lookup cannot be interrupted and must not keep the process alive.
    threads = [threading.Thread(target=work, daemon=True) for _ in tasks[:MOST_THREADS]]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    waiting.clear()
    return list(results)


def within(seconds: float, task: Callable[[], T]) -> T:
    """Bound the whole of a task. A socket's own time-out starts again with every byte that arrives."""
    result = run_all([task], seconds)[0]
    if isinstance(result, Exception):
        raise result
    return result


def describe(error: BaseException) -> str:
    if isinstance(error, ApiwireError):
        return str(error)
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
