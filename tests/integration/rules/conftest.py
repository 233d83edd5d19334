import importlib
import os
from functools import partial
from pathlib import Path

import pytest
from lab.bystanders import point_at, with_etc
from lab.system import run, write

# Every API server's certificate has this name, so it can stand for a load balancer's.
NAME = "kubernetes.default"


class Names:
    """A light lab whose endpoint is a name, which each node resolves for itself."""

    name = NAME

    def __init__(self, lab):
        self.lab, self.endpoint, self.etc = lab, f"{NAME}:{lab.lb_port}", {}
        # The root directories of the nodes that have no network.
        self.unplugged = set()
        point_at(lab, self.endpoint)
        for node in lab.nodes:
            self.resolve(node, lab.lb_host)

    def resolve(self, node, *addresses, pinned=False):
        """Unless `pinned`, the answer is in no file of the node, as if it came from DNS."""
        etc = self.lab.path(node, "/etc" if pinned else "/dns")
        lines = ["127.0.0.1 localhost", *(f"{address} {NAME}  # the API" for address in addresses)]
        write(etc / "hosts", "\n".join(lines) + "\n")
        write(etc / "nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        write(etc / "host.conf", "multi on\n")
        self.etc[self.lab.path(node)] = etc

    def dial(self, node):
        kubeconfig = self.lab.path(node, "/etc/kubernetes/kubelet.conf")
        argv = [self.lab.programs / "kubectl", f"--kubeconfig={kubeconfig}", "get", "--raw=/api"]
        return self.on(node, lambda: run(*argv, env={"HOME": str(self.lab.path(node, "/root"))}))

    def on(self, node, function, *args):
        return self.at(self.lab.path(node), function, *args)

    def at(self, root, function, *args):
        return with_etc(self.etc[root], partial(function, *args), offline=root in self.unplugged)


@pytest.fixture
def names(light, monkeypatch):
    if os.geteuid():
        pytest.skip("a mount namespace needs root")
    # The collection can be imported only once pytest is configured, which is after this file is read.
    direct, found = importlib.import_module("direct"), Names(light)
    for name in ("observe", "apply"):
        real = getattr(direct, name)
        monkeypatch.setattr(direct, name, lambda layout, ask, real=real: found.at(Path(layout.root), real, layout, ask))
    return found


@pytest.fixture(scope="session")
def stranger(_light_lab, tmp_path_factory):
    """The files that kubeadm writes for another cluster at the same endpoint."""
    directory, kubeadm = tmp_path_factory.mktemp("stranger"), _light_lab.programs / "kubeadm"
    config = (_light_lab.directory / "kubeadm/cp1.yaml").read_text()
    config = config.replace(str(_light_lab.path("cp1", "/etc/kubernetes/pki")), str(directory))
    write(directory / "config.yaml", config)
    for phase in (["certs", "ca"], ["certs", "apiserver"], ["kubeconfig", "admin", f"--kubeconfig-dir={directory}"]):
        run(kubeadm, "init", "phase", *phase, f"--config={directory}/config.yaml")
    write(
        directory / "apiserver.pem", "".join((directory / f"apiserver.{part}").read_text() for part in ("crt", "key"))
    )
    return directory
