"""Moves on the full cluster, judged by its clients."""

import json
import os
import signal

import pytest
from lab.system import wait_for, write
from lab.traffic import traffic
from support import contents, server_of


def api_servers(lab):
    return [lab.pids(node, "kube-apiserver") for node in lab.control_plane]


def renewals(lab):
    leases = json.loads(lab.kubectl("get", "leases", "-A", "-o", "json"))["items"]
    wanted = (*lab.nodes, "kube-scheduler", "kube-controller-manager")
    return {one["metadata"]["name"]: one["spec"]["renewTime"] for one in leases if one["metadata"]["name"] in wanted}


def test_a_move_fails_no_request_and_outlasts_a_join_and_an_upgrade(full):
    new, servers = f"{full.other_lb_host}:{full.open_port()}", api_servers(full)
    full.start_service(
        "w2", "straggler", f"bash -c 'while :; do sleep 20 </dev/tcp/{full.lb_host}/{full.lb_port}; done'"
    )
    with traffic(full) as requests:
        run = full.playbook("migrate", {"apiwire_endpoint": new})
    assert run.rc == 0, run.output
    assert requests["failures"] == []
    assert set(requests["following"]) == {full.endpoint, new}
    assert api_servers(full) == servers
    (old,) = run.report["old_endpoints"]
    assert not old["can_close"]
    assert {(one["host"], one["process"]) for one in old["connections"]} == {("w2", "sleep")}

    full.close_port(full.lb_port)
    before = renewals(full)
    assert len(before) == len(full.nodes) + 2
    full.check_service()
    full.join(endpoint=new)
    assert server_of(full, full.workers[-1]) == f"https://{new}"
    wait_for("every lease to be renewed", lambda: not before.items() & renewals(full).items())
    full.upgrade()
    full.wait_until_healthy()
    run = full.playbook("verify")
    assert (run.rc, run.findings()) == (0, []), run.output


@pytest.mark.long
def test_a_move_survives_a_killed_controller_a_cut_connection_and_a_full_disk(full):
    before, port = contents(full), full.open_port()
    variables = {"apiwire_endpoint": f"{full.other_lb_host}:{port}"}
    moved = f"https://{variables['apiwire_endpoint']}"

    run = full.start_playbook("migrate", variables)
    wait_for("the canary to be edited", lambda: server_of(full, "w1") == moved, 300, 0.02)
    run.kill()

    # The journal's directory is on a disk with no room.
    full.run("w2", "sh", "-c", "mkdir -p /var/lib/apiwire/runs && mount -t tmpfs -o size=4k full /var/lib/apiwire/runs")
    full.run("w2", "sh", "-c", "head -c 4096 /dev/zero >/var/lib/apiwire/runs/filler")
    run = full.playbook("migrate", variables)
    assert "No space left on device" in run.report["error"], run.output
    assert server_of(full, "w2") == f"https://{full.endpoint}"
    full.run("w2", "umount", "/var/lib/apiwire/runs")

    run = full.start_playbook("migrate", variables)
    wait_for("w2 to be edited", lambda: server_of(full, "w2") == moved, 300, 0.02)
    for pid, name in full.machines.processes("w2").items():
        if name == "sshd":
            os.kill(pid, signal.SIGKILL)
    assert run.wait().rc == 2
    assert ("w2", "unknown") in [(change["host"], change["status"]) for change in run.report["changes"]], run.output

    # And now the node is lost altogether, and comes back.
    full.power_off("w2")
    full.power_on("w2")
    full.wait_until_healthy()
    run = full.playbook("migrate", variables)
    assert run.rc == 0, run.output

    run = full.playbook("rollback")
    assert (run.rc, run.findings(severity="error")) == (0, []), run.output
    assert contents(full) == before
    full.close_port(port)
    full.check_service()


@pytest.mark.long
def test_a_move_to_node_local_proxies_and_back(full):
    upstreams = "".join(f"server {full.api_server(node)};\n" for node in full.control_plane)
    stream = (
        f"upstream kube_apiserver {{\n{upstreams}}}\nserver {{\nlisten 127.0.0.1:6443;\nproxy_pass kube_apiserver;\n}}"
    )
    module = "load_module /usr/lib/nginx/modules/ngx_stream_module.so;\nerror_log stderr;\npid /run/nginx.pid;"
    for node in full.workers:
        write(full.path(node, "/etc/nginx/nginx.conf"), f"{module}\nevents {{}}\nstream {{\n{stream}\n}}\n")
        full.start_service(node, "nginx", "nginx -e stderr -g 'daemon off; user root;'")

    run = full.playbook("migrate", {"apiwire_endpoint": "localhost:6443"})
    assert run.rc == 0, run.output
    assert [old["can_close"] for old in run.report["old_endpoints"]] == [True], run.output
    assert run.report["inventory_lines"] == []
    full.close_port(full.lb_port)
    full.check_service()

    full.open_port(full.lb_port)
    run = full.playbook("migrate", {"apiwire_endpoint": full.endpoint})
    assert run.rc == 0, run.output
    for node in full.workers:
        full.run(node, "systemctl", "stop", "nginx")
    full.check_service()
