"""The hosts' operating system: a Debian root, which mmdebstrap builds once into the cache."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..cache import cached
from ..system import run, write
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


def unpacked(suite: str, packages: Sequence[str]) -> Path:
    """A directory with the files of another release's packages, from the same mirror and without their dependencies."""

    def unpack(prefix: Path) -> None:
        mirror = next(word for word in (debian_root() / "etc/apt/sources.list").read_text().split() if "://" in word)
        keys = debian_root() / "usr/share/keyrings/debian-archive-keyring.gpg"
        write(prefix / "sources.list", f"deb [signed-by={keys}] {mirror} {suite} main\n")
        (prefix / "lists/partial").mkdir(parents=True)
        apart = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": ""}
        apt = ["apt-get", "-qq", "-oAPT::Sandbox::User=root", *(f"-oDir::{k}={prefix / v}" for k, v in apart.items())]
        run(*apt, "update")
        run("env", "-C", prefix, *apt, "download", *packages)
        for package in prefix.glob("*.deb"):
            run("dpkg-deb", "--extract", package, prefix / "root")

    return cached("-".join([suite, *packages]), unpack) / "root"


def _bootstrap(prefix: Path, *arguments: str) -> None:
    prefix.mkdir(0o700)  # it holds setuid programs
    # In namespaces of its own, a build that is killed leaves neither a mount nor a process on the machine.
    apart = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    run("mmdebstrap", "--mode=root", *arguments, prefix / "root", via=apart, env={**os.environ, "PATH": SYSTEM_PATH})
