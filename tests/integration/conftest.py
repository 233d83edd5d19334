"""The labs, and the collection as users get it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from lab.collection import CHECKOUT
from lab.full import Pool, why_unavailable
from lab.light import LightLab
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
def _light_lab():
    with LightLab(cp=2) as lab:
        yield lab


@pytest.fixture
def light(_light_lab):
    """A healthy light lab: cp1, cp2, w1 and w2."""
    _light_lab.reset()
    return _light_lab


@pytest.fixture(scope="session")
def _pool():
    if reason := why_unavailable():
        pytest.skip(reason)
    if kept := os.environ.get("APIWIRE_LAB_KEEP"):
        pool = Pool(Path(kept))
        yield pool
        pool.release()
        return
    with tempfile.TemporaryDirectory(prefix="apiwire-full-") as directory:
        pool = Pool(Path(directory))
        yield pool
        pool.destroy()


@pytest.fixture
def full_lab(_pool, request):
    """For another shape or version: `full_lab(cp=1, workers=1, spare=0, version="1.29")` gives a healthy lab."""
    with _pool.turn():
        yield _pool.lend
    # Even idle, the cluster takes a third of a core from the tests that follow.
    if request.node is [item for item in request.session.items if "full_lab" in item.fixturenames][-1]:
        _pool.release()


@pytest.fixture
def full(full_lab):
    """A healthy full lab: cp1, cp2, cp3, w1 and w2, with w3 booted but not joined."""
    return full_lab()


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


@pytest.fixture
def install(source, tarball, tmp_path):
    """Installs the collection outside the checkout, from "tarball" or "git", and gives the collections path."""

    def install(form, galaxy=None):
        origin = tarball if form == "tarball" else f"git+file://{source}"
        settings = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(tmp_path), "ANSIBLE_HOME": str(tmp_path / "home")}
        galaxy = galaxy or Path(sys.executable).with_name("ansible-galaxy")
        run(galaxy, "collection", "install", "--offline", origin, "-p", tmp_path, env=settings)
        return tmp_path

    return install
