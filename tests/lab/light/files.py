"""Puts a directory tree back as it was."""

import os
import shutil
from pathlib import Path


def restore_tree(saved: Path, live: Path) -> list[Path]:
    """Make `live` equal to `saved`, and return the files that had to be rewritten.

    Each goes in by one rename, because an API server stops watching a certificate whose path was ever absent.
    """
    live.mkdir(exist_ok=True)
    shutil.copymode(saved, live)
    for entry in live.iterdir():
        original = saved / entry.name
        if not os.path.lexists(original) or _is_directory(original) != _is_directory(entry):
            shutil.rmtree(entry) if _is_directory(entry) else entry.unlink()
    rewritten = []
    for original in saved.iterdir():
        entry = live / original.name
        if _is_directory(original):
            rewritten += restore_tree(original, entry)
        elif not os.path.lexists(entry) or _describe(original) != _describe(entry):
            shutil.copy(original, live / ".restoring", follow_symlinks=False)
            (live / ".restoring").replace(entry)
            rewritten.append(entry)
    return rewritten


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _describe(path: Path) -> tuple[int, object]:
    if path.is_symlink():
        return 0, path.readlink()
    return path.stat().st_mode, path.read_bytes() if os.access(path, os.R_OK) else None
