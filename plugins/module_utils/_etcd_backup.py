"""Save an etcd member's data before a change. The copy holds every Secret, so it is private and stays on its host."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from typing import Iterator

from ._api import ApiError
from ._errors import StepError
from ._etcd_client import Etcd
from ._etcd_settings import Instance

_HASH_SIZE = hashlib.sha256().digest_size
# The disk may be etcd's own, which needs room for its next write-ahead log.
_SPARE = 256 << 20


def backup_directory(state_dir: str) -> str:
    return os.path.join(state_dir, "etcd")


def _files(directory: str) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _check_room(directory: str, size: int) -> None:
    free = shutil.disk_usage(directory).free
    if free < size + _SPARE:
        raise StepError(
            f"a copy of etcd's data needs {(size + _SPARE) >> 20} MiB in {directory}, which has {free >> 20} MiB free. "
            "Free some space, or choose another disk with apiwire_state_dir"
        )


def _save_snapshot(etcd: Etcd, path: str) -> None:
    checksum, tail = hashlib.sha256(), b""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        for chunk in etcd.snapshot():
            stream.write(chunk)
            tail += chunk
            checksum.update(tail[:-_HASH_SIZE])
            tail = tail[-_HASH_SIZE:]
    if checksum.digest() != tail:
        raise ApiError("etcd's snapshot does not match its checksum")


def _copy_files(source: str, database: str, path: str) -> None:
    """With the write-ahead log, which can hold commits that the database does not have yet."""
    before = os.stat(database).st_mtime_ns
    shutil.copytree(source, os.path.join(path, "member"))
    if os.stat(database).st_mtime_ns != before:
        raise StepError(f"etcd gives no snapshot, and wrote to {database} while that was copied")


def save_data(instance: Instance, state_dir: str, name: str, seconds: float) -> str:
    """Returns the path: NAME/snapshot.db from a member that serves, or else a copy of its files in NAME/member.

    What was saved under this name before is kept.
    """
    directory, source = backup_directory(state_dir), os.path.join(instance.data_dir, "member")
    path, partial = os.path.join(directory, name), os.path.join(directory, ".partial")
    if os.path.exists(path):
        return path
    database = os.path.join(source, "snap", "db")
    if not os.path.isfile(database):
        raise StepError(f"{database} is missing, so etcd's data cannot be saved")
    os.makedirs(directory, 0o700, exist_ok=True)
    shutil.rmtree(partial, ignore_errors=True)
    _check_room(directory, os.path.getsize(database))
    os.mkdir(partial, 0o700)
    try:
        try:
            _save_snapshot(Etcd(instance, seconds), os.path.join(partial, "snapshot.db"))
        except ApiError:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(partial, "snapshot.db"))
            _check_room(directory, sum(map(os.path.getsize, _files(source))))
            _copy_files(source, database, partial)
        for file in _files(partial):
            _sync(file)
        os.rename(partial, path)
        _sync(directory)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return path
