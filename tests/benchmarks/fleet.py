"""Times `ansible -m ping` and whole jobs on the light lab, where each host has an SSH connection of its own.

    python tests/benchmarks/fleet.py --hosts 300 verify repair migrate

A ping comes before each job, and a `verify` that is named again is run again. Each figure is a median.
`repair` mends one worker's kubelet.conf, and `migrate` moves every node to a new name and port.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.bystanders import point_at
from lab.light import LightLab
from lab.ssh import served
from timing import Timer

JOBS = ("verify", "repair", "migrate")


def prepare(lab, job):
    """Gives the job's variables."""
    if job == "repair":
        point_at(lab, f"{lab.lb_host}:{lab.reserve_port()}", lab.workers[-1:])
    return {"apiwire_endpoint": f"{lab.other_lb_host}:{lab.open_port()}"} if job == "migrate" else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--hosts", type=int, default=100)
    options = parser.parse_args()
    with LightLab(cp=3, workers=options.hosts - 3) as lab, served(lab) as over_ssh:
        inventory = lab.inventory()
        inventory["all"]["vars"].update(over_ssh)
        timer = Timer(lab, inventory)
        for job in sorted(options.jobs, key=JOBS.index):
            timer.ping()
            timer.play(job, f"apiwire.k8s.{job}", **prepare(lab, job))
        timer.show()


if __name__ == "__main__":
    main()
