"""Running programs, writing files and waiting, with errors that say what went wrong."""

import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


class LabError(Exception):
    """The lab could not do what was asked."""


def run(*argv: object, input: str | None = None, env: Mapping[str, str] | None = None, via: Sequence[str] = ()) -> str:
    """Return a command's standard output, or raise LabError with all that it said. `via` is a prefix that it omits."""
    words = [str(word) for word in argv]
    done = subprocess.run([*via, *words], capture_output=True, text=True, input=input or "", env=env)
    if done.returncode:
        raise LabError(f"{' '.join(words)[-400:]} exited {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def wait_for(what: str, check: Callable[[], T], seconds: float = 60, pause: float = 0.2) -> T:
    """Return the first true result of `check`. A LabError from it counts as "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        detail = ""
        try:
            if result := check():
                return result
        except LabError as error:
            detail = f": {error}"
        if time.monotonic() > deadline:
            raise LabError(f"timed out waiting for {what}{detail}")
        time.sleep(pause)


def in_parallel(action: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(action, items))
