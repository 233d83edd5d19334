"""The main job on the light lab: a wrong copy of the endpoint is found and repaired, and a right one is left alone."""

import pytest
from direct import job
from lab import faults
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from lab.system import LabError
from support import contents, dial, kubespray, shared


def test_a_healthy_cluster_passes_and_is_left_alone(light):
    before = contents(light)
    run = light.playbook("repair")
    assert (run.rc, run.changed, run.findings(severity="error")) == (0, 0, []), run.output
    assert run.report["endpoint"] == {"address": light.endpoint, "source": "ConfigMap/kube-system/kubeadm-config"}
    assert {path["status"] for path in run.report["paths"]} == {"ok"}
    assert {path["host"] for path in run.report["paths"] if path["client"] == "kube-proxy"} == set(light.nodes)
    assert contents(light) == before


def test_kube_proxy_on_loopback_is_named_planned_and_repaired(light):
    healthy = contents(light)
    wrong = faults.kube_proxy_on_loopback(light)
    broken = contents(light)

    run = light.playbook("verify", kubespray(light))
    (finding,) = run.findings(severity="error")
    assert run.rc == 2
    assert (finding["rule"], finding["subject"]) == ("kube-proxy-server", "ConfigMap/kube-system/kube-proxy")
    assert (finding["found"], finding["expected"]) == (wrong, f"https://{light.endpoint}")
    assert set(light.workers) <= set(finding["hosts"])
    assert "apiwire.k8s.repair" in run.output

    planned = light.playbook("repair", kubespray(light), check=True, diff=True)
    assert planned.rc == 0, planned.output
    assert f"-{wrong}\n+https://{light.endpoint}" in planned.output
    assert contents(light) == broken

    run = light.playbook("repair", kubespray(light))
    assert run.rc == 0, run.output
    assert [{**change, "status": "planned"} for change in run.report["changes"]] == planned.report["changes"]
    assert contents(light) == healthy


def test_an_endpoint_without_its_port_is_repaired_while_it_is_dead(light):
    healthy = contents(light)
    faults.endpoint_without_port(light)
    with pytest.raises(LabError, match="refused"):
        dial(light, "w1")
    broken = contents(light)

    guess = job(light, "repair")
    assert guess.rc == 2
    assert guess.findings(severity="error")
    assert contents(light) == broken

    run = light.playbook("repair", kubespray(light))
    assert run.rc == 0, run.output
    assert run.report["changes"][-1]["subject"] == "ConfigMap/kube-system/kubeadm-config"
    assert "APIVersions" in dial(light, "w1")
    assert contents(light) == healthy


def test_a_stale_inventory_never_drags_the_cluster_back(light):
    old = f"{light.lb_host}:{light.open_port()}"
    before = contents(light)
    run = job(light, "repair", {"apiwire_endpoint": old})
    assert [finding["rule"] for finding in run.findings(severity="error")] == ["endpoint-disputed"]
    assert (run.rc, contents(light)) == (2, before)


def test_an_edit_to_kubeadm_config_alone_is_contested_and_nothing_follows_it(light):
    other = f"{light.lb_host}:{light.open_port()}"
    light.replace_in_configmap(*KUBEADM_CONFIG, light.endpoint, other)
    before = contents(light)
    run = job(light, "repair")
    (finding,) = run.findings(severity="error")
    assert (finding["rule"], finding["expected"]) == ("endpoint-unclear", f"{other} or {light.endpoint}")
    assert contents(light) == before


def test_a_shared_value_needs_the_word_of_every_node(light):
    wrong = faults.kube_proxy_on_loopback(light)
    light.replace_in_configmap(*CLUSTER_INFO, light.endpoint, light.api_server("cp2"))
    inventory = light.inventory()
    lost = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": light.reserve_port()}
    inventory["all"]["children"]["kube_node"]["hosts"]["w2"].update(lost)

    run = light.playbook("repair", inventory=inventory, args=["--limit", "!w1"])
    assert run.rc == 2
    assert run.findings("node-unreachable", "unknown")[0]["hosts"] == ["w2"]
    assert ["w1"] in [entry["hosts"] for entry in run.report["out_of_scope"]]
    assert "apiwire_accept_unchecked=w1,w2" in run.findings("kube-proxy-server")[0]["fix"]
    assert wrong in shared(light, KUBE_PROXY)

    run = light.playbook("repair", {"apiwire_accept_unchecked": "w1,w2"}, inventory=inventory, args=["--limit", "!w1"])
    assert run.rc == 0, run.output
    assert run.findings("node-unreachable")[0]["accepted"]
    assert light.endpoint in shared(light, KUBE_PROXY)
    assert light.endpoint in shared(light, CLUSTER_INFO)


def test_a_run_that_examined_nothing_fails(light):
    run = light.playbook("verify", inventory={"all": {"hosts": {}}})
    assert (run.rc, [finding["rule"] for finding in run.findings()]) == (2, ["nothing-examined"])


def test_a_mistyped_variable_is_refused_with_a_report(light):
    run = light.playbook("repair", {"apiwire_endpiont": light.endpoint})
    assert run.rc == 2
    assert "Did you mean apiwire_endpoint?" in run.report["error"]


def test_a_controller_without_jmespath_is_told_what_to_install(light, tmp_path):
    (tmp_path / "jmespath.py").write_text("raise ModuleNotFoundError(\"No module named 'jmespath'\")")
    run = light.playbook("repair", env={"PYTHONPATH": str(tmp_path)})
    assert (run.rc, run.changed) == (2, 0), run.output
    assert "-m pip install jmespath" in run.report["error"]


def test_an_endpoint_with_an_empty_port_is_read_as_kubeadm_reads_it(light, tmp_path):
    config = (light.directory / "kubeadm/cp1.yaml").read_text().replace(light.endpoint, f"'{light.lb_host}:'")
    (tmp_path / "config.yaml").write_text(config)
    phase = ["kubeadm", "init", "phase", "kubeconfig", "admin", f"--kubeconfig-dir={tmp_path}"]
    light.run("cp1", *phase, f"--config={tmp_path}/config.yaml")
    taken = f"{light.lb_host}:{light.bind_port}"
    assert f"server: https://{taken}\n" in (tmp_path / "admin.conf").read_text()

    light.replace_in_configmap(*KUBEADM_CONFIG, light.endpoint, f"'{light.lb_host}:'")
    declared = {"apiwire_endpoint": light.endpoint}
    (finding,) = job(light, "verify", declared).findings()
    assert finding["cause"].startswith(f"It has no port, so kubeadm takes {light.bind_port}.")
    assert job(light, "repair", declared).rc == 0
    assert light.endpoint in shared(light, KUBEADM_CONFIG)
