"""A host's files and processes."""

import base64
import os
from dataclasses import dataclass, field

from . import pki, texts
from .pki import DAY, NOW

# When the cluster was built, when its processes started, and when a test's edits and restarts took place.
BUILT, BOOTED, EDITED, RESTARTED = NOW - 100 * DAY, NOW - DAY, NOW - 600, NOW - 300


@dataclass
class File:
    text: str = ""
    changed: float = BUILT
    # Why it cannot be read.
    error: str | None = None
    # The target, if it is a symbolic link.
    link: str | None = None


@dataclass
class Process:
    name: str
    started: float = BOOTED
    flags: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    listens: list = field(default_factory=list)
    # A client's server as it was loaded. Unless `connections` is set, it is connected there if that answers.
    server: str | None = None
    connections: list | None = None
    # kube-proxy's: whether it has written its rules, whether it shows metrics, and how its requests were answered.
    synced: bool = True
    has_metrics: bool = True
    codes: tuple = ("200",)
    # A local proxy's.
    upstreams: list = field(default_factory=list)
    # An API server's: what it serves, the CAs of its clients, and any answers that it gives in turn.
    certificate: str = ""
    client_ca: str = ""
    answers: tuple = ()


@dataclass
class Host:
    name: str
    address: str
    # Its group in the inventory.
    group: str | None = None
    files: dict = field(default_factory=dict)
    processes: dict = field(default_factory=dict)
    # The addresses on its interfaces.
    interfaces: list = field(default_factory=list)
    # What it sees differently from the rest: addresses by name, and what answers by address.
    dns: dict = field(default_factory=dict)
    routes: dict = field(default_factory=dict)
    # The seconds by which its clock is ahead.
    clock: float = 0
    not_running: list = field(default_factory=list)
    # See pods.py.
    pods: list = field(default_factory=list)
    token_keys: dict = field(default_factory=dict)
    forwards: bool = True
    # The address that the inventory gives it.
    node_address: str = ""
    other_layout: str | None = None
    # Ansible's message, if it cannot log in.
    unreachable: str | None = None

    def file(self, path):
        file = self.files.get(path) or File(error="No such file or directory")
        return self.file(file.link) if file.link else file

    def text(self, path):
        return self.file(path).text

    @property
    def kubeconfigs(self):
        return {client: path for client, path in texts.KUBECONFIGS.items() if path in self.files}

    @property
    def manifests(self):
        return sorted(path for path in self.files if os.path.dirname(path) == texts.MANIFESTS)

    @property
    def api_server_flags(self):
        """As running, then as written."""
        running = [self.processes["apiserver"].flags] if "apiserver" in self.processes else []
        written = (texts.manifest_flags(self.text(path)) for path in self.manifests)
        return [*running, *(flags for flags in written if "etcd-servers" in flags)]

    @property
    def own_server(self):
        for flags in self.api_server_flags:
            return f"https://{flags.get('bind-address', '127.0.0.1')}:{flags['secure-port']}"
        return None

    def material(self, kubeconfig, key):
        """A kubeconfig's certificate, key or CA, whether it is embedded or in a file."""
        values = texts.kubeconfig_values(self.text(kubeconfig))
        if data := values.get(f"{key}-data"):
            return base64.b64decode(data).decode()
        return self.text(values.get(key))

    def identity(self, spec):
        """The state of the credential that a probe names, and the certificate that it then presents."""
        if "pair" in spec:
            certificate, key = map(self.text, spec["pair"])
        else:
            certificate, key = (
                self.material(spec.get("credential"), f"client-{part}") for part in ("certificate", "key")
            )
        if not certificate:
            return "none", None
        return ("loaded", certificate) if pki.is_pair(certificate, key) else ("mismatch", None)

    def start(self, name, at, kube_proxy_config):
        """Run a process on the files as they are now."""
        process = self.processes[name] = Process(name, at)
        if name in texts.PODS:
            process.flags = texts.manifest_flags(self.text(texts.manifest_path(name)))
        if name == "apiserver":
            process.listens = [[process.flags.get("bind-address", "::"), int(process.flags["secure-port"])]]
            process.certificate = self.text(process.flags["tls-cert-file"])
            process.client_ca = self.text(process.flags["client-ca-file"])
        elif name in ("nginx", "haproxy"):
            listen, process.upstreams = texts.proxy_settings(
                self.text(texts.NGINX if name == "nginx" else texts.HAPROXY)
            )
            address, _, port = listen.rpartition(":")
            process.listens = [[address, int(port)]]
        elif name in texts.KUBECONFIGS:
            config = self.text(texts.KUBECONFIGS[name]) or (kube_proxy_config if name == "kube-proxy" else "")
            process.server = texts.kubeconfig_values(config).get("server")
        if name == "kubelet":
            process.flags = {"kubeconfig": texts.KUBELET_CONF, "node-ip": self.address}
            process.listens = [["127.0.0.1", 10248], ["::", 10250]]
        elif name == "kube-proxy":
            process.listens = [["127.0.0.1", 10249], ["::", 10256]]
