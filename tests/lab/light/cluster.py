"""Starts, resets and stops a light lab."""

import json
import shutil
import socket
import ssl
import sys
import tempfile
from collections.abc import Sequence
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

from ..base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG, Lab
from ..programs import find_programs
from ..system import LabError, run, wait_for
from .files import restore_tree
from .forwarder import Forwarder
from .kubeadm import Kubeadm
from .static_pod import StaticPod


class LightLab(Lab):
    """Running once constructed. Use it in a `with` block, or call `down`."""

    lb_host = "127.0.0.2"
    other_lb_host = "127.0.0.3"

    def __init__(
        self,
        cp: int = 1,
        workers: int = 2,
        *,
        version: str | None = None,
        ecdsa: bool = False,
        controller_manager: bool = False,
    ) -> None:
        self.programs = find_programs(version)
        self.control_plane = [f"cp{i + 1}" for i in range(cp)]
        self.workers = [f"w{i + 1}" for i in range(workers)]
        self.directory = Path(tempfile.mkdtemp(prefix="apiwire-light-")).resolve()
        self.forwarder = Forwarder([self.lb_host, self.other_lb_host])
        self._reservations: list[socket.socket] = []
        self._pods: dict[tuple[str, str], StaticPod] = {}
        self._runs_manager = controller_manager
        self.lb_port, self.bind_port = self.reserve_port(), self.reserve_port()
        try:
            self._start(ecdsa)
        except BaseException:
            self.down()
            raise

    def __enter__(self) -> "LightLab":
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def address(self, node: str) -> str:
        if node in self.control_plane:
            return f"127.0.0.{11 + self.control_plane.index(node)}"
        network, host = divmod(self.workers.index(node), 150)
        return f"127.0.{network}.{101 + host}"

    def reserve_port(self) -> int:
        """A port that is this lab's on every loopback address, and refuses connections until it is served.

        The lab holds it on 127.0.0.1 without listening, so the kernel gives it to no other lab.
        """
        holder = socket.socket()
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # lets a test listen there itself
        self._reservations.append(holder)
        return holder.getsockname()[1]

    def run(self, node: str, *argv: object, input: str | None = None) -> str:
        """Run a command in the node's directory. Absolute paths are the machine's: use `path`."""
        env = self.environment()
        env.update(HOME=str(self.path(node, "/root")), PATH=f"{self.programs}:{env['PATH']}")
        return run("env", "-C", self.path(node), *argv, input=input, env=env)

    def inventory(self) -> dict[str, Any]:
        absent = ["kubelet", "kube-proxy", "controller-manager", "scheduler"]
        if self._runs_manager:
            absent.remove("controller-manager")
        hosts = {node: {"apiwire_root": str(self.path(node)), "apiwire_not_running": absent} for node in self.nodes}
        local = {"ansible_connection": "local", "ansible_become": False, "ansible_python_interpreter": sys.executable}
        return {"all": {"vars": local, "children": self._groups(hosts)}}

    def open_port(self, port: int | None = None, backends: Sequence[str] | None = None) -> int:
        port = port or self.reserve_port()
        self.forwarder.open(port, self._backends(backends, self.control_plane))
        return port

    def close_port(self, port: int) -> None:
        self.forwarder.close(port)

    def reload_clients(self, kubelets: Sequence[str] = ()) -> None:
        """This lab runs neither kubelets nor kube-proxy."""

    def pod(self, node: str, name: str = "kube-apiserver") -> StaticPod:
        """The process of kube-apiserver, kube-controller-manager or (on cp1) etcd."""
        if (node, name) not in self._pods:
            manifest = self.path(node, f"/etc/kubernetes/manifests/{name}.yaml")
            self._pods[node, name] = StaticPod(manifest, self.programs, self.directory / f"{node}.{name}.log")
        return self._pods[node, name]

    def stop_api_server(self, node: str) -> None:
        self.pod(node).stop()

    def restart_api_server(self, node: str) -> None:
        """Start it afresh from its manifest, and wait until it is ready."""
        self.pod(node).stop()
        self.pod(node).start()
        self._wait_until_ready(node)

    def reset(self) -> None:
        """Put back the nodes' files, the processes, the load balancer and the ConfigMaps that hold the endpoint."""
        rewritten = restore_tree(self.directory / "pristine", self.directory / "nodes")
        for port in set(self.forwarder.ports) - {self.lb_port}:
            self.close_port(port)
        self.open_port(self.lb_port)
        for (node, _), pod in self._pods.items():
            # An API server reloads its serving certificate by itself, but not the rest of its PKI.
            pki = self.path(node, "/etc/kubernetes/pki")
            if not pod.is_current() or any(pki in f.parents and f.name != "apiserver.crt" for f in rewritten):
                pod.stop()
                pod.start()
        for node in self.control_plane:
            self._wait_until_ready(node)
            if not self._serves_own_certificate(node):
                self.restart_api_server(node)
        self.kubectl("replace", "--force", "--validate=false", "-f", "-", input=self._pristine_configmaps)

    def down(self) -> None:
        for pod in self._pods.values():
            pod.stop()
        self.forwarder.stop()
        for holder in self._reservations:
            holder.close()
        shutil.rmtree(self.directory)

    def _start(self, ecdsa: bool) -> None:
        self._set_up_ansible(f"remote_tmp = {self.directory / 'ansible/remote'}")
        ports = {name: self.reserve_port() for name in ("etcd", "etcd-peer", "etcd-metrics", "controller-manager")}
        kubeadm = Kubeadm(self, ports, ecdsa)
        kubeadm.write_first_node()
        shutil.copy(self.path("cp1", "/etc/kubernetes/super-admin.conf"), self.directory / "lab.conf")
        self.pod("cp1", "etcd").start()
        self.pod("cp1").start()
        kubeadm.write_other_nodes()
        for node in self.control_plane:
            self.pod(node).start()
        for node in self.control_plane:
            self._wait_until_ready(node)
        self.open_port(self.lb_port)
        kubeadm.create_objects()
        if self._runs_manager:
            for node in self.control_plane:
                self.pod(node, "kube-controller-manager").start()
            wait_for("cluster-info's signature", lambda: len(self.configmap(*CLUSTER_INFO[:2])["data"]) > 1)
        self._remember()

    def _remember(self) -> None:
        shutil.copytree(self.directory / "nodes", self.directory / "pristine", symlinks=True)
        items = [self.configmap(namespace, name) for namespace, name, _ in (KUBEADM_CONFIG, KUBE_PROXY, CLUSTER_INFO)]
        for item in items:
            for key in ("uid", "resourceVersion", "creationTimestamp"):
                del item["metadata"][key]
        self._pristine_configmaps = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})

    def _wait_until_ready(self, node: str) -> None:
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # a test may have spoilt the certificate

        def is_ready() -> bool:
            connection = HTTPSConnection(self.api_server(node), timeout=5, context=context)
            try:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
            except (OSError, HTTPException):
                return False
            finally:
                connection.close()

        try:
            wait_for(f"the API server on {node}", is_ready, 120)
        except LabError as error:
            raise LabError(f"{error}:\n{self.pod(node).log.read_text()[-2000:]}") from None

    def _serves_own_certificate(self, node: str) -> bool:
        on_disk = self.path(node, "/etc/kubernetes/pki/apiserver.crt").read_text()
        return ssl.get_server_certificate((self.address(node), self.bind_port), timeout=10) == on_disk
