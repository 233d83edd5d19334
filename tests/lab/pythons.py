"""Other Pythons than the tests' own, and the virtual environments of tests/environments. All are kept in the cache.

`python -m lab.pythons NAME` prints the bin directory of one that can run the tests themselves.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from .cache import cached, from_conda_forge
from .collection import CHECKOUT
from .system import LabError, run

NODE_PYTHON = "3.8"
_PYTHON_OF = {"oldest": "3.10", "newest": "3.13", "checks": "3.11"}


def python(version: str) -> Path:
    """From PATH or pyenv, else from conda-forge."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for candidate in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        try:
            if candidate:
                return Path(run(candidate, "-c", "import ensurepip, ssl, sys; print(sys.executable)").strip())
        except LabError:
            continue  # A shim for a version that is not selected, or a Python that lacks its venv module.
    return from_conda_forge(f"python-{version}", [f"python {version}.*"], f"put python{version} on PATH") / "bin/python"


def environment(name: str, with_tests: bool = False) -> Path:
    """The bin directory of an environment that has the packages of tests/environments/NAME.txt."""
    files = [CHECKOUT / "tests/requirements.txt"] * with_tests + [CHECKOUT / f"tests/environments/{name}.txt"]

    def build(prefix: Path) -> None:
        run(python(_PYTHON_OF[name]), "-m", "venv", prefix)
        # One by one, so that the environment's versions replace those that the tests ask for.
        for requirements in files:
            run(prefix / "bin/pip", "install", "--quiet", "--upgrade", "-r", requirements)

    return cached(f"{name}-{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:12]}", build) / "bin"


if __name__ == "__main__":
    if sys.argv[1] not in ("oldest", "newest"):
        sys.exit(f"lab: APIWIRE_LAB_ANSIBLE is {sys.argv[1]!r}, and must be oldest or newest")
    try:
        print(environment(sys.argv[1], with_tests=True))
    except LabError as error:
        sys.exit(f"lab: {error}")
