"""Faults that look like a load balancer's, and are not: slow API servers, and a failover that is soon over."""

import contextlib
import os
import signal
import subprocess
import time

import direct
from ansible_collections.apiwire.k8s.plugins.module_utils._probe import probe
from direct import job
from lab.bystanders import server
from support import contents, failing

HASTY = {"apiwire_timeout": 2}


@contextlib.contextmanager
def stalled(lab, *nodes):
    pids = [lab.pod(node, "kube-apiserver").pid for node in nodes]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_api_servers_that_do_not_answer_in_time_are_one_finding(light):
    before, nodes = contents(light), light.control_plane
    with stalled(light, *nodes):
        command = [*light.kubectl_command(), f"--server=https://{light.api_server('cp2')}", "--request-timeout=1s"]
        assert subprocess.run([*command, "get", "--raw=/api"], capture_output=True).returncode
        run = job(light, "repair", HASTY)
    assert failing(run) == [("api-server-slow", *nodes)], run.output
    (finding,) = run.findings("api-server-slow")
    assert "slow" in finding["cause"] and "apiwire_timeout=8" in finding["fix"]
    assert contents(light) == before
    assert job(light, "verify").rc == 0


def test_an_answer_that_takes_over_a_quarter_of_the_time_out_is_marked_late(light):
    def slowly(near):
        time.sleep(5.1)
        subprocess.run(["busybox", "nc", *light.api_server("cp1").split(":")], stdin=near, stdout=near, timeout=60)

    with server(f"127.0.0.19:{light.reserve_port()}", slowly) as slow:
        (attempt,) = probe({"server": slow}, 20)["attempts"]
    assert (attempt["stage"], attempt["late"]) == ("done", True)


def test_a_failover_during_the_run_is_not_taken_for_a_hairpin_or_a_bad_backend(light, monkeypatch):
    """Ansible visits the control plane first, so only its nodes meet the gap."""
    observe, visited = direct.observe, set()

    def in_order(layout, request):
        on_control_plane = layout.root in [str(light.path(node)) for node in light.control_plane]
        if not on_control_plane:
            light.wait_for("the control plane", lambda: len(visited) == 2, pause=0.02)
            with contextlib.suppress(OSError):
                light.open_port(light.lb_port)
        try:
            return observe(layout, request)
        finally:
            visited.update([layout.root] if on_control_plane else [])

    monkeypatch.setattr(direct, "observe", in_order)
    light.close_port(light.lb_port)
    run = job(light, "verify")
    assert failing(run) == [("endpoint-intermittent", "cp1", "cp2")], run.output
    assert job(light, "verify").rc == 0
