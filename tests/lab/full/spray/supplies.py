"""What kubespray would download, made from Debian's and conda-forge's programs and kept in the cache."""

import hashlib
import shutil
import sys
from pathlib import Path

from ...cache import cached, from_conda_forge
from ...programs import COMPONENTS, NODE_TOOLS, kubernetes_version
from ...system import run, write
from ..debian import debian_root, unpacked
from ..layout import CNI_PLUGINS, GUEST

# What kubespray's system_packages role asks for. With these present, it needs no mirror.
PACKAGES = (
    *("apparmor", "apt-transport-https", "bash-completion", "ca-certificates", "e2fsprogs", "ebtables", "gnupg"),
    *("ipset", "iputils-ping", "kmod", "libseccomp2", "mergerfs", "python3-apt", "rsync", "socat"),
    *("software-properties-common", "unzip", "xfsprogs"),
)


def environment(checkout: Path) -> Path:
    """A virtual environment with the checkout's own requirements, and Mitogen in `mitogen` there."""
    requirements = checkout / "requirements.txt"

    def build(prefix: Path) -> None:
        run(sys.executable, "-m", "venv", prefix)
        install = [prefix / "bin/pip", "install", "--quiet", "--no-compile"]
        run(*install, "-r", requirements)
        run(*install, "--no-deps", "--target", prefix / "mitogen", "mitogen>=0.3.22,<0.4")

    return cached(f"kubespray-python-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]}", build)


def coredns() -> Path:
    return from_conda_forge("coredns", ["coredns"]) / "bin/coredns"


def downloads(programs: Path) -> Path:
    """A directory with the programs, and with archives that are laid out as their makers' are."""
    key = hashlib.sha256(bytes(programs) + (GUEST / "crictl").read_bytes()).hexdigest()[:12]
    return cached(f"kubespray-files-{kubernetes_version(programs)}-{key}", lambda files: _gather(files, programs))


def version_of(program: Path) -> str:
    """Of etcd or containerd, less Debian's suffix."""
    return run(program, "--version").split()[2].lstrip("v").partition("~")[0]


def _gather(files: Path, programs: Path) -> None:
    # kubespray needs etcd 3.5 and containerd 1.7. Debian 13's builds run on Debian 12's C library.
    newer = unpacked("trixie", ["containerd", "etcd-client", "etcd-server"]) / "usr/bin"
    files.mkdir()
    for program in (*(programs / name for name in (*COMPONENTS, *NODE_TOOLS)), debian_root() / "usr/sbin/runc"):
        shutil.copy(program, files)
    for name in ("containerd", "ctr", "etcd"):
        shutil.copy(newer / name, files)
    write(files / "crictl", (GUEST / "crictl").read_text(), 0o755)
    write(files / "nerdctl", "#!/bin/sh\n# With no image to pull, kubespray asks only for its completion.\n", 0o755)

    def pack(name: str, source: Path, *members: str, inside: str = "") -> None:
        run(
            "tar",
            "-I",
            "gzip -1",
            f"--transform=s,^,{inside},",
            "-chf",
            files / f"{name}.tar.gz",
            "-C",
            source,
            *members,
        )

    pack("etcd", newer, "etcd", "etcdctl", "etcdutl", inside=f"etcd-v{version_of(files / 'etcd')}-linux-amd64/")
    pack("containerd", newer, "containerd", "containerd-shim-runc-v2", "ctr", inside="bin/")
    pack("cni", debian_root() / CNI_PLUGINS.lstrip("/"), "bridge", "host-local", "loopback", "portmap")
    for name in ("crictl", "nerdctl"):
        pack(name, files, name)
