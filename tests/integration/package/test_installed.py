"""Installed outside the checkout, on the oldest and the newest ansible-core, the collection does its main job."""

from pathlib import Path

import pytest
from lab import faults
from lab.pythons import NODE_PYTHON, environment, python
from lab.system import LabError, run
from support import contents, kubespray


@pytest.mark.parametrize(
    ("ansible", "form"), [("oldest", "tarball"), pytest.param("newest", "git", marks=pytest.mark.long)]
)
def test_verify_fails_repair_succeeds_and_each_module_works(light, install, ansible, form):
    programs, inventory = environment(ansible), light.inventory()
    with pytest.raises(LabError, match="No module named 'kubernetes'"):
        run(programs / "python", "-c", "import kubernetes")
    path = install(form, programs / "ansible-galaxy")
    if ansible == "oldest":  # ansible-core itself needs a later Python on nodes from 2.20.
        inventory["all"]["vars"]["ansible_python_interpreter"] = str(python(NODE_PYTHON))
    options = {"executable": programs / "ansible-playbook", "collections_path": path, "inventory": inventory}

    healthy = contents(light)
    faults.endpoint_without_port(light)
    found = light.playbook("verify", kubespray(light), **options)
    assert found.rc == 2, found.output
    assert {finding["rule"] for finding in found.findings() if finding["severity"] != "warning"} == {
        "control-plane-endpoint",
        "kubeconfig-server",
        "kube-proxy-server",
        "cluster-info-server",
    }
    repaired = light.playbook("repair", kubespray(light), **options)
    assert repaired.rc == 0, repaired.output
    assert contents(light) == healthy

    admin, other = light.path("cp1", "/etc/kubernetes/admin.conf"), light.api_server("cp2")
    variables = {"endpoint": light.endpoint, "other": other, "operator_kubeconfig": admin}
    used = light.playbook(Path(__file__).with_name("playbooks") / "modules.yml", variables, diff=True, **options)
    assert used.rc == 0, used.output
    assert used.output.count(f"-https://{light.endpoint}\n+https://{other}\n") == 3
    assert f"server: https://{other}" in light.path("w1", "/etc/kubernetes/kubelet.conf").read_text()
    assert "WARNING]" not in found.output + repaired.output + used.output


def test_every_file_for_nodes_imports_on_the_oldest_python_with_its_standard_library_alone(source):
    names = [f"plugins.module_utils.{path.stem}" for path in source.glob("plugins/module_utils/*.py")]
    script = f"import sys; sys.path.insert(0, {str(source)!r}); import {', '.join(names)}; print(sys.version)"
    assert run(python(NODE_PYTHON), "-ISB", "-c", script).startswith(f"{NODE_PYTHON}.")
