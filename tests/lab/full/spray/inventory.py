"""A copy of the checkout's sample inventory, with the lab's hosts and one more file of settings."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ...system import write
from ..images import HAPROXY_IMAGE, NGINX_IMAGE
from ..layout import PROGRAMS, Layout
from .supplies import version_of

COREDNS_IMAGE = "lab.test/coredns:v1.12.1"
# Each download's file, whether kubespray's download role unpacks it, and the groups that the role fetches it for.
# One with no group is fetched by the role that installs it.
_DOWNLOADS = {
    "kubeadm": ("kubeadm", False, ["k8s_cluster"]),
    "kubelet": ("kubelet", False, ["k8s_cluster"]),
    "kubectl": ("kubectl", False, ["kube_control_plane"]),
    "cni": ("cni.tar.gz", False, ["k8s_cluster"]),
    "etcd": ("etcd.tar.gz", True, ["etcd"]),
    "containerd": ("containerd.tar.gz", False, []),
    "crictl": ("crictl.tar.gz", True, []),
    "nerdctl": ("nerdctl.tar.gz", True, []),
    "runc": ("runc", False, []),
}


def create_inventory(file: Path, checkout: Path, layout: Layout, connection: Mapping[str, Any]) -> None:
    shutil.copytree(checkout / "inventory/sample", file.parent)
    groups = {"kube_control_plane": layout.control_plane, "etcd": ["cp1"], "kube_node": layout.workers}
    lines = []
    for group, hosts in groups.items():
        lines += [f"[{group}]", *(f"{host} ansible_host={layout.address(host)}" for host in hosts)]
    write(file, "\n".join(lines) + "\n")
    add_variables(file, "all", "lab", yaml.safe_dump({**connection, **_supplies(layout)}))
    add_variables(file, "k8s_cluster", "lab", Path(__file__).with_name("settings.yml").read_text())


def add_variables(file: Path, group: str, name: str, text: str) -> None:
    """Ansible reads a group's files in order, so these win over the sample's for the same group."""
    write(file.parent / f"group_vars/{group}/zz-{name}.yml", text)


def _supplies(layout: Layout) -> dict[str, Any]:
    variables: dict[str, Any] = {
        "kube_version": layout.version.lstrip("v"),
        "pod_infra_version": layout.pause_image.rpartition(":")[2],
        "etcd_version": version_of(layout.programs / "etcd"),
        "containerd_version": version_of(layout.programs / "containerd"),
        "upstream_dns_servers": [layout.address("lb")],  # the default is outside the lab
        # In full, since kubespray renders its own table of a hundred downloads anew at each mention of one.
        "downloads": {name: _download(layout, *entry) for name, entry in _DOWNLOADS.items()},
    }
    for name, image in {"nginx": NGINX_IMAGE, "haproxy": HAPROXY_IMAGE, "coredns": COREDNS_IMAGE}.items():
        variables[f"{name}_image_repo"], variables[f"{name}_image_tag"] = image.split(":")
    return variables


def _download(layout: Layout, name: str, unpack: bool, groups: list[str]) -> dict[str, Any]:
    return {
        "enabled": True,
        "file": True,
        "url": f"file://{PROGRAMS}/{name}",
        "checksum": f"sha256:{hashlib.sha256((layout.programs / name).read_bytes()).hexdigest()}",
        "dest": f"/tmp/releases/{name}",
        "unarchive": unpack,
        "owner": "root",
        "mode": "0755",
        "groups": groups,
    }
