"""The roles inside other people's playbooks."""

import json
from pathlib import Path

import pytest
from direct import job
from lab import faults
from lab.base import KUBE_PROXY
from lab.kubespray import as_before_2_31
from lab.pythons import environment
from support import contents, kubespray, shared

PLAYBOOKS = Path(__file__).with_name("playbooks")


def play(lab, name, directory, variables=None, **options):
    """With no -e for the reports' directory, which would win over the playbook's own."""
    inventory = options.pop("inventory", None) or lab.inventory()
    inventory["all"]["vars"].update(variables or {})
    given = {"reports": str(directory), "apiwire_report_dir": None}
    run = lab.playbook(PLAYBOOKS / name, given, inventory=inventory, **options)
    return run, {path.parent.name: json.loads(path.read_text()) for path in directory.glob("*/report.json")}


@pytest.mark.parametrize("ansible", ["own", pytest.param("newest", marks=pytest.mark.long)])
def test_imported_and_included_with_tags_beside_kubesprays_defaults(light, tmp_path, ansible):
    healthy = contents(light)
    faults.kube_proxy_on_first_node(light)
    inventory = light.inventory()
    groups = inventory["all"]["children"]
    del groups["k8s_cluster"]
    # Hosts that are not nodes come first in the play, and any attempt to reach them would fail.
    others = {name: {"hosts": {f"{name}1": {"ansible_python_interpreter": "/absent"}}} for name in ("bastion", "nfs")}
    inventory["all"]["children"] = {**others, **groups}
    # One variable cannot be evaluated on the workers, and the load balancer's are not loaded until group_by.
    groups["kube_control_plane"]["vars"] = {"public_name": "kubernetes"}
    balancer = {"loadbalancer_apiserver": kubespray(light)["loadbalancer_apiserver"]}
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/k8s_cluster.json").write_text(
        json.dumps({**balancer, "apiwire_extra_sans": "{{ public_name }}"})
    )
    (tmp_path / "empty.ini").write_text("[unused]\n")

    executable = environment(ansible) / "ansible-playbook" if ansible != "own" else None
    arguments = ["--tags", "wiring", "-i", str(tmp_path / "empty.ini")]
    port = {"kube_apiserver_port": light.bind_port}
    run, reports = play(light, "roles.yml", tmp_path, port, inventory=inventory, args=arguments, executable=executable)
    assert run.rc == 0, run.output
    assert {name: one["passed"] for name, one in reports.items()} == {"found": False, "repaired": True, "passed": True}
    errors = [finding["rule"] for finding in reports["found"]["findings"] if finding["severity"] != "warning"]
    assert errors == ["kube-proxy-server"]
    assert "loadbalancer" in reports["found"]["endpoint"]["source"]
    assert contents(light) == healthy
    assert "DEPRECATION WARNING" not in run.output


def test_serial_and_the_free_strategy_are_refused_before_any_change(light, tmp_path):
    faults.kube_proxy_on_first_node(light)
    broken = contents(light)
    run, reports = play(light, "refused.yml", tmp_path)
    assert (run.rc, run.changed) == (2, 0), run.output
    assert run.output.count("All assertions passed") == len(light.nodes)
    assert set(reports) == {"free", "serial"}
    assert all("cannot run under `serial`" in report["summary"] for report in reports.values())
    assert contents(light) == broken


@pytest.mark.long
def test_under_a_limit_a_role_repairs_that_host_and_no_shared_value(light, tmp_path):
    wrong, right = faults.endpoint_without_port(light), f"https://{light.endpoint}"
    playbook = tmp_path / "site.yml"
    playbook.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "roles": ["apiwire.k8s.repair"]}]))
    run = light.playbook(playbook, kubespray(light), args=["--limit", "cp1,w1"])
    assert run.rc == 2, run.output
    assert right in light.path("w1", "/etc/kubernetes/kubelet.conf").read_text()
    assert wrong in light.path("w2", "/etc/kubernetes/kubelet.conf").read_text()
    assert wrong in shared(light, KUBE_PROXY)
    assert "apiwire_accept_unchecked" in run.output


def test_an_older_kubespray_behind_a_load_balancer_raises_no_alarm(light):
    as_before_2_31(light, light.endpoint)
    before = contents(light)
    for release in ("2.30", None):
        run = job(light, "repair", {**kubespray(light), "apiwire_installer_version": release})
        assert (run.rc, run.changed, run.findings()) == (0, 0, []), run.output
    assert contents(light) == before
