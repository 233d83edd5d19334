"""An sshd on loopback, so that Ansible can reach the light lab's nodes as it reaches real ones."""

import contextlib
import getpass
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .light import LightLab
from .system import run, wait_for, write


@contextlib.contextmanager
def served(lab: LightLab) -> Iterator[dict[str, Any]]:
    """Gives the variables of a host. Each host that has them gets a connection of its own."""
    keys, port = Path(tempfile.mkdtemp(prefix="ssh-", dir=lab.directory)), lab.reserve_port()
    for name in ("host", "id"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name)
    settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {keys}/host", f"AuthorizedKeysFile {keys}/id.pub"]
    write(keys / "config", "\n".join([*settings, "StrictModes no", "MaxStartups 100", "PidFile none", ""]))
    write(keys / "known_hosts", f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    with contextlib.suppress(OSError):
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", keys / "config"]) as sshd:
        try:
            wait_for("sshd", lambda: run("ssh-keyscan", "-p", port, "127.0.0.1"))
            yield {
                "ansible_connection": "ssh",
                "ansible_host": "127.0.0.1",
                "ansible_port": port,
                "ansible_user": getpass.getuser(),
                "ansible_python_interpreter": "/usr/bin/python3",
                "ansible_ssh_private_key_file": str(keys / "id"),
                "ansible_ssh_common_args": f"-F /dev/null -o UserKnownHostsFile={keys}/known_hosts",
                "ansible_control_path": f"{keys}/control-{{{{ inventory_hostname }}}}",
            }
        finally:
            for control in keys.glob("control-*"):
                subprocess.run(["ssh", "-F", "/dev/null", "-S", control, "-O", "exit", "lab"], capture_output=True)
            sshd.terminate()
