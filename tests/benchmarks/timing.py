"""Times whole runs of Ansible on a lab's controller."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from lab.base import ansible_playbook
from lab.system import write


class Cost(NamedTuple):
    seconds: float
    # Of Ansible with its workers and ssh clients. The nodes' side is not in these two.
    cpu: float
    megabytes: float


class Timer:
    def __init__(self, lab, inventory):
        self.lab, self.costs = lab, {}
        self._inventory = lab.directory / "benchmark.json"
        # A round over many hosts outlasts Ansible's 60 s, and ping would then be timed with new connections.
        inventory["all"]["vars"]["ansible_ssh_args"] = "-C -o ControlMaster=auto -o ControlPersist=30m"
        write(self._inventory, json.dumps(inventory))
        self.ping("Opening the connections")
        self.costs.clear()

    def ping(self, name="ping"):
        self._time(name, Path(ansible_playbook()).with_name("ansible"), "all", "-m", "ping")

    def play(self, name, playbook, **variables):
        variables["apiwire_report_dir"] = str(self.lab.directory / "report")
        self._time(name, ansible_playbook(), playbook, "-e", json.dumps(variables))

    def _time(self, name, *argv):
        log, started = self.lab.directory / "benchmark.log", time.monotonic()
        with open(log, "w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = [*self.lab.on_controller(), *argv, "-i", self._inventory]
            process = subprocess.Popen(command, env=self.lab.ansible_environment(), **streams)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(f"{name} failed:\n{log.read_text().partition('PLAY RECAP')[0][-4000:]}")
        cost = Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        self.costs.setdefault(name, []).append(cost)

    def show(self):
        medians = {name: Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in self.costs.items()}
        for name, cost in medians.items():
            print(
                f"{len(self.lab.nodes)} hosts, {name}: {cost.seconds:.1f} s, "
                f"{cost.seconds / medians['ping'].seconds:.2f} times ping; "
                f"the controller's CPU {cost.cpu:.1f} s, its largest process {cost.megabytes:.0f} MB"
            )
