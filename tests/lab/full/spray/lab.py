"""Runs kubespray on the nodes, and keeps a snapshot of each topology that it has built."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ...playbook import Run
from ...programs import find_programs
from ...system import LabError, run, wait_for
from .. import images, units
from ..cluster import BUILT, FullLab
from ..debian import debian_root
from ..disks import copy_disks
from ..layout import CNI_PLUGINS, PROGRAMS, SUDO_USER, SYSTEM_PATH, Layout
from . import supplies
from .inventory import COREDNS_IMAGE, add_variables, create_inventory

_BARE = "bare"  # the hosts before kubespray first meets them


def checkout() -> Path:
    path = Path(os.environ.get("APIWIRE_LAB_KUBESPRAY", "")).expanduser().resolve()
    if not all((path / name).exists() for name in ("cluster.yml", "inventory/sample", "requirements.txt")):
        raise LabError(f"APIWIRE_LAB_KUBESPRAY must name a checkout of kubespray, and {path} is none")
    return path


class KubesprayLab(FullLab):
    """As built it has the sample's nginx proxy. `reset` also knows "haproxy", after a switch, and "external"."""

    installer = "kubespray"
    patience: Mapping[str, Any] = {}

    @property
    def inventory_file(self) -> Path:
        """On the controller's disk, so that each snapshot has the inventory that made it."""
        return self.path("controller", "/inventory/inventory.ini")

    def add_variables(self, group: str, name: str, text: str) -> None:
        add_variables(self.inventory_file, group, name, text)

    def start_playbook(self, name: str | Path, variables: Mapping[str, Any] | None = None, **options: Any) -> Run:
        """As kubespray's users would: with its Ansible and their inventory, and no variable of ours unless given."""
        executable = supplies.environment(checkout()) / "bin/ansible-playbook"
        options = {"inventory": self.inventory_file, "executable": executable, **options}
        options["args"] = ["--become", *options.get("args", ())]
        return super().start_playbook(name, {"apiwire_report_dir": None, **(variables or {})}, **options)

    def cluster_yml(self, *arguments: str) -> None:
        """Raises LabError unless it succeeds. Mitogen halves the time that it takes."""
        python = supplies.environment(checkout())
        directory = Path(tempfile.mkdtemp(prefix="kubespray-", dir=self.directory))
        environment = {
            "PATH": f"{python}/bin:{SYSTEM_PATH}",
            "HOME": str(directory),
            "LC_ALL": "C.UTF-8",
            "PYTHONPYCACHEPREFIX": str(python / "bytecode"),  # nothing is written to the checkout
            "ANSIBLE_CONFIG": str(checkout() / "ansible.cfg"),
            "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(directory / "facts"),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.machines.live / "ssh"),
            "ANSIBLE_STRATEGY_PLUGINS": str(python / "mitogen/ansible_mitogen/plugins/strategy"),
            "ANSIBLE_STRATEGY": "mitogen_linear",
        }
        argv = ["ansible-playbook", "-i", str(self.inventory_file), "--become", str(checkout() / "cluster.yml")]
        done = Run([*self.on_controller(), *argv, *arguments], environment, directory, directory).wait(3600)
        if done.rc:
            raise LabError(f"cluster.yml failed, {done}:\n{done.output.partition('PLAY RECAP')[0][-4000:]}")

    def reset(self, state: str = BUILT) -> None:
        if not self._snapshot(state).exists():
            self._configure_ansible()
            {"haproxy": self._switch_to_haproxy, "external": self._install_behind_balancer}[state]()
            self._save(state)
        super().reset(state)

    def cold_boot(self, wait: bool = True) -> None:
        super().cold_boot(wait)
        if wait:
            wait_for("CoreDNS", self._dns_is_ready, 300, 1)

    def _dns_is_ready(self) -> bool:
        """Its Endpoints must have settled too, or they would count as a test's change."""

        def addresses(*what: str) -> list[str]:
            return sorted(self.kubectl("get", "-n", "kube-system", *what).split())

        pods = addresses("pods", "-l", "k8s-app=kube-dns", "-o", "jsonpath={..status.podIP}")
        listed = addresses("endpoints/coredns", "-o", "jsonpath={.subsets[*].addresses[*].ip}")
        return (
            bool(pods) and pods == listed and all(self.run("cp1", "curl", "-fsSm3", f"{ip}:8181/ready") for ip in pods)
        )

    @classmethod
    def _plan(cls, directory: Path, version: str | None, *shape: int) -> Layout:
        programs = supplies.downloads(find_programs(version))
        networks = {"pod_network": "10.233.64.0/18", "api_service": "10.233.0.1"}  # the sample's
        return Layout.new(directory, cls.installer, programs, debian_root(supplies.PACKAGES), *shape, **networks)

    def _prepare(self) -> None:
        layout = self.layout
        create_inventory(self.inventory_file, checkout(), layout, self.inventory(SUDO_USER)["all"]["vars"])
        coredns = images.of_program(COREDNS_IMAGE, supplies.coredns())
        # kubespray installs containerd. The same build fills the store first, and leaves nothing else behind.
        units.add_service(self.path("cp1"), "importer", f"{PROGRAMS}/containerd --config /dev/null")
        archives = [*images.of_kubernetes(layout), images.nginx(), images.haproxy(), coredns]
        self._load_images(archives, "importer", f"{PROGRAMS}/ctr")
        units.remove_service(self.path("cp1"), "importer")
        for node in self.nodes:
            # Where Debian's build of containerd looks for the plugins.
            link = layout.disk(node) / "usr/upper" / Path(CNI_PLUGINS).relative_to("/usr")
            link.parent.mkdir(exist_ok=True)
            run("ln", "-s", "/opt/cni/bin", link)
        copy_disks(self.directory / "nodes", self._snapshot(_BARE))

    def _install(self) -> None:
        self.cluster_yml()

    def _switch_to_haproxy(self) -> None:
        super().reset(BUILT)
        self.add_variables("all", "proxy", "loadbalancer_apiserver_type: haproxy\n")
        self.cluster_yml("--tags=haproxy")
        for node in self.workers:
            wait_for(f"haproxy on {node}", lambda n=node: self.pids(n, "haproxy") and not self.pids(n, "nginx"), 300)

    def _install_behind_balancer(self) -> None:
        """From bare hosts, since cluster.yml does not move a cluster that exists to another endpoint."""
        self.machines.halt_all()
        copy_disks(self._snapshot(_BARE), self.directory / "nodes")
        self.machines.boot_all()
        self.open_port(self.lb_port)
        variables = {
            "apiserver_loadbalancer_domain_name": self.lb_host,
            "loadbalancer_apiserver": {"address": self.address("lb"), "port": self.lb_port},
        }
        self.add_variables("all", "balancer", yaml.safe_dump(variables))
        self.cluster_yml()
