"""Times the repairs of a changed address and of CAs that end soon, on three control-plane nodes and two workers.

    python tests/benchmarks/opt_in.py one-address all-addresses cas

Each is one whole `ansible-playbook` run with default settings, on a cluster that was healthy.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import renewal
from lab.full import FullLab
from lab.full.renumbering import renumbering
from lab.traffic import traffic


def repair(lab, rule):
    started = time.monotonic()
    run = lab.playbook("repair", {"apiwire_also_repair": rule})
    if run.rc:
        sys.exit(run.output)
    return f"{time.monotonic() - started:.0f} s, {len(run.report['changes'])} steps"


def move(lab, *nodes):
    with renumbering(lab) as addresses:
        addresses.reboot(*nodes)
        lab.open_port(lab.lb_port)
        return repair(lab, "node-address-changed")


def renew(lab):
    renewal.leave_days(lab)
    with traffic(lab) as requests:
        took = repair(lab, "ca-expiring")
    answered = sum(sum(requests[client].values()) for client in ("staying", "following"))
    return f"{took}, {answered} requests answered, {len(requests['failures'])} failed"


CASES = {
    "one-address": lambda lab: move(lab, "cp3"),
    "all-addresses": lambda lab: move(lab, *lab.control_plane),
    "cas": renew,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    cases = parser.parse_args().cases
    with FullLab(cp=3, workers=2) as lab:
        lab.patience = {}
        for name in cases:
            lab.reset()
            print(f"{name}: {CASES[name](lab)}", flush=True)


if __name__ == "__main__":
    main()
