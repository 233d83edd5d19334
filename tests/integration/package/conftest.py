"""The collection as users get it."""

import shutil
import sys
from pathlib import Path

import pytest
from lab.collection import CHECKOUT
from lab.system import run, write

# What gathers in a checkout that is worked in.
LITTER = (
    ".venv/bin/python",
    "venv/bin/python",
    ".ansible/modules/a.py",
    "apiwire-report/snapshot.json",
    "examples/kubespray/apiwire-report/snapshot.json",
    "plugins/action/__pycache__/a.pyc",
    "apiwire-k8s-0.0.1.tar.gz",
)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A git repository that holds the checkout's files as they are now, and some litter."""
    directory = tmp_path_factory.mktemp("source") / "k8s"
    ignore = shutil.ignore_patterns(".git", ".*_cache", ".ansible", ".venv*", "venv", "__pycache__")
    shutil.copytree(CHECKOUT, directory, symlinks=True, ignore=ignore)
    git = ["git", "-C", directory, "-c", "user.name=Tests", "-c", "user.email=tests@example.test"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=Test"]):
        run(*git, *arguments)
    for name in LITTER:
        write(directory / name, "")
    return directory


@pytest.fixture(scope="session")
def tarball(source):
    output = source.with_name("built")
    run(Path(sys.executable).with_name("ansible-galaxy"), "collection", "build", source, "--output-path", output)
    (built,) = output.iterdir()
    return built
