"""Times `ansible -m ping`, a playbook of stock modules and `verify` on the full lab, with eight nodes.

    python tests/benchmarks/verify.py [--rounds 5]

Connections are warm and pipelining is on, which makes ping as cheap as it gets. Each figure is a median.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lab.full import FullLab
from timing import Timer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with FullLab(cp=3, workers=5) as lab:
        timer = Timer(lab, lab.inventory())
        for _ in range(rounds):
            timer.ping()
            timer.play("stock modules", Path(__file__).with_name("stock.yml"), endpoint=lab.endpoint, kubectl="kubectl")
            timer.play("verify", "apiwire.k8s.verify")
        timer.show()


if __name__ == "__main__":
    main()
