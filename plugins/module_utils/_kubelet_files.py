"""The files that set the kubelet up, and the address that they give it."""

from __future__ import annotations

import contextlib
import glob
import os
import re

from ._errors import ApiwireError
from ._files import read_text
from ._layout import Layout

# kubeadm's, the packages', and any unit that was written by hand.
_KUBELET_FILES = (
    "/var/lib/kubelet/kubeadm-flags.env",
    "/var/lib/kubelet/config.yaml",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
    "/etc/systemd/system/kubelet.service",
    "/etc/systemd/system/kubelet.service.d/*.conf",
)
# kubespray's, in the Kubernetes directory.
_KUBELET_NAMES = ("kubelet.env", "kubelet-config.yaml")
_NODE_IP = re.compile(r"(?m)^[^#\n]*--node-ip[= ]([0-9a-fA-F.:,]+)")


def kubelet_files(layout: Layout) -> list[str]:
    patterns = (glob.escape(layout.root.rstrip("/")) + pattern for pattern in _KUBELET_FILES)
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    paths += [os.path.join(layout.directory, name) for name in _KUBELET_NAMES]
    return list(filter(os.path.isfile, [*paths, layout.flag_of("kubelet", "config") or ""]))


def written_node_ips(layout: Layout) -> list[str]:
    """For a kubelet that does not run. One that is set to listen on an address that is gone exits at once."""
    if any(process.name == "kubelet" for process in layout.processes):
        return []
    ips = []
    for path in kubelet_files(layout):
        with contextlib.suppress(OSError, ApiwireError):
            ips += [match[1] for match in _NODE_IP.finditer(read_text(path))]
    return ips[-1].split(",") if ips else []
