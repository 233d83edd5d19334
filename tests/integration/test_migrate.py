"""Moves on the light lab, and their refusal."""

import pytest
import yaml
from direct import job
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from lab.light import LightLab
from support import contents, dial, server_of, shared


@pytest.mark.long
def test_a_move_to_a_new_name_and_port_and_its_rollback(light):
    before, old = contents(light), light.lb_port
    new = f"{light.other_lb_host}:{light.open_port()}"
    servers = [light.pod(node).pid for node in light.control_plane]

    planned = light.playbook("migrate", {"apiwire_endpoint": new}, check=True)
    assert planned.rc == 0, planned.output
    assert "apiwire.k8s.rollback" not in planned.output
    assert contents(light) == before

    run = light.playbook("migrate", {"apiwire_endpoint": new})
    assert run.rc == 0, run.output
    assert [{**change, "status": "planned"} for change in run.report["changes"]] == planned.report["changes"]
    assert [(entry["address"], entry["can_close"]) for entry in run.report["old_endpoints"]] == [(light.endpoint, True)]
    assert "outside the cluster cannot be seen" in run.output
    assert run.report["inventory_lines"] == []

    light.close_port(old)
    for node in light.nodes:
        assert "APIVersions" in dial(light, node)
    assert all(new in shared(light, place) for place in (KUBE_PROXY, CLUSTER_INFO, KUBEADM_CONFIG))
    assert [light.pod(node).pid for node in light.control_plane] == servers
    again = job(light, "repair", {"apiwire_endpoint": new})
    assert (again.rc, again.report["changes"]) == (0, []), again.output

    moved = contents(light)
    refused = job(light, "rollback")
    assert "does not work from" in refused.report["error"]
    assert contents(light) == moved

    light.open_port(old)
    run = light.playbook("rollback")
    assert run.rc == 0, run.output
    assert contents(light) == before
    assert job(light, "rollback").report["changes"] == []


def test_a_move_from_one_node_to_a_load_balancer(light):
    assert job(light, "migrate", {"apiwire_endpoint": light.api_server("cp1"), "apiwire_force": True}).rc == 0
    assert server_of(light, "w1") == f"https://{light.api_server('cp1')}"
    run = job(light, "migrate", {"apiwire_endpoint": light.endpoint})
    assert (run.rc, run.report["old_endpoints"]) == (0, []), run.output
    assert server_of(light, "w1") == server_of(light, "cp1", "admin.conf") == f"https://{light.endpoint}"
    assert server_of(light, "cp2", "scheduler.conf") == f"https://{light.api_server('cp2')}"


def test_a_move_records_the_old_name_beside_the_new(light):
    before = contents(light)
    assert job(light, "migrate", {"apiwire_endpoint": f"{light.other_lb_host}:{light.lb_port}"}).rc == 0
    recorded = yaml.safe_load(shared(light, KUBEADM_CONFIG))["apiServer"]["certSANs"]
    assert set(recorded) == {light.lb_host, light.other_lb_host}
    assert (job(light, "rollback").rc, contents(light)) == (0, before)


def test_a_move_to_a_dead_address_changes_nothing(light):
    before = contents(light)
    run = job(light, "migrate", {"apiwire_endpoint": f"{light.other_lb_host}:{light.reserve_port()}"})
    assert run.report["error"].startswith("Nothing was changed")
    assert "Nothing listens" in run.report["error"]
    assert (run.rc, contents(light)) == (2, before)


def test_nothing_is_moved_to_another_cluster_or_taken_from_it(light):
    before = contents(light)
    with LightLab(cp=1, workers=0) as other:
        for backends in ([other.api_server("cp1")], ["cp1", other.api_server("cp1")]):
            run = job(
                light, "migrate", {"apiwire_endpoint": f"{light.other_lb_host}:{light.open_port(None, backends)}"}
            )
            assert "this cluster's CA did not sign" in run.report["error"]
            assert contents(light) == before

        theirs, inventory = contents(other), light.inventory()
        stranger = other.inventory()["all"]["children"]["kube_control_plane"]["hosts"]["cp1"]
        inventory["all"]["children"]["kube_node"]["hosts"]["stranger"] = stranger
        run = job(light, "repair", inventory=inventory)
        assert (run.findings()[0]["rule"], run.findings()[0]["hosts"]) == ("several-clusters", ["stranger"])
        assert (contents(light), contents(other)) == (before, theirs)


@pytest.mark.parametrize(("limit", "complaint"), [(["cp1", "cp2", "w1"], "w2"), (["w1", "w2"], "working API server")])
def test_a_move_needs_every_node(light, limit, complaint):
    before = contents(light)
    run = job(light, "migrate", {"apiwire_endpoint": f"{light.lb_host}:{light.open_port()}"}, limit=limit)
    assert complaint in run.report["error"]
    assert contents(light) == before


def test_no_node_is_moved_to_an_external_address(light):
    before, outside = contents(light), f"{light.lb_host}:{light.open_port()}"
    run = job(light, "migrate", {"apiwire_endpoint": outside, "apiwire_external_endpoints": outside})
    assert "external address" in run.report["error"]
    assert contents(light) == before


def test_a_move_needs_somewhere_to_go(light):
    assert "apiwire_endpoint" in job(light, "migrate").report["error"]
