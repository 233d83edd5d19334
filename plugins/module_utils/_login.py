"""The home of the user whom Ansible logged in as, before it became root."""

from __future__ import annotations

import contextlib
import os
import pwd

from ._processes import read_proc

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "autofs", "ceph", "lustre", "afs", "fuse.")


def is_shared(path: str, mounts: str) -> bool:
    """Whether it lies on a network file system, by the text of /proc/mounts."""
    types = {words[1]: words[2] for words in map(str.split, mounts.splitlines()) if len(words) > 2}
    above = [point for point in types if f"{path}/".startswith(point.rstrip("/") + "/")]
    return bool(above) and types[max(above, key=len)].startswith(_NETWORK_FILE_SYSTEMS)


def login_home() -> str | None:
    """None for root, and for a home that is not this node's own: every node would edit the same file."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        # sudo names the user, and under su the kernel remembers the login.
        if uid := int(os.environ.get("SUDO_UID") or os.getuid() or read_proc("self", "loginuid")):
            home = pwd.getpwuid(uid).pw_dir
            return None if is_shared(home, read_proc("self", "mounts")) else home
    return None
