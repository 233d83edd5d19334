"""Nodes whose SSH port never answers, more of them than Ansible has forks."""

import contextlib
import socket
import threading

import pytest
from lab.ssh import served
from support import failing

FORKS, SSH_TIMEOUT = 2, 20
# Like kubespray's settings, these would outlast any test.
PATIENT_SSH = {
    "ANSIBLE_TIMEOUT": "3000",
    "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=5m -o ConnectionAttempts=1000",
}
SILENT = [f"lost{number}" for number in range(3 * FORKS)]


class Listener:
    """Accepts connections and says nothing, as a hung host does. It counts how many are open at once."""

    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port, self.accepted, self.open, self.most = self._server.getsockname()[1], 0, set(), 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._server.accept()
                self.open.add(connection)
                self.accepted, self.most = self.accepted + 1, max(self.most, len(self.open))
                threading.Thread(target=self._hold, args=[connection], daemon=True).start()

    def _hold(self, connection):
        with connection, contextlib.suppress(OSError):
            while connection.recv(1024):
                pass
        self.open.discard(connection)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()


@pytest.fixture
def silence():
    with contextlib.closing(Listener()) as listener:
        yield listener


def test_they_share_one_time_out_and_a_slow_node_is_still_mended(light, silence):
    path = "/etc/kubernetes/kubelet.conf"
    right = light.path("w2", path).read_text()
    light.replace_in_file("w2", path, light.endpoint, f"{light.lb_host}:{light.reserve_port()}")
    with served(light) as over_ssh:
        inventory = light.inventory()
        workers = inventory["all"]["children"]["kube_node"]["hosts"]
        workers.update({name: {**over_ssh, "ansible_port": silence.port} for name in SILENT})
        workers["refusing"] = {**over_ssh, "ansible_port": light.reserve_port()}
        # These two come last, since a node that is slow to connect makes the run more patient with the rest.
        workers["w1"] = {**workers.pop("w1"), **over_ssh}
        proxy = "-o 'ProxyCommand=sh -c \"sleep 2; exec busybox nc %h %p\"'"
        workers["w2"] = {**workers.pop("w2"), **over_ssh, "ansible_ssh_extra_args": proxy}
        variables = {"apiwire_ssh_timeout": SSH_TIMEOUT}
        run = light.playbook("repair", variables, inventory=inventory, args=[f"--forks={FORKS}"], env=PATIENT_SSH)

    assert failing(run) == [("node-unreachable", *SILENT), ("node-unreachable", "refusing")], run.output
    assert "timed out" in run.findings("node-unreachable")[0]["cause"]
    assert light.path("w2", path).read_text() == right
    # Each was dialled once in the whole run, and while all the others were still being waited for.
    assert (silence.accepted, silence.most) == (len(SILENT), len(SILENT))
