"""Plain etcd members on loopback, each under a root of its own with kubeadm's files, and no Kubernetes."""

import json
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

import yaml

from .system import LabError, run, wait_for, write

PKI = "etc/kubernetes/pki/etcd"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def can_add_a_member(etcdctl: Callable[..., str], peer_url: str) -> bool:
    """What a control-plane join asks of etcd. The list is left as it was."""
    try:
        added = etcdctl("member", "add", "next", "--learner", f"--peer-urls={peer_url}")
    except LabError as error:
        if "unhealthy cluster" in str(error):
            return False
        raise
    wait_for("the member to be removed", lambda: etcdctl("member", "remove", added.split()[1]))
    return True


class EtcdHosts:
    """A context manager. `program` may be any release of etcd, and `etcdctl` judges what was done to it."""

    def __init__(self, directory: Path, program: Path, etcdctl: Path, names: tuple[str, ...]) -> None:
        self.directory, self.program, self._etcdctl, self.names = directory, program, etcdctl, names
        self.client_urls = {name: f"https://127.0.0.1:{_free_port()}" for name in names}
        self.peer_urls = {name: f"https://127.0.0.1:{_free_port()}" for name in names}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "EtcdHosts":
        self._issue(self.directory / "ca")
        for name in self.names:
            pki = self.root(name) / PKI
            write(pki / "ca.crt", (self.directory / "ca.crt").read_text())
            signed = [f"-CA={self.directory}/ca.crt", f"-CAkey={self.directory}/ca.key"]
            extensions = ["-addext=basicConstraints=CA:FALSE", "-addext=subjectAltName=IP:127.0.0.1"]
            self._issue(pki / "server", *signed, *extensions)
            self._issue(pki / "peer", *signed, *extensions)
        for name in self.names:
            self.start(name)
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._processes):
            self.stop(name)

    @staticmethod
    def _issue(stem: Path, *options: str) -> None:
        key = ["-newkey=ec", "-pkeyopt=ec_paramgen_curve:P-256", "-noenc", f"-keyout={stem}.key"]
        run("openssl", "req", "-x509", "-days=3650", f"-subj=/CN={stem.name}", f"-out={stem}.crt", *key, *options)

    def root(self, name: str) -> Path:
        return self.directory / name

    def data_dir(self, name: str) -> str:
        return str(self.root(name) / "var/lib/etcd")

    def start(self, name: str) -> None:
        pki = self.root(name) / PKI
        flags = {
            "name": name,
            "data-dir": self.data_dir(name),
            "initial-cluster": ",".join(f"{member}={url}" for member, url in self.peer_urls.items()),
            **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), self.client_urls[name]),
            **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), self.peer_urls[name]),
            "unsafe-no-fsync": "true",
        }
        for side, stem in (("", "server"), ("peer-", "peer")):
            flags[f"{side}cert-file"], flags[f"{side}key-file"] = f"{pki}/{stem}.crt", f"{pki}/{stem}.key"
            flags[f"{side}trusted-ca-file"], flags[f"{side}client-cert-auth"] = f"{pki}/ca.crt", "true"
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        container = {"name": "etcd", "image": "etcd", "command": ["etcd", *words]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": {"containers": [container]}}
        write(self.root(name) / "etc/kubernetes/manifests/etcd.yaml", yaml.safe_dump(pod))
        with open(self.directory / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen([self.program, *words], stdout=log, stderr=log)

    def stop(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def move_peer_listener(self, name: str) -> None:
        """Start it again on another port, and leave the member list as it is."""
        self.stop(name)
        self.peer_urls[name] = f"https://127.0.0.1:{_free_port()}"
        self.start(name)

    def etcdctl(self, name: str, *arguments: str) -> str:
        pki = self.root(name) / PKI
        tls = [f"--cacert={pki}/ca.crt", f"--cert={pki}/server.crt", f"--key={pki}/server.key"]
        return run(self._etcdctl, f"--endpoints={self.client_urls[name]}", *tls, *arguments)

    def members(self, name: str) -> dict[str, list[str]]:
        """The peer URLs by name, as one member lists them."""
        listed = json.loads(self.etcdctl(name, "member", "list", "-w", "json"))["members"]
        return {member.get("name", ""): member["peerURLs"] for member in listed}

    def wait_until_healthy(self) -> None:
        for name in self._processes:
            wait_for(f"etcd on {name}", lambda name=name: self.etcdctl(name, "get", "any") == "", 60)
