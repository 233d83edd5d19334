"""The labs, as fixtures."""

import pytest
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
