"""What tests may ask of either lab."""

import json
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .collection import link_checkout
from .playbook import Run
from .system import LabError, run, wait_for, write

# The ConfigMaps that hold the endpoint, as (namespace, name, key).
KUBEADM_CONFIG = ("kube-system", "kubeadm-config", "ClusterConfiguration")
KUBE_PROXY = ("kube-system", "kube-proxy", "kubeconfig.conf")
CLUSTER_INFO = ("kube-public", "cluster-info", "kubeconfig")
# Labs share the machine, and a slow answer must not pass for a fault. Tests of time-outs set their own.
PATIENT = {"apiwire_timeout": 15}


class Lab(ABC):
    directory: Path
    programs: Path
    control_plane: list[str]
    workers: list[str]
    lb_host: str
    other_lb_host: str  # reaches the load balancer too, but is in no certificate
    lb_port: int
    bind_port: int

    patience: Mapping[str, Any] = PATIENT
    wait_for = staticmethod(wait_for)

    @property
    def endpoint(self) -> str:
        return f"{self.lb_host}:{self.lb_port}"

    @property
    def nodes(self) -> list[str]:
        return self.control_plane + self.workers

    def api_server(self, node: str) -> str:
        """The host:port of one node's own API server."""
        return f"{self.address(node)}:{self.bind_port}"

    def path(self, node: str, path: str = "/") -> Path:
        """Where a node's file is on this machine."""
        return self.directory / "nodes" / node / "root" / path.lstrip("/")

    @abstractmethod
    def address(self, node: str) -> str: ...

    @abstractmethod
    def run(self, node: str, *argv: object, input: str | None = None) -> str:
        """Run a command on a node and return its output; raise LabError if it fails."""

    @abstractmethod
    def inventory(self) -> dict[str, Any]:
        """A fresh Ansible inventory with kubespray's groups. It declares no endpoint."""

    @abstractmethod
    def open_port(self, port: int | None = None, backends: Sequence[str] | None = None) -> int:
        """Serve a port on the load balancer, or change an open port's backends (node names or host:port)."""

    @abstractmethod
    def close_port(self, port: int) -> None:
        """Stop serving a port, and cut its live connections."""

    @abstractmethod
    def reload_clients(self, kubelets: Sequence[str] = ()) -> None:
        """Restart kube-proxy and the given nodes' kubelets, where the lab runs them."""

    @abstractmethod
    def down(self) -> None:
        """Stop everything and delete the lab's directory."""

    def on_controller(self) -> list[str]:
        """An argv prefix that puts a command where it can reach the nodes."""
        return []

    def kubectl_command(self) -> list[str]:
        """kubectl aimed straight at cp1, with its own credentials, so that it works whatever a test broke."""
        return [
            *self.on_controller(),
            str(self.programs / "kubectl"),
            f"--kubeconfig={self.directory / 'lab.conf'}",
            f"--cache-dir={self.directory / 'kube-cache'}",
            f"--server=https://{self.api_server('cp1')}",
            "--insecure-skip-tls-verify",
        ]

    def kubectl(self, *args: object, input: str | None = None) -> str:
        return run(*self.kubectl_command(), "--request-timeout=30s", *args, input=input, env=self.environment())

    def configmap(self, namespace: str, name: str) -> dict[str, Any]:
        """The whole object; its keys are under "data"."""
        return json.loads(self.kubectl("get", "configmap", "-n", namespace, name, "-o", "json"))

    def replace_in_configmap(self, namespace: str, name: str, key: str, old: str, new: str) -> None:
        text = _replaced(self.configmap(namespace, name)["data"][key], old, new, f"{namespace}/{name} {key}")
        self.kubectl("patch", "configmap", "-n", namespace, name, "-p", json.dumps({"data": {key: text}}))

    def replace_in_file(self, node: str, path: str, old: str, new: str) -> None:
        file = self.path(node, path)
        file.write_text(_replaced(file.read_text(), old, new, f"{path} on {node}"))

    def environment(self) -> dict[str, str]:
        """The caller's environment, less what could send traffic out of the lab."""
        return {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy") and k != "KUBECONFIG"}

    def ansible_environment(self, collections_path: Path | str | None = None) -> dict[str, str]:
        """Settings that keep Ansible's own files inside the lab's directory."""
        return {
            **self.environment(),
            "ANSIBLE_COLLECTIONS_PATH": str(collections_path or self.directory / "collections"),
            "ANSIBLE_CONFIG": str(self.directory / "ansible.cfg"),
            "ANSIBLE_HOME": str(self.directory / "ansible"),
            "LC_ALL": "C.UTF-8",
        }

    def playbook(self, name: str | Path, variables: Mapping[str, Any] | None = None, **options: Any) -> Run:
        """Run a playbook to its end. Takes the arguments of `start_playbook`."""
        return self.start_playbook(name, variables, **options).wait()

    def start_playbook(
        self,
        name: str | Path,
        variables: Mapping[str, Any] | None = None,
        *,
        check: bool = False,
        diff: bool = False,
        args: Sequence[str] = (),
        inventory: Mapping[str, Any] | Path | str | None = None,
        collections_path: Path | str | None = None,
        env: Mapping[str, str] | None = None,
        executable: Path | str | None = None,
    ) -> Run:
        """Start one of the collection's playbooks, or a playbook file, in the background."""
        directory = Path(tempfile.mkdtemp(prefix="run-", dir=self.directory))
        variables = {"apiwire_report_dir": str(directory / "report"), **self.patience, **(variables or {})}
        # None leaves it to the playbook, whose own variables -e would override.
        report_dir = variables["apiwire_report_dir"] or variables.pop("apiwire_report_dir") or "apiwire-report"
        write(directory / "variables.json", json.dumps(variables, default=str))
        if not isinstance(inventory, str | Path):
            write(directory / "inventory.json", json.dumps(self.inventory() if inventory is None else inventory))
            inventory = directory / "inventory.json"
        argv = [*self.on_controller(), str(executable or ansible_playbook()), playbook_argument(name)]
        argv += ["-i", str(inventory), "-e", f"@{directory / 'variables.json'}"]
        argv += ["--check"] * check + ["--diff"] * diff + list(args)
        environment = {**self.ansible_environment(collections_path), "ANSIBLE_NOCOLOR": "1", **(env or {})}
        return Run(argv, environment, directory, directory / report_dir)

    def _set_up_ansible(self, *settings: str) -> None:
        link_checkout(self.directory / "collections")
        lines = ["[defaults]", "forks = 10", *settings, "[connection]", "pipelining = true"]
        write(self.directory / "ansible.cfg", "\n".join(lines) + "\n")

    def _backends(self, backends: Sequence[str] | None, default: Sequence[str]) -> list[str]:
        return [b if ":" in b else self.api_server(b) for b in (default if backends is None else backends)]

    def _groups(self, hosts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return {
            "kube_control_plane": {"hosts": {node: hosts[node] for node in self.control_plane}},
            "kube_node": {"hosts": {node: hosts[node] for node in self.workers}},
            "k8s_cluster": {"children": {"kube_control_plane": {}, "kube_node": {}}},
        }


def ansible_playbook() -> str:
    return str(Path(sys.executable).with_name("ansible-playbook"))


def playbook_argument(name: str | Path) -> str:
    if isinstance(name, Path) or name.endswith((".yml", ".yaml")):
        return str(Path(name).resolve())
    return name if "." in name else f"apiwire.k8s.{name}"


def _replaced(text: str, old: str, new: str, place: str) -> str:
    if old not in text:
        raise LabError(f"{place} does not hold {old!r}")
    return text.replace(old, new)
