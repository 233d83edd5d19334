"""A dual-stack cluster whose first family is IPv6, with kube-proxy in nftables mode."""

import json
from collections.abc import Sequence
from pathlib import Path

from ..programs import find_programs
from ..system import run, write
from . import images, workloads
from .balancer import Balancer
from .cluster import FullLab
from .debian import debian_root
from .kubeadm import Kubeadm
from .layout import API_SERVICE6, DUAL_STACK, NODE_ENV, POD_CIDR, POD_CIDR6, SERVICE_CIDR, SERVICE_CIDR6, Layout
from .machines import Machines

_CNI = "/etc/cni/net.d/10-lab.conflist"


class _Machines(Machines):
    def _wire(self, host: str) -> None:
        super()._wire(host)
        layout, device = self._layout, "br0" if host == "controller" else "eth0"
        commands = [f"addr add {layout.address6(host)}/64 dev {device} nodad"]
        if host != "controller":
            others = (node for node in layout.nodes if node != host)
            commands += [f"route add {layout.pod_subnet6(node)} via {layout.address6(node)}" for node in others]
            commands.append(f"route add ::/0 via {layout.address6('controller')}")
            run("nsenter", "-t", self.pid(host), "-n", "sysctl", "net.ipv6.conf.all.forwarding=1", env=NODE_ENV)
        self._ip(host, *commands)


class DualStackLab(FullLab):
    """`address` is a host's IPv6 address, and the endpoint is the load balancer's. Names resolve to both families."""

    installer = DUAL_STACK

    @property
    def endpoint(self) -> str:
        return self.layout.server("lb", self.lb_port)

    def address(self, node: str) -> str:
        return self.layout.address6(node)

    def api_server(self, node: str) -> str:
        return self.layout.server(node, self.bind_port)

    def nodes_without_new_service(self, seconds: float = 8, nodes: Sequence[str] | None = None) -> list[str]:
        """Through a pod, which has an address in the Service's family."""
        return workloads.nodes_without_new_service(self, nodes or self.nodes, seconds, through_pod=True)

    @classmethod
    def _plan(cls, directory: Path, version: str | None, *shape: int) -> Layout:
        programs = find_programs(version)
        return Layout.new(directory, cls.installer, programs, debian_root(), *shape, api_service=f"[{API_SERVICE6}]")

    def _adopt(self, layout: Layout, stay_on: bool) -> None:
        super()._adopt(layout, stay_on)
        self.machines = _Machines(layout, stay_on)
        self._balancer, self._kubeadm = Balancer(layout, self.machines), Kubeadm(layout, self.machines)

    def _prepare(self) -> None:
        names = [f"{self.address('lb')} {self.lb_host} {self.other_lb_host}\n"]
        names += [f"{self.address(host)} {host}\n" for host in self.layout.hosts]
        for host in self.layout.hosts:
            write(self.path(host, "/etc/hosts"), self.path(host, "/etc/hosts").read_text() + "".join(names))
        for node in self.layout.nodes:
            network = json.loads(self.path(node, _CNI).read_text())
            ipam = network["plugins"][0]["ipam"]
            ipam["ranges"] = [[{"subnet": self.layout.pod_subnet6(node)}], [{"subnet": ipam.pop("subnet")}]]
            write(self.path(node, _CNI), json.dumps(network))
        super()._prepare()

    def _images(self) -> list[Path]:
        # It takes the name of the usual image, which is imported before it.
        return [*super()._images(), images.kube_proxy_with_nft(self.layout)]

    def _install(self) -> None:
        self.open_port(self.lb_port)
        networking = {"podSubnet": f"{POD_CIDR6},{POD_CIDR}", "serviceSubnet": f"{SERVICE_CIDR6},{SERVICE_CIDR}"}
        self._kubeadm.init(controlPlaneEndpoint=self.endpoint, networking=networking)
        self._join_all(self.endpoint)
