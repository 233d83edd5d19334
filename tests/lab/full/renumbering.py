"""Gives nodes other addresses, as a DHCP server or a restore of VMs would, and reshapes a lab for such a change."""

import contextlib
import json
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import yaml

from ..base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from ..system import in_parallel, wait_for, write
from . import units
from .cluster import FullLab
from .kubeadm import CONFIG, Kubeadm
from .layout import Layout
from .shaped import ETCD_UNIT

MANIFESTS, PKI = "/etc/kubernetes/manifests", "/etc/kubernetes/pki"


class Renumbering:
    """A node's second address is its first plus 100, so that the one is the start of the other's text."""

    def __init__(self, lab: FullLab) -> None:
        self.lab = lab
        self.first = {host: lab.address(host) for host in lab.layout.hosts}
        self.second = {host: f"10.77.0.{lab.layout.number(host) + 100}" for host in lab.layout.hosts}
        self.now = dict(self.first)

    def other(self, node: str) -> str:
        return self.second[node] if self.now[node] == self.first[node] else self.first[node]

    def add(self, *nodes: str) -> None:
        """Each then has both."""
        for node in nodes:
            self.lab.run(node, "ip", "address", "add", f"{self.other(node)}/24", "dev", "eth0")

    def switch(self, *nodes: str) -> None:
        """Leave each with its other address alone, while it runs."""
        self.now.update({node: self.other(node) for node in nodes})
        for node in nodes:
            self._ip(node, "-4 address flush dev eth0", f"address add {self.now[node]}/24 dev eth0")
        self._route()

    def reboot(self, *nodes: str) -> None:
        """Cut their power, and boot each with its other address."""
        for node in nodes:
            self.lab.power_off(node)
        self.now.update({node: self.other(node) for node in nodes})
        in_parallel(self.lab.power_on, nodes)
        self._route()

    def _ip(self, node: str, *commands: str) -> None:
        self.lab.run(node, "sh", "-ec", "\n".join(f"ip {command}" for command in commands))

    def _route(self) -> None:
        """The lab's pod network is static routes, which follow the nodes as a real one does."""
        layout = self.lab.layout
        for host in filter(self.lab.is_on, layout.nodes):
            routes = {layout.pod_subnet(node): self.now[node] for node in layout.nodes if node != host}
            routes["default"] = self.now["controller"]
            self._ip(host, *(f"route replace {network} via {gateway}" for network, gateway in routes.items()))


@contextlib.contextmanager
def renumbering(lab: FullLab) -> Iterator[Renumbering]:
    """Within it, the lab's inventory, kubectl and `open_port` use each node's present address."""
    addresses = Renumbering(lab)
    with mock.patch.object(Layout, "address", lambda _, host: addresses.now[host]):
        yield addresses


def etcd_members(lab: FullLab, node: str = "cp1", pair: str = f"{PKI}/etcd/server.crt") -> dict[str, dict[str, Any]]:
    """By id."""
    key = pair.replace(".crt", ".key").replace(".pem", "-key.pem")
    url = "https://127.0.0.1:2379/v3/cluster/member/list"
    reply = lab.run(node, "curl", "-fsSk", "-m", 30, "--cert", pair, "--key", key, "-d", "{}", url)
    return {member["ID"]: member for member in json.loads(reply)["members"]}


class _ControlPlaneJoin(Kubeadm):
    def _node_settings(self, node: str, kind: str) -> dict[str, Any]:
        return {**super()._node_settings(node, kind), "controlPlane": self._control_plane_settings(node)}


def join_control_plane(lab: FullLab, endpoint: str) -> str:
    """`kubeadm join --control-plane` a spare. Returns its name."""
    lab.run("cp1", "kubeadm", "init", "phase", "upload-certs", "--upload-certs", f"--config={CONFIG}")
    _ControlPlaneJoin(lab.layout, lab.machines).join(lab.spares[0], endpoint, 240)
    return lab.spares[0]


def _remove_member(lab: FullLab, member_id: str) -> bool:
    """The removal of the leader may never be answered."""
    if member_id in etcd_members(lab):
        pair = ("--cert", f"{PKI}/etcd/server.crt", "--key", f"{PKI}/etcd/server.key")
        url = "https://127.0.0.1:2379/v3/cluster/member/remove"
        lab.run("cp1", "curl", "-fsSk", "-m", 10, *pair, "-d", json.dumps({"ID": member_id}), url)
    return True


def keep_only_cp1_and_w1(lab: FullLab, endpoint_host: str) -> None:
    """Make a cluster with one control-plane node, whose endpoint is that node's address or a name for it."""
    for member_id, member in etcd_members(lab).items():
        if member["name"] != "cp1":
            wait_for("etcd to let a member go", partial(_remove_member, lab, member_id), 120, 1)
    for node in (node for node in lab.nodes if node not in ("cp1", "w1")):
        lab.power_off(node)
        wait_for("the Node to go", lambda n=node: lab.kubectl("delete", "node", "--ignore-not-found", n) or True)
    lab.control_plane, lab.workers = ["cp1"], ["w1"]
    old, new = lab.endpoint, f"{endpoint_host}:{lab.bind_port}"
    for place in (KUBEADM_CONFIG, KUBE_PROXY, CLUSTER_INFO):
        lab.replace_in_configmap(*place, old, new)
    for node in [*lab.nodes, *lab.spares]:
        lab.replace_in_file(
            node, "/etc/hosts", f"{lab.address('lb')} {lab.lb_host}", f"{lab.address('cp1')} {lab.lb_host}"
        )
        for file in [*lab.path(node, "/etc/kubernetes").glob("*.conf"), *lab.path(node, "/root/.kube").glob("config")]:
            file.write_text(file.read_text().replace(old, new))
    lab.close_port(lab.lb_port)


def run_etcd_as_a_service(lab: FullLab) -> None:
    """From the next boot, and as kubespray does: set by /etc/etcd.env, and every API server uses every member."""
    servers = ",".join(f"https://{lab.address(node)}:2379" for node in lab.control_plane)
    for node in lab.control_plane:
        manifest = lab.path(node, f"{MANIFESTS}/etcd.yaml")
        flags = (
            word[2:].split("=", 1)
            for word in yaml.safe_load(manifest.read_text())["spec"]["containers"][0]["command"][1:]
        )
        lines = (f"ETCD_{name.upper().replace('-', '_')}={value}\n" for name, value in flags)
        write(lab.path(node, "/etc/etcd.env"), "".join(lines), 0o640)
        write(lab.path(node, f"{units.UNITS}/etcd.service"), ETCD_UNIT)
        units.enable(lab.path(node), "etcd")
        manifest.unlink()
        lab.replace_in_file(node, f"{MANIFESTS}/kube-apiserver.yaml", "https://127.0.0.1:2379", servers)
