"""Where the CPU time of a visit goes on a node: a healthy worker's part of `verify`, beside ping's.

    python tests/benchmarks/visit.py

It keeps the programs that Ansible sends to a worker of the light lab, and runs them again. Each figure is a median.
"""

import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.light import LightLab
from lab.ssh import served
from lab.system import write
from timing import Timer

PYTHON, ROUNDS = "/usr/bin/python3", 15


def milliseconds(argv, program=os.devnull, env=None):
    times = []
    for _ in range(ROUNDS):
        with open(program) as source:
            process = subprocess.Popen(argv, stdin=source, stdout=subprocess.DEVNULL, env=env or {})
            _, process.returncode, usage = os.wait4(process.pid, 0)
        times.append(1000 * (usage.ru_utime + usage.ru_stime))
    return statistics.median(times)


def imports(program, prefix):
    """The milliseconds of the outermost imports whose names start so."""
    times = []
    for _ in range(ROUNDS):
        done = subprocess.run([PYTHON, "-X", "importtime"], input=program.read_bytes(), capture_output=True, env={})
        times.append(sum(map(int, re.findall(rf"(\d+) \| {prefix}", done.stderr.decode()))) / 1000)
    return statistics.median(times)


def main():
    with LightLab(cp=3, workers=1) as lab, served(lab) as over_ssh:
        sent, keeper = lab.directory / "sent.py", lab.directory / "keeper"
        write(keeper, f"#!/bin/sh\ntee {sent} | {PYTHON}\n")
        keeper.chmod(0o755)
        inventory = lab.inventory()
        worker = f"{{{{ '{keeper}' if inventory_hostname == '{lab.workers[0]}' else '{PYTHON}' }}}}"
        inventory["all"]["vars"].update(over_ssh, ansible_python_interpreter=worker)
        timer = Timer(lab, inventory)
        # bash reads ~/.bashrc when it finds that sshd has started it.
        session = {"SSH_CLIENT": "lab", "HOME": str(Path.home()), "PATH": os.defpath}
        print(f"The login shell: {milliseconds(['/bin/bash', '-c', 'true'], env=session):.0f} ms")
        for name, run in (("ping", timer.ping), ("verify", lambda: timer.play("verify", "apiwire.k8s.verify"))):
            run()
            print(
                f"{name}: {milliseconds([PYTHON], sent):.0f} ms for a program of {sent.stat().st_size // 1000} kB. "
                f"Importing Ansible's code takes {imports(sent, 'ansible[.]'):.0f} ms, "
                f"and the collection's {imports(sent, 'ansible_collections'):.0f} ms"
            )


if __name__ == "__main__":
    main()
