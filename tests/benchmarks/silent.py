"""Times `verify` over SSH with and without nodes that never answer, beside `ansible -m ping` with them.

python tests/benchmarks/silent.py
"""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.base import ansible_playbook
from lab.light import LightLab
from lab.ssh import served

SILENT, OPTIONS = 20, ["--forks=5", "--timeout=10"]


def timed(lab, inventory, *command):
    file = lab.directory / "benchmark.json"
    file.write_text(json.dumps(inventory))
    started = time.monotonic()
    done = subprocess.run(
        [*command, "-i", file, *OPTIONS],
        env=lab.ansible_environment(),
        cwd=lab.directory,
        input=b"",
        capture_output=True,
    )
    return f"{time.monotonic() - started:.1f} s, exit code {done.returncode}"


def main():
    verify, ping = [ansible_playbook(), "apiwire.k8s.verify"], [Path(ansible_playbook()).with_name("ansible"), "all"]
    with LightLab(cp=2) as lab, served(lab) as over_ssh, socket.create_server(("127.0.0.1", 0)) as silence:
        inventory = lab.inventory()
        inventory["all"]["vars"].update(over_ssh)
        timed(lab, inventory, *ping, "-m", "ping")  # Opens the connections.
        print(f"verify, {len(lab.nodes)} nodes: {timed(lab, inventory, *verify)}")
        lost = {f"lost{number}": {"ansible_port": silence.getsockname()[1]} for number in range(SILENT)}
        inventory["all"]["children"]["kube_node"]["hosts"].update(lost)
        print(f"verify, and {SILENT} silent ones: {timed(lab, inventory, *verify)}")
        print(f"ping, and {SILENT} silent ones: {timed(lab, inventory, *ping, '-m', 'ping')}")


if __name__ == "__main__":
    main()
