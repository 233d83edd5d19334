"""Lends full labs to tests, one at a time, even across test runs and checkouts that share a directory."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from ..programs import find_programs, kubernetes_version
from .cluster import BUILT, FullLab
from .layout import REVISION


class Pool:
    """Builds a lab of each shape once, in `directory`, and keeps at most one of them running."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        self._held: FullLab | None = None

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until no other test uses the pool."""
        with open(self._directory / "lock", "w") as lock:
            # Waiting in a second lock stops the holder of the first from taking turn after turn.
            with open(self._directory / "queue", "w") as queue:
                fcntl.flock(queue, fcntl.LOCK_EX)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def lend(
        self,
        cp: int = 3,
        workers: int = 2,
        spare: int = 1,
        version: str | None = None,
        kind: type[FullLab] = FullLab,
        state: str = BUILT,
    ) -> FullLab:
        """A healthy lab, for the rest of the caller's turn."""
        release = kubernetes_version(find_programs(version))
        directory = self._directory / f"{kind.installer}-{release}-{cp}-{workers}-{spare}"
        lab = None
        for kept in self._labs():
            if kept.directory != directory:
                kept.machines.halt_all()
            elif (directory / "complete").exists() and kept.layout.revision >= REVISION:
                lab = kind.attach(directory)
            else:
                kept.down()
        if lab:
            lab.machines.plug_in()
        else:
            lab = kind(cp, workers, spare, version=version, directory=directory)
        self._hold(lab)
        lab.reset(state)
        return lab

    def release(self) -> None:
        """Let the lab power off, unless another test run is using it."""
        held = self._held
        self._hold(None)
        with open(self._directory / "lock", "w") as lock, contextlib.suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if held and not held.machines.has_power():
                held.machines.halt_all()

    def destroy(self) -> None:
        self._hold(None)
        with self.turn():
            for lab in self._labs():
                lab.down()

    def _labs(self) -> list[FullLab]:
        return [FullLab.attach(path.parent) for path in self._directory.glob("*/layout.json")]

    def _hold(self, lab: FullLab | None) -> None:
        if self._held:
            self._held.machines.unplug()
        self._held = lab
