"""The labs, as fixtures."""

import os
import tempfile
from pathlib import Path

import pytest
from lab.full import Pool, why_unavailable
from lab.light import LightLab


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
def full_lab(_pool):
    """For another shape or version: `full_lab(cp=1, workers=1, spare=0, version="1.29")` gives a healthy lab."""
    with _pool.turn():
        yield _pool.lend


@pytest.fixture
def full(full_lab):
    """A healthy full lab: cp1, cp2, cp3, w1 and w2, with w3 booted but not joined."""
    return full_lab()
