"""Nodes whose SSH port never answers."""

import contextlib
import socket
import threading

import pytest
from lab.ssh import served
from support import failing

SSH_TIMEOUT = 20
# Like kubespray's settings, these would outlast any test.
PATIENT_SSH = {
    "ANSIBLE_TIMEOUT": "3000",
    "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=5m -o ConnectionAttempts=1000",
}
SILENT = ["lost1", "lost2"]


class Listener:
    """Accepts connections and says nothing, as a hung host does. It counts them."""

    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port, self.accepted = self._server.getsockname()[1], []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self.accepted.append(self._server.accept()[0])

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        for opened in (self._server, *self.accepted):
            opened.close()


@pytest.fixture
def silence():
    with contextlib.closing(Listener()) as listener:
        yield listener


def test_each_is_tried_once_in_a_run_and_the_others_are_still_repaired(light, silence):
    path = "/etc/kubernetes/kubelet.conf"
    right = light.path("w2", path).read_text()
    light.replace_in_file("w2", path, light.endpoint, f"{light.lb_host}:{light.reserve_port()}")
    with served(light) as over_ssh:
        inventory = light.inventory()
        workers = inventory["all"]["children"]["kube_node"]["hosts"]
        workers.update({name: {**over_ssh, "ansible_port": silence.port} for name in SILENT})
        workers["refusing"] = {**over_ssh, "ansible_port": light.reserve_port()}
        workers["w2"].update(over_ssh)
        variables = {"apiwire_ssh_timeout": SSH_TIMEOUT}
        run = light.playbook("repair", variables, inventory=inventory, env=PATIENT_SSH)

    assert failing(run) == [("node-unreachable", *SILENT), ("node-unreachable", "refusing")], run.output
    assert "timed out" in run.findings("node-unreachable")[0]["cause"]
    assert light.path("w2", path).read_text() == right
    assert len(silence.accepted) == len(SILENT)
