"""`python -m lab.prepare DIRECTORY` fetches the programs, and makes DIRECTORY a collections path for the checkout."""

import sys
from pathlib import Path

from .collection import link_checkout
from .programs import find_programs, kubernetes_version
from .system import LabError

if __name__ == "__main__":
    link_checkout(Path(sys.argv[1]))
    try:
        print(f"Testing on Kubernetes {kubernetes_version(find_programs())}")
    except LabError as error:
        sys.exit(f"lab: {error}")
