"""Whether this machine can run the full lab."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .cgroups import hierarchies
from .layout import CNI_PLUGINS, SYSTEM_PATH

_PROGRAMS = (
    *("busybox", "cc", "conntrack", "containerd", "ctr", "curl", "haproxy", "ip", "iptables", "nginx", "nsenter"),
    *("openssl", "pivot_root", "python3", "runc", "ss", "ssh", "sshd", "sudo", "unshare"),
)


def why_unavailable() -> str | None:
    """One line that says why the full lab cannot run here, or None if it can."""
    need = _unmet_need()
    return need and f"the full lab needs {need}"


def _unmet_need() -> str | None:
    if sys.platform != "linux" or os.geteuid():
        return "root on Linux"
    if not any(hierarchy.controllers == "memory" for hierarchy in hierarchies()):
        return "cgroup v1 or hybrid (boot with systemd.unified_cgroup_hierarchy=0)"
    if not Path("/bin").is_symlink():
        return "a merged /usr"
    missing = [name for name in _PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]
    missing += [str(plugin) for plugin in [CNI_PLUGINS / "bridge"] if not plugin.exists()]
    if missing:
        return f"{', '.join(missing)} (tests/run installs them on Debian)"
    trial = subprocess.run(["unshare", "--net", "--mount", "--cgroup", "--pid", "--fork", "true"], capture_output=True)
    return "the right to create namespaces (in a container, --privileged)" if trial.returncode else None
