"""Journals that a release wrote on the light lab are rolled back. See tests/pins/README.md."""

import pins
import pytest
from pins import journals, repairs
from pins.replay import roll_back
from support import dial

STORED = pins.stored("journals/light/*.json")


@pytest.fixture(scope="module")
def network():
    with repairs.isolated_lab() as running:
        yield running


@pytest.mark.parametrize("path", STORED.values(), ids=list(STORED))
def test_a_rollback_restores_every_byte(network, path):
    stored = pins.load(path)
    # These nodes are directories, so a service or any other path would be the machine's own.
    assert "restart_service" not in {action["op"] for action in journals.actions(stored)}
    assert all(entry["target"].get("file", pins.LAB).startswith(pins.LAB) for _, entry in journals.entries(stored))

    with repairs.LIGHT[path.stem](network) as repair:
        roll_back(repair, path)
        if not stored["needs_force"]:
            # A proxy's old file has a dead upstream, which some connections meet.
            assert "APIVersions" in network.lab.wait_for("w1 to reach the API", lambda: dial(network.lab, "w1"))
