"""Times a move to a new name and port on the full lab, under traffic.

    python tests/benchmarks/move.py [--rounds 3]

Needs what the full lab needs. Each round starts from a healthy cluster of three control-plane nodes and two workers.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.full import FullLab
from lab.traffic import traffic


def measure(lab):
    new = f"{lab.other_lb_host}:{lab.open_port()}"
    servers = {node: lab.pids(node, "kube-apiserver") for node in lab.control_plane}
    with traffic(lab) as requests:
        started = time.monotonic()
        run = lab.playbook("migrate", {"apiwire_endpoint": new})
        seconds = time.monotonic() - started
    if run.rc:
        sys.exit(run.output)
    answered = sum(sum(requests[client].values()) for client in ("staying", "following"))
    restarts = sum(lab.pids(node, "kube-apiserver") != pids for node, pids in servers.items())
    print(
        f"{seconds:.0f} s, {len(run.report['changes'])} steps, {answered} requests answered, "
        f"{len(requests['failures'])} failed, {restarts} API server restarts",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with FullLab(cp=3, workers=2) as lab:
        for _ in range(rounds):
            lab.reset()
            measure(lab)


if __name__ == "__main__":
    main()
