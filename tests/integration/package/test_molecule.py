"""The molecule scenarios, and the example of one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lab.collection import CHECKOUT
from lab.light.__main__ import down
from lab.molecule import scenario_inventory
from support import contents

SCENARIOS = sorted(path.parent.name for path in CHECKOUT.glob("extensions/molecule/*/molecule.yml"))


def molecule(directory, scratch, *arguments, prefix=(), **variables):
    programs = Path(sys.executable).parent
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment.update(
        PATH=f"{programs}:{os.environ['PATH']}",
        ANSIBLE_HOME=str(scratch / "ansible"),
        MOLECULE_EPHEMERAL_DIRECTORY=str(scratch / "molecule"),
        NO_COLOR="1",
        **variables,
    )
    # A file, since Ansible refuses the non-blocking pipes that it could inherit.
    with open(scratch / "output", "w") as log:
        command = [*prefix, programs / "molecule", "test", *arguments]
        done = subprocess.run(command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    output = (scratch / "output").read_text()
    assert done.returncode == 0, output
    # A play that matches no host passes too.
    assert "All assertions passed" in output
    assert "no hosts matched" not in output
    return output


@pytest.mark.long
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_on_the_full_lab(full, tmp_path, scenario):
    given = tmp_path / "lab.json"
    given.write_text(scenario_inventory(full, "kubectl"))
    arguments = ["--scenario-name", scenario]
    molecule(CHECKOUT, tmp_path, *arguments, prefix=full.on_controller(), APIWIRE_LAB_INVENTORY=str(given))
    full.check_service()


@pytest.mark.long
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_on_a_light_lab_of_its_own(tmp_path, scenario):
    try:
        molecule(CHECKOUT, tmp_path, "--scenario-name", scenario)
    finally:
        down(tmp_path / "molecule/inventory/lab.json")


def test_the_example_breaks_a_cluster_and_sees_it_repaired(light, tmp_path):
    healthy = contents(light)
    repository = shutil.copytree(CHECKOUT / "examples/molecule", tmp_path / "infra")
    (tmp_path / "inventory.json").write_text(json.dumps(light.inventory()))
    output = molecule(repository, tmp_path, TEST_INVENTORY=str(tmp_path / "inventory.json"))
    assert "Point kube-proxy at " + light.endpoint in output
    assert contents(light) == healthy
