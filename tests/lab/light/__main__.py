"""Keeps a light lab running between commands: `PYTHONPATH=tests python -m lab.light up|down INVENTORY`."""

import argparse
import contextlib
import fcntl
import os
import sys
import time
import traceback
from pathlib import Path

from ..molecule import scenario_inventory
from ..system import LabError, wait_for, write
from .cluster import LightLab

LIFETIME = 3600


def _lock_path(inventory: Path) -> Path:
    # Ansible reads every file in an inventory directory, except those whose names start with a dot.
    return inventory.with_name(f".{inventory.name}.lock")


def _serve(inventory: Path, report: int) -> None:
    """Runs until the inventory is deleted. The lock lasts as long as this process."""
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    fcntl.flock(os.open(_lock_path(inventory), os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)
    with LightLab(cp=1, workers=1) as lab:
        write(inventory, scenario_inventory(lab, lab.programs / "kubectl"))
        os.close(report)
        deadline = time.monotonic() + LIFETIME
        while inventory.exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        inventory.unlink(missing_ok=True)


def up(inventory: Path) -> None:
    down(inventory)
    inventory.parent.mkdir(parents=True, exist_ok=True)
    hear, report = os.pipe()
    if os.fork() == 0:
        try:
            _serve(inventory, report)
        except BaseException:
            with contextlib.suppress(OSError):
                os.write(report, traceback.format_exc().encode())
        os._exit(0)
    os.close(report)
    with open(hear) as stream:
        if failure := stream.read():
            raise LabError(failure)


def down(inventory: Path) -> None:
    if not _lock_path(inventory).exists():
        return
    inventory.unlink(missing_ok=True)
    with open(_lock_path(inventory)) as lock:

        def has_ended() -> bool:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        wait_for("the lab to stop", has_ended, 300)
    _lock_path(inventory).unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m lab.light", description="A real API server, for up to an hour.")
    parser.add_argument("verb", choices=["up", "down"])
    parser.add_argument("inventory", type=Path, help="the file to write the lab's inventory to, ending in .json")
    arguments = parser.parse_args()
    try:
        (up if arguments.verb == "up" else down)(arguments.inventory.resolve())
    except LabError as error:
        sys.exit(f"lab: {error}")
