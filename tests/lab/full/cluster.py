"""Builds a full lab, and is what tests hold."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ..base import Lab
from ..programs import find_programs
from ..system import LabError, in_parallel, run, wait_for, write
from . import images, units, workloads
from .balancer import Balancer
from .debian import debian_root
from .disks import copy_disks, copy_store, create_disks, install_kubernetes
from .fingerprint import fingerprint
from .health import wait_until_healthy
from .kubeadm import Kubeadm
from .layout import BIND_PORT, LB_HOST, LB_PORT, OTHER_LB_HOST, SUDO_USER, Layout
from .machines import Machines, parent_of
from .requirements import why_unavailable

BUILT = "built"  # the snapshot that every lab has
_ASIDE = "/etc/lab/kube-apiserver.yaml"


class FullLab(Lab):
    """Running once constructed. Use it in a `with` block, or call `down`.

    Besides the nodes, `run`, `path` and `address` know the hosts "lb" and "controller".
    """

    installer = "kubeadm"
    lb_host, other_lb_host, lb_port, bind_port = LB_HOST, OTHER_LB_HOST, LB_PORT, BIND_PORT
    sudo_user = SUDO_USER
    deploy = workloads.deploy

    def __init__(
        self,
        cp: int = 1,
        workers: int = 1,
        spare: int = 0,
        *,
        version: str | None = None,
        directory: Path | None = None,
        stay_on: bool = False,
    ) -> None:
        if reason := why_unavailable():
            raise LabError(reason)
        directory = (directory or Path(tempfile.mkdtemp(prefix="apiwire-full-"))).resolve()
        if directory.exists() and any(directory.iterdir()):
            raise LabError(f"{directory} is not empty")
        self._adopt(self._plan(directory, version, cp, workers, spare), stay_on)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self._build()
        except BaseException:
            self.machines.halt_all()  # the disks stay, for their logs
            raise

    @classmethod
    def attach(cls, directory: Path, stay_on: bool = False) -> "FullLab":
        """A lab that was built earlier, in whatever state it is. `reset` makes it healthy."""
        lab = cls.__new__(cls)
        lab._adopt(Layout.load(directory.resolve()), stay_on)
        return lab

    def __enter__(self) -> "FullLab":
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def address(self, node: str) -> str:
        return self.layout.address(node)

    def run(self, node: str, *argv: object, input: str | None = None) -> str:
        if node == "controller":
            return run(*argv, input=input, env=self.environment(), via=self.on_controller())
        return self.machines.run(node, *argv, input=input)

    def on_controller(self) -> list[str]:
        return self.machines.prefix("controller")

    def environment(self) -> dict[str, str]:
        inherited = super().environment()
        return {**inherited, "PATH": f"{self.programs}:{inherited['PATH']}"}

    def kubectl_command(self) -> list[str]:
        """As on any lab, but it turns to the next control-plane node while cp1 or its API server is off."""
        serving = (node for node in self.control_plane if self.is_on(node) and not self.path(node, _ASIDE).exists())
        first = next(serving, "cp1")
        return [*super().kubectl_command(), f"--server=https://{self.api_server(first)}"]

    def inventory(self, user: str = "root") -> dict[str, Any]:
        """Over SSH. Any other user than root is `sudo_user`, and becomes root."""
        keys = self.directory / "ssh"
        variables = {
            "ansible_user": user,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_ssh_private_key_file": str(keys / "id"),
            "ansible_ssh_common_args": f"-F /dev/null -o UserKnownHostsFile={keys}/known_hosts -o IdentitiesOnly=yes",
        }
        groups = self._groups({node: {"ansible_host": self.address(node)} for node in self.nodes})
        if user != "root":
            groups["k8s_cluster"]["vars"] = {"ansible_become": True}
        return {"all": {"vars": variables, "children": groups}}

    def open_port(self, port: int | None = None, backends: Sequence[str] | None = None) -> int:
        port = port or self._balancer.free_port()
        self._balancer.open(port, self._backends(backends, self.control_plane))
        return port

    def close_port(self, port: int) -> None:
        self._balancer.close(port)

    def reload_clients(self, kubelets: Sequence[str] = ()) -> None:
        # It takes a kubelet that reaches the API to replace a pod, so those about to be cut off restart last.
        working = [node for node in kubelets if self._kubelet_server_answers(node)]
        in_parallel(self.restart_kubelet, working)
        nodes = list(filter(self.is_on, self.nodes))
        old = {pid for node in nodes for pid in self.pids(node, "kube-proxy")}
        self.kubectl("delete", "pods", "-n", "kube-system", "-l", "k8s-app=kube-proxy", "--wait=false")
        for node in nodes:
            wait_for(f"a new kube-proxy on {node}", lambda n=node: set(self.pids(n, "kube-proxy")) - old, 180)
        in_parallel(self.restart_kubelet, [node for node in kubelets if node not in working])

    def restart_kubelet(self, node: str) -> None:
        self.run(node, "systemctl", "restart", "kubelet")

    def stop_api_server(self, node: str) -> None:
        """For good, and with no time to finish its requests. The rest of the node runs on."""

        def gone() -> bool:
            for pid in (pids := self.pids(node, "kube-apiserver")):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        self.path(node, _ASIDE).parent.mkdir(exist_ok=True)
        self.run(node, "mv", "/etc/kubernetes/manifests/kube-apiserver.yaml", _ASIDE)
        wait_for(f"the API server on {node} to end", gone)

    def start_service(self, host: str, name: str, command: str) -> None:
        """Keep a foreground command running as a systemd service, across boots too."""
        units.add_service(self.path(host), name, command)
        self.run(host, "systemctl", "daemon-reload")
        self.run(host, "systemctl", "start", name)

    def journal(self, host: str, unit: str) -> str:
        """What a systemd unit has logged since the lab was restored."""
        return self.run(host, "journalctl", "--quiet", "--output=cat", f"--unit={unit}")

    def pids(self, host: str, program: str) -> list[int]:
        """A program's main processes on a host, by this machine's numbers. They change only when it restarts."""
        named = {pid for pid, name in self.machines.processes(host).items() if name == program[:15]}
        # A child has its parent's name until it executes its command, as kube-proxy's do at each call of iptables.
        return sorted(pid for pid in named if parent_of(pid) not in {None, *named})

    def check_service(self) -> None:
        """Raise LabError unless a new Service, backed by a new pod, answers from every node that is on."""
        nodes = list(filter(self.is_on, self.nodes))
        if failed := workloads.nodes_without_new_service(self, nodes, 120, through_pod=True):
            raise LabError(f"a new Service does not answer from {', '.join(failed)}")

    def nodes_without_new_service(self, seconds: float = 8, nodes: Sequence[str] | None = None) -> list[str]:
        """The symptom of a dead kube-proxy: the nodes that have not learnt of a new Service after `seconds`."""
        nodes = list(filter(self.is_on, nodes or self.nodes))
        return workloads.nodes_without_new_service(self, nodes, seconds, through_pod=False)

    def join(self, node: str | None = None, endpoint: str | None = None, seconds: int = 300) -> str:
        """`kubeadm join` a spare, which then counts among `workers`. Returns its name."""
        node = node or self.spares[0]
        self._kubeadm.join(node, endpoint or self.endpoint, seconds)
        self.spares.remove(node)
        self.workers.append(node)
        return node

    def upgrade(self, nodes: Sequence[str] | None = None) -> str:
        """`kubeadm upgrade` to the same version, on every control-plane node unless told otherwise."""
        return "".join(map(self._kubeadm.upgrade, nodes or self.control_plane))

    def is_on(self, host: str) -> bool:
        return self.machines.pid(host) is not None

    def power_off(self, host: str) -> None:
        self._close_ssh_connections()
        self.machines.halt(host)

    def power_on(self, host: str) -> None:
        """Returns once the host has booted; `wait_until_healthy` waits for the rest."""
        self.machines.boot(host)

    def cold_boot(self, wait: bool = True) -> None:
        """Cut every host's power, and start them all again."""
        self.machines.halt_all()
        booted = time.time()
        self.machines.boot_all()
        if wait:
            wait_until_healthy(self, self.nodes, self.layout.api_service, booted)

    def wait_until_healthy(self) -> None:
        wait_until_healthy(self, list(filter(self.is_on, self.nodes)), self.layout.api_service)

    def changes(self) -> list[str]:
        """What differs from the lab as `reset` left it: files, objects, processes and network settings."""
        try:
            before = json.loads((self.machines.live / "fingerprint.json").read_text())
            now = fingerprint(self, self.layout, self.machines)
        except (LabError, OSError, ValueError) as error:
            return [f"cannot tell: {error}"]
        return sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))

    def reset(self, state: str = BUILT) -> None:
        """Make the lab healthy and as it was built, from its snapshot if anything has changed."""
        self.workers, self.spares = list(self.layout.workers), list(self.layout.spares)
        self.machines.plug_in()
        self._configure_ansible()
        if not (self.machines.live / f"{state}.restored").exists() or self.changes():
            self.machines.halt_all()
            copy_disks(self._snapshot(state), self.directory / "nodes")
            self._boot_snapshot(state)

    def down(self) -> None:
        self.machines.halt_all()
        self.machines.unplug()
        run("rm", "-rf", self.directory)

    def _adopt(self, layout: Layout, stay_on: bool) -> None:
        self.layout, self.directory, self.programs = layout, layout.directory, layout.programs
        self.control_plane = list(layout.control_plane)
        self.workers, self.spares = list(layout.workers), list(layout.spares)
        self.machines = Machines(layout, stay_on)
        self._balancer, self._kubeadm = Balancer(layout, self.machines), Kubeadm(layout, self.machines)

    @classmethod
    def _plan(cls, directory: Path, version: str | None, *shape: int) -> Layout:
        return Layout.new(directory, cls.installer, find_programs(version), debian_root(), *shape)

    def _build(self) -> None:
        self.layout.save()
        self._configure_ansible()
        create_disks(self.layout)
        self._prepare()
        self.machines.boot_all()
        self._install()
        self._save(BUILT)
        (self.directory / "complete").touch()

    def _prepare(self) -> None:
        """Put on the disks what the installer needs. The hosts are off, before and after."""
        for node in self.layout.nodes:
            install_kubernetes(self.layout, node)
        self._load_images(self._images())

    def _images(self) -> list[Path]:
        return images.of_kubernetes(self.layout)

    def _install(self) -> None:
        self.open_port(self.lb_port)
        self._kubeadm.init()
        self._join_all(self.endpoint)

    def _join_all(self, endpoint: str) -> None:
        # etcd takes one new member at a time; workers can join alongside.
        queues = [self.control_plane[1:], *([worker] for worker in self.workers)]
        in_parallel(lambda queue: [self._kubeadm.join(node, endpoint) for node in queue], queues)

    def _load_images(self, archives: Sequence[Path], service: str = "containerd", ctr: str = "ctr") -> None:
        """Importing once and linking the result saves time and disk."""
        for host in ("controller", "cp1"):
            self.machines.boot(host)
        images.load(archives, self.machines, "cp1", ctr)
        self.run("cp1", "systemctl", "stop", service)
        self.machines.halt_all()
        for node in self.layout.nodes[1:]:
            copy_store(self.layout.disk("cp1") / "store", self.layout.disk(node) / "store")

    def _snapshot(self, state: str) -> Path:
        return self.directory / "snapshots" / state

    def _save(self, state: str) -> None:
        """A snapshot gets its name only when it is whole."""
        self._take_credentials()
        self.wait_until_healthy()
        self.machines.halt_all()
        copy_disks(self.directory / "nodes", self._snapshot("partial"))
        self._snapshot("partial").rename(self._snapshot(state))
        self._boot_snapshot(state)

    def _boot_snapshot(self, state: str) -> None:
        self._take_credentials()
        self.cold_boot()
        write(self.machines.live / "fingerprint.json", json.dumps(fingerprint(self, self.layout, self.machines)))
        (self.machines.live / f"{state}.restored").touch()

    def _take_credentials(self) -> None:
        shutil.copy(self.path("cp1", "/etc/kubernetes/super-admin.conf"), self.directory / "lab.conf")

    def _configure_ansible(self) -> None:
        self._set_up_ansible("timeout = 30", "[ssh_connection]", f"control_path_dir = {self.machines.live / 'ssh'}")

    def _close_ssh_connections(self) -> None:
        """Ansible would hang on a shared connection to a host that has lost its power."""
        for control in self.machines.live.glob("ssh/*"):
            subprocess.run(["ssh", "-F", "/dev/null", "-S", control, "-O", "exit", "lab"], capture_output=True)

    def _kubelet_server_answers(self, node: str) -> bool:
        kubeconfig = yaml.safe_load(self.path(node, "/etc/kubernetes/kubelet.conf").read_text())
        url = kubeconfig["clusters"][0]["cluster"]["server"] + "/version"
        try:
            return bool(self.run(node, "curl", "-s", "-m", 10, "--cacert", "/etc/kubernetes/pki/ca.crt", url))
        except LabError:
            return False
