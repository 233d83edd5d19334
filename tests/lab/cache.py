"""What is fetched or built once, and shared by every lab and checkout."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from .system import LabError


def cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "apiwire-lab")
    path = Path(os.environ.get("APIWIRE_LAB_CACHE") or default).resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The directory that `build` makes. Other callers wait for it, and a build that was cut short starts again."""
    prefix = cache_directory() / name
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            build(prefix)
            (prefix / "complete").touch()
    return prefix


def from_conda_forge(name: str, specs: Sequence[str], alternative: str = "") -> Path:
    """The prefix of an environment that has the packages. `alternative` tells the user how to do without."""

    async def install(prefix: Path) -> None:
        import rattler  # not needed by those who bring their own programs

        try:
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, target_prefix=prefix, show_progress=False)
        except Exception as error:  # rattler's errors share no base class
            advice = f" (or {alternative})" if alternative else ""
            raise LabError(f"cannot fetch {name}{advice}: {error}") from error

    return cached(name, lambda prefix: asyncio.run(install(prefix)))
