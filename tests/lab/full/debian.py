"""The hosts' operating system: a Debian root, which mmdebstrap builds once into the cache."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..cache import cached
from ..system import run
from .layout import SYSTEM_PATH

_SUITE = "bookworm"
_ON_EVERY_HOST = (
    *("busybox-static", "conntrack", "curl", "dbus", "haproxy", "iproute2", "iptables", "libnginx-mod-stream"),
    *("netbase", "nftables", "nginx", "openssh-server", "openssl", "procps", "python3", "sudo", "systemd"),
    "systemd-sysv",
)
RUNTIME = ("containerd", "containernetworking-plugins", "runc")
_DPKG = ("force-unsafe-io", *(f"path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")))


def debian_root(packages: Sequence[str] = RUNTIME) -> Path:
    """A root directory with these packages, besides those that every host has."""
    included = ",".join(sorted({*_ON_EVERY_HOST, *packages}))
    options = ["--variant=apt", f"--include={included}", *(f"--dpkgopt={option}" for option in _DPKG)]
    key = hashlib.sha256(" ".join(options).encode()).hexdigest()[:12]
    return cached(f"{_SUITE}-{key}", lambda prefix: _bootstrap(prefix, *options, _SUITE)) / "root"


def _bootstrap(prefix: Path, *arguments: str) -> None:
    prefix.mkdir(0o700)  # it holds setuid programs
    # In namespaces of its own, a build that is killed leaves neither a mount nor a process on the machine.
    apart = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    run("mmdebstrap", "--mode=root", *arguments, prefix / "root", via=apart, env={**os.environ, "PATH": SYSTEM_PATH})
