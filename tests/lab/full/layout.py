"""The hosts of one lab, their addresses, and where their files are."""

import ipaddress
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from ..programs import etcd_image_tag, kubernetes_version
from ..system import LabError, run, write

# Raise it with any change to the nodes' disks, so that kept labs are built again.
REVISION = 4

GUEST = Path(__file__).with_name("guest")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NODE_ENV = {"PATH": SYSTEM_PATH, "HOME": "/root", "LANG": "C.UTF-8"}
# Some thirty Go programs share a few cores. With these, they spend less on idle spinning and on collecting garbage.
GO_SETTINGS = ("GOMAXPROCS=1", "GOGC=300")
CNI_PLUGINS = "/usr/lib/cni"
PROGRAMS = "/opt/kubernetes/bin"  # where a host sees Layout.programs
# The large parts of the system. A host has an overlay on each, and a copy of the rest.
SHARED = ("usr", "var/lib/dpkg")

LB_HOST, OTHER_LB_HOST = "lb.lab.test", "api.lab.test"
LB_PORT, BIND_PORT = 8443, 6443
POD_CIDR, SERVICE_CIDR, API_SERVICE = "10.244.0.0/16", "10.96.0.0/16", "10.96.0.1"
# The lab of this name has both families, and IPv6 comes first.
DUAL_STACK = "dual-stack"
POD_CIDR6, SERVICE_CIDR6, API_SERVICE6 = "fd44::/56", "fd96::/112", "fd96::1"
SUDO_USER = "ops"


@dataclass(frozen=True)
class Layout:
    directory: Path
    programs: Path
    system: Path  # the Debian root that the hosts start from
    control_plane: list[str]
    workers: list[str]
    spares: list[str]
    version: str
    pause_image: str
    etcd_tag: str
    token: str
    certificate_key: str
    installer: str = "kubeadm"
    pod_network: str = POD_CIDR
    api_service: str = API_SERVICE
    revision: int = REVISION

    @classmethod
    def new(
        cls,
        directory: Path,
        installer: str,
        programs: Path,
        system: Path,
        cp: int,
        workers: int,
        spare: int,
        **networks: str,
    ) -> "Layout":
        if not (1 <= cp <= 9 and workers >= 0 and spare >= 0 and workers + spare <= 9):
            raise LabError("a lab has 1 to 9 control-plane nodes, and at most 9 workers and spares together")
        version = kubernetes_version(programs)
        images = run(programs / "kubeadm", "config", "images", "list", "--kubernetes-version", version).split()
        return cls(
            directory=directory,
            programs=programs,
            system=system,
            control_plane=[f"cp{i + 1}" for i in range(cp)],
            workers=[f"w{i + 1}" for i in range(workers)],
            spares=[f"w{workers + i + 1}" for i in range(spare)],
            version=version,
            pause_image=next(image for image in images if "/pause:" in image),
            etcd_tag=etcd_image_tag(programs),
            token=f"{os.urandom(3).hex()}.{os.urandom(8).hex()}",
            certificate_key=os.urandom(32).hex(),
            installer=installer,
            **networks,
        )

    @classmethod
    def load(cls, directory: Path) -> "Layout":
        try:
            saved = json.loads((directory / "layout.json").read_text())
        except FileNotFoundError:
            raise LabError(f"there is no lab in {directory}") from None
        # A lab of an earlier revision has no system, and is loaded only to be deleted.
        paths = {name: Path(saved.get(name, "")) for name in ("programs", "system")}
        return cls(**{**saved, **paths, "directory": directory})

    def save(self) -> None:
        write(self.directory / "layout.json", json.dumps(asdict(self), default=str, indent=1), 0o600)

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    @property
    def nodes(self) -> list[str]:
        """The hosts that can run a kubelet, joined or not."""
        return self.control_plane + self.workers + self.spares

    @property
    def hosts(self) -> list[str]:
        return ["controller", "lb", *self.nodes]

    def number(self, host: str) -> int:
        if host not in self.hosts:
            raise LabError(f"no host {host!r}; this lab has {', '.join(self.hosts)}")
        return {"controller": 1, "lb": 2}.get(host) or int(host[-1]) + (10 if host in self.control_plane else 20)

    def address(self, host: str) -> str:
        return f"10.77.0.{self.number(host)}"

    def pod_subnet(self, node: str) -> str:
        return str(list(ipaddress.ip_network(self.pod_network).subnets(new_prefix=24))[self.number(node)])

    @property
    def is_dual_stack(self) -> bool:
        return self.installer == DUAL_STACK

    def address6(self, host: str) -> str:
        return f"fd77::{self.number(host)}"

    def pod_subnet6(self, node: str) -> str:
        return f"fd44:0:0:{self.number(node)}::/64"

    def addresses(self, host: str) -> list[str]:
        """One for each family of the cluster, in its order."""
        return [self.address6(host), self.address(host)] if self.is_dual_stack else [self.address(host)]

    def server(self, host: str, port: int) -> str:
        """host:port, in the cluster's first family."""
        return f"[{self.address6(host)}]:{port}" if self.is_dual_stack else f"{self.address(host)}:{port}"

    def disk(self, host: str) -> Path:
        """Holds `root`, the changes to what is shared, and containerd's store."""
        return self.directory / "nodes" / host

    def path(self, host: str, path: str = "/") -> Path:
        return self.disk(host) / "root" / path.lstrip("/")
