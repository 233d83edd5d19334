"""Times whole runs of Ansible on a lab's controller."""

import json
import os
import re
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


def _profile(tasks, started, ended):
    """By a task's name, its seconds and forks. Waves of the same kind count as one."""
    rows = {"Before the first task": (tasks[0]["started"] - started, 0)}
    for task, until in zip(tasks, [*(task["started"] for task in tasks[1:]), ended], strict=True):
        name = re.sub(r"Wave \d+ of \d+: (\w+).*", r"Waves: \1", task["name"])
        seconds, forks = rows.get(name, (0, 0))
        rows[name] = seconds + until - task["started"], forks + task["forks"]
    return rows


class Timer:
    def __init__(self, lab, inventory):
        self.lab, self.costs, self.profiles = lab, {}, {}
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
        noted, started = self.lab.directory / "task-times.json", time.monotonic()
        env = {"ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callbacks")), "APIWIRE_TASK_TIMES": str(noted)}
        self._time(name, ansible_playbook(), playbook, "-e", json.dumps(variables), **env)
        self.profiles[name] = _profile(json.loads(noted.read_text()), started, time.monotonic())

    def _time(self, name, *argv, **env):
        log, started = self.lab.directory / "benchmark.log", time.monotonic()
        with open(log, "w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = [*self.lab.on_controller(), *argv, "-i", self._inventory]
            process = subprocess.Popen(command, env={**self.lab.ansible_environment(), **env}, **streams)
            _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(f"{name} failed:\n{log.read_text().partition('PLAY RECAP')[0][-4000:]}")
        cost = Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        self.costs.setdefault(name, []).append(cost)

    def show(self):
        """The median of each figure, and the profile of the last run."""
        medians = {name: Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in self.costs.items()}
        for name, cost in medians.items():
            print(
                f"{len(self.lab.nodes)} hosts, {name}: {cost.seconds:.1f} s, "
                f"{cost.seconds / medians['ping'].seconds:.2f} times ping; "
                f"the controller's CPU {cost.cpu:.1f} s, its largest process {cost.megabytes:.0f} MB"
            )
            for task, (seconds, forks) in self.profiles.get(name, {}).items():
                print(f"    {seconds:7.2f} s {forks:6} forks  {task}")
