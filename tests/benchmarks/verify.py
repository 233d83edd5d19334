"""Times `ansible -m ping`, a playbook of stock modules and `verify`, side by side over SSH.

    python tests/benchmarks/verify.py real     # the full lab: 3 control-plane nodes and 5 workers
    python tests/benchmarks/verify.py fleet    # the light lab: 3 and 97, each with its own SSH connection

Connections are warm and pipelining is on, which makes ping as cheap as it gets. Each figure is a median of wall times.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.base import ansible_playbook
from lab.full import FullLab
from lab.light import LightLab
from lab.ssh import served
from lab.system import run, write


@contextlib.contextmanager
def real():
    with FullLab(cp=3, workers=5) as lab:
        yield lab, lab.inventory(), "kubectl"


@contextlib.contextmanager
def fleet():
    with LightLab(cp=3, workers=97) as lab, served(lab) as over_ssh:
        inventory = lab.inventory()
        inventory["all"]["vars"].update(over_ssh)
        yield lab, inventory, str(lab.programs / "kubectl")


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
