"""What a run asks of each host must not grow with the cluster. These tests count; tests/benchmarks has the times."""

import contextlib
import json
import re
import socket
import subprocess
from collections import Counter

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.snapshot import load_snapshot
from direct import job, job_until
from lab.bystanders import point_at
from lab.light import LightLab
from support import contents, server_of

SECOND_LOOK = "Look for connections to the old endpoint"


def tasks_of(run, host):
    """By name, how often Ansible ran or skipped a task for the host."""
    tasks = re.findall(r"(?ms)^TASK \[[^\n]* : ([^\n]*)\] \*+$(.*?)\n\n", run.output)
    return Counter(name for name, lines in tasks if re.search(rf"(?m)^\w+: (\[{host}\]|\S+ for .*\b{host}\b)", lines))


def test_a_host_with_no_work_gets_one_task_in_a_turn_and_none_in_a_round(light):
    point_at(light, f"{light.lb_host}:{light.reserve_port()}", ["w1"])
    inventory = light.inventory()
    del inventory["all"]["children"]["k8s_cluster"]
    run = light.playbook("repair", inventory=inventory)
    assert run.rc == 0, run.output
    assert server_of(light, "w1") == f"https://{light.endpoint}"
    turns = tasks_of(run, "cp1")["Decide what comes next"]
    assert tasks_of(run, "w2") == {
        "Examine the nodes": 1,
        "Examine the nodes again": 1,
        "Give each node its rounds": turns - 1,
    }
    assert "loop variable" not in run.output


@pytest.mark.long
def test_ansible_searches_for_python_once(light):
    point_at(light, f"{light.lb_host}:{light.reserve_port()}", ["w1"])
    inventory = light.inventory()
    variables = inventory["all"]["vars"]
    variables["ansible_interpreter_python_fallback"] = [variables.pop("ansible_python_interpreter")]
    run = light.playbook("repair", inventory=inventory, args=["-vvv"])
    assert server_of(light, "w1") == f"https://{light.endpoint}", run.output
    assert len(re.findall(r"<w1> Attempting python interpreter discovery", run.output)) == 1


@pytest.mark.long
def test_a_host_whose_name_ends_like_a_port_adds_no_host_to_the_inventory(light, tmp_path):
    everything = light.inventory()["all"]
    groups = {name: everything["children"][name]["hosts"] for name in ("kube_control_plane", "kube_node")}
    hostvars = {host: {**everything["vars"], **own} for hosts in groups.values() for host, own in hosts.items()}
    text = json.dumps({**{name: list(hosts) for name, hosts in groups.items()}, "_meta": {"hostvars": hostvars}})
    # Only a script can give such a name.
    script = tmp_path / "inventory"
    script.write_text("#!/bin/sh\ncat <<'END'\n" + text.replace('"w2"', '"w2:22"') + "\nEND\n")
    script.chmod(0o755)
    run = light.playbook("verify", inventory=script)
    assert run.rc == 0, run.output
    assert "w2:22 gets the variables of k8s_cluster only if" in run.output
    assert "(item=w1)" in run.output
    assert "(item=w2" not in run.output


@pytest.mark.parametrize("lingers", [True, False])
def test_a_move_looks_for_connections_again_only_if_it_saw_one(light, lingers):
    titles = []
    with contextlib.ExitStack() as client:

        def before_round(title):
            titles.append(title)
            if title == "Examine the nodes again" and lingers:
                with socket.create_connection((light.lb_host, light.lb_port)) as connection:
                    holder = client.enter_context(subprocess.Popen(["sleep", "60"], stdin=connection))
                client.callback(holder.kill)
            if title == SECOND_LOOK:
                client.close()

        new = f"{light.lb_host}:{light.open_port()}"
        run = job(light, "migrate", {"apiwire_endpoint": new}, before_round=before_round)
    assert [entry["can_close"] for entry in run.report["old_endpoints"]] == [True], run.output
    assert (SECOND_LOOK in titles) == lingers


def test_the_list_of_a_large_runs_places_is_sent_once_and_still_guards_its_rollback():
    with LightLab(cp=1, workers=21) as lab:
        before, old = contents(lab), lab.endpoint
        moved = job(lab, "migrate", {"apiwire_endpoint": f"{lab.lb_host}:{lab.open_port()}"})
        assert moved.rc == 0, moved.output

        def senders(run):
            readings = load_snapshot(str(run.report_dir / "snapshot.json"))[1].readings
            return [host for host, named in readings.items() if '"places"' in json.dumps(named)]

        assert senders(job(lab, "verify")) == ["cp1"]
        assert senders(job(lab, "verify", limit=["w2", "w3", "w4"])) == ["w2"]

        refused = job(lab, "rollback", limit=["w2", "w3"])
        assert "keeps part of its journal on w1, cp1, w4, w5, w6 and 15 more" in refused.report["error"]
        back = job(lab, "rollback")
        assert back.rc == 0, back.output
        assert (contents(lab), server_of(lab, "w21")) == (before, f"https://{old}")
        assert "is rolled back already" in job(lab, "rollback").output


def test_a_move_that_dies_before_its_workers_have_the_lock_resumes_as_one_run(light):
    before, new = contents(light), {"apiwire_endpoint": f"{light.other_lb_host}:{light.open_port()}"}
    run = job_until(lambda title: "verifies in full" in title, light, "migrate", new)
    assert run is None, run.output
    assert not light.path("w1", "/var/lib/apiwire").exists()
    (begun,) = light.path("cp1", "/var/lib/apiwire/runs").iterdir()

    resumed = job(light, "migrate", new)
    assert (resumed.rc, resumed.report["run_id"]) == (0, begun.name), resumed.output
    assert job(light, "rollback").rc == 0
    assert contents(light) == before
