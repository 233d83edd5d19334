"""Whether this machine can run the full lab."""

import os
import shutil
import subprocess
import sys

from .cgroups import hierarchies
from .layout import SYSTEM_PATH

_PROGRAMS = (
    *("busybox", "cc", "conntrack", "curl", "ip", "iptables", "mmdebstrap", "nft", "nginx", "nsenter"),
    *("pivot_root", "python3", "ssh", "unshare"),
)


def why_unavailable() -> str | None:
    """One line that says why the full lab cannot run here, or None if it can."""
    need = _unmet_need()
    return need and f"the full lab needs {need}"


def _unmet_need() -> str | None:
    if sys.platform != "linux" or os.geteuid():
        return "root on Linux"
    if not {"memory", "systemd", "unified"} <= {hierarchy.name for hierarchy in hierarchies()}:
        return "hybrid cgroups (boot with systemd.unified_cgroup_hierarchy=0)"
    missing = [name for name in _PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]
    if missing:
        return f"{', '.join(missing)} (tests/run installs them on Debian)"
    trial = subprocess.run(["unshare", "--net", "--mount", "--cgroup", "--pid", "--fork", "true"], capture_output=True)
    return "the right to create namespaces (in a container, --privileged)" if trial.returncode else None
