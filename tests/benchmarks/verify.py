"""Times `ansible -m ping`, a playbook of stock modules and `verify`, side by side over SSH.

    python tests/benchmarks/verify.py real     # the full lab: 3 control-plane nodes and 5 workers
    python tests/benchmarks/verify.py fleet    # the light lab: 3 and 97, each with its own SSH connection

Connections are warm and pipelining is on, which makes ping as cheap as it gets. Each figure is a median of wall times.
"""

import argparse
import contextlib
import getpass
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.base import ansible_playbook
from lab.full import FullLab
from lab.light import LightLab
from lab.system import run, wait_for, write


@contextlib.contextmanager
def real():
    with FullLab(cp=3, workers=5) as lab:
        yield lab, lab.inventory(), "kubectl"


@contextlib.contextmanager
def fleet():
    with LightLab(cp=3, workers=97) as lab:
        keys, port = lab.directory / "ssh", lab.reserve_port()
        keys.mkdir()
        for name in ("host", "id"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name)
        settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {keys}/host", f"AuthorizedKeysFile {keys}/id.pub"]
        write(keys / "config", "\n".join([*settings, "StrictModes no", "MaxStartups 100", "PidFile none", ""]))
        write(keys / "known_hosts", f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
        inventory = lab.inventory()
        inventory["all"]["vars"].update(
            ansible_connection="ssh",
            ansible_host="127.0.0.1",
            ansible_port=port,
            ansible_user=getpass.getuser(),
            ansible_python_interpreter="/usr/bin/python3",
            ansible_ssh_private_key_file=str(keys / "id"),
            ansible_ssh_common_args=f"-F /dev/null -o UserKnownHostsFile={keys}/known_hosts",
            ansible_control_path=f"{keys}/control-{{{{ inventory_hostname }}}}",
        )
        with contextlib.suppress(OSError):
            Path("/run/sshd").mkdir(exist_ok=True)
        with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", keys / "config"]) as sshd:
            try:
                wait_for("sshd", lambda: run("ssh-keyscan", "-p", port, "127.0.0.1"))
                yield lab, inventory, str(lab.programs / "kubectl")
            finally:
                for control in keys.glob("control-*"):
                    subprocess.run(["ssh", "-F", "/dev/null", "-S", control, "-O", "exit", "lab"], capture_output=True)
                sshd.terminate()


def compare(lab, inventory, kubectl, rounds):
    file = lab.directory / "benchmark.json"
    write(file, json.dumps(inventory))
    ansible = Path(ansible_playbook()).with_name("ansible")
    stock = [Path(__file__).with_name("stock.yml"), "-e", f"endpoint={lab.endpoint} kubectl={kubectl}"]
    commands = {
        "ping": [ansible, "all", "-m", "ping"],
        "stock modules": [ansible_playbook(), *stock],
        "verify": [ansible_playbook(), "apiwire.k8s.verify", "-e", f"apiwire_report_dir={lab.directory}/report"],
    }
    times = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if not times["ping"]:  # Opens the connections.
                run(*lab.on_controller(), *command, "-i", file, env=lab.ansible_environment())
            started = time.monotonic()
            run(*lab.on_controller(), *command, "-i", file, env=lab.ansible_environment())
            times[name].append(time.monotonic() - started)
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for name, seconds in medians.items():
        print(f"{len(lab.nodes)} hosts, {name}: {seconds:.1f} s, {seconds / medians['ping']:.2f} times ping")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", choices=["real", "fleet"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with {"real": real, "fleet": fleet}[options.lab]() as parts:
        compare(*parts, options.rounds)


if __name__ == "__main__":
    main()
