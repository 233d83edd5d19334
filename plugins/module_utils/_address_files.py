"""The files in which a node's programs have its IPv4 address. None of their text leaves the node."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from typing import TypedDict

from ._errors import ApiwireError
from ._files import read_text
from ._layout import KUBEADM_FILES, Layout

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
_IPV4 = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b")


class FilesRequest(TypedDict):
    address: str


def addresses_in(text: str) -> list[str]:
    return _IPV4.findall(text)


def _kubelet_files(layout: Layout) -> list[str]:
    patterns = (glob.escape(layout.root.rstrip("/")) + pattern for pattern in _KUBELET_FILES)
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    return [*paths, *(os.path.join(layout.directory, name) for name in _KUBELET_NAMES)]


def _text(path: str) -> str:
    with contextlib.suppress(OSError, ApiwireError):
        return read_text(path)
    return ""


def written_node_ips(layout: Layout) -> list[str]:
    """For a kubelet that does not run. One that is set to listen on an address that is gone exits at once."""
    if any(process.name == "kubelet" for process in layout.processes):
        return []
    given = [value for path in _kubelet_files(layout) for value in _NODE_IP.findall(_text(path))]
    return given[-1].split(",") if given else []


def files_with_address(layout: Layout, spec: FilesRequest) -> dict[str, list[str]]:
    """Each by its real path, since `sed -i` would replace a link."""
    paths = [*_kubelet_files(layout), layout.flag_of("kubelet", "config") or "", *layout.manifests]
    paths += [*layout.kubeconfigs.values(), *(os.path.join(layout.directory, name) for name in KUBEADM_FILES)]
    holding = (os.path.realpath(path) for path in paths if spec["address"] in addresses_in(_text(path)))
    return {"files": sorted(set(holding))}
