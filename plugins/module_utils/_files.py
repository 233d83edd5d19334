"""Bounded reads, edits as spans of characters, and writes that leave a file either old or new.

The controller sees a file only with its secrets masked. Masking keeps every length, so a span that is worked out
on the masked text fits the real one.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import re
import stat
from typing import Any, Iterable, NamedTuple, Sequence

from ._errors import InputError

LARGEST_FILE = 4 << 20
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def decode(data: bytes) -> str:
    """Text that encodes back to the same bytes, with any BOM and line ends."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def apply_edits(text: str, edits: Iterable[Sequence[Any]]) -> str:
    """Apply edits that were all worked out on `text`. Insertions at one offset keep their order."""
    pieces, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: (edit[0], edit[1])):
        if not position <= start <= end <= len(text):
            raise InputError("two edits overlap, or one lies outside the text")
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def read_text(path: str) -> str:
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise InputError(f"{path} is not a regular file")
        with open(descriptor, "rb", closefd=False) as stream:
            data = stream.read(LARGEST_FILE + 1)
    finally:
        os.close(descriptor)
    if len(data) > LARGEST_FILE:
        raise InputError(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MiB")
    return decode(data)


def digest(value: Any) -> str:
    """The hash by which a step recognises a file's text or an object's field. None stands for an absent one."""
    text = value if isinstance(value, str) else "\0" + json.dumps(value, sort_keys=True)
    return hashlib.sha256(encode(text)).hexdigest()


def write_text(path: str, text: str, new_mode: int = 0o600) -> None:
    """Replace a file by one rename. Its symlink, mode, owner, ACL and SELinux label stay."""
    try:
        _replace(os.path.realpath(path), text, new_mode)
    except OSError as error:
        error.filename = path  # A failed write names no file, and a failed open names the temporary one.
        raise


def _replace(path: str, text: str, new_mode: int) -> None:
    directory, name = os.path.split(path)
    # The kubelet ignores names that start with a dot, so this is safe even among the manifests.
    partial = os.path.join(directory, f".{name}.apiwire")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(partial)
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(encode(text))
            stream.flush()
            if os.path.exists(path):
                _copy_attributes(path, descriptor)
            else:
                os.fchmod(descriptor, new_mode)
            os.fsync(descriptor)
        os.rename(partial, path)
    except BaseException:
        os.unlink(partial)
        raise
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_attributes(path: str, descriptor: int) -> None:
    old = os.stat(path)
    os.fchown(descriptor, old.st_uid, old.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    try:
        # IMA and EVM values are hashes of the old content.
        for name in set(getattr(os, "listxattr", lambda _: [])(path)) - {"security.ima", "security.evm"}:
            os.setxattr(descriptor, name, os.getxattr(path, name))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
