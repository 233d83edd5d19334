"""Faults that look like a load balancer's, and are not: slow API servers, and a failover that is soon over."""

import contextlib
import os
import signal
import socket
import subprocess
import time

import direct
import pytest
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


@pytest.mark.parametrize("nodes", [["cp2"], ["cp1", "cp2"]], ids=["one", "all"])
def test_api_servers_that_do_not_answer_in_time_are_one_finding(light, nodes):
    before = contents(light)
    with stalled(light, *nodes):
        command = [*light.kubectl_command(), f"--server=https://{light.api_server('cp2')}", "--request-timeout=1s"]
        assert subprocess.run([*command, "get", "--raw=/api"], capture_output=True).returncode
        run = job(light, "repair", HASTY)
    assert failing(run) == [("api-server-slow", *nodes)], run.output
    (finding,) = run.findings("api-server-slow")
    assert "slow" in finding["cause"] and "apiwire_timeout=8" in finding["fix"]
    assert contents(light) == before
    assert job(light, "verify").rc == 0


def test_objects_that_were_not_read_still_fail_the_run_if_slowness_is_ignored(light):
    with stalled(light, "cp1", "cp2"):
        run = job(light, "verify", {**HASTY, "apiwire_ignore": "api-server-slow"})
    assert (run.rc, len(run.findings("api-unreachable"))) == (2, 1), run.output


def delayed(backend, seconds):
    def serve(near):
        time.sleep(next(seconds))
        host, _, port = backend.rpartition(":")
        subprocess.run(["busybox", "nc", host, port], stdin=near, stdout=near, timeout=60)
        near.shutdown(socket.SHUT_RDWR)

    return serve


def test_slow_answers_show_that_a_time_out_is_no_bad_backend_and_the_advice_works(light):
    delays = iter([1.2, 5] * 1000)
    with server(f"127.0.0.19:{light.reserve_port()}", delayed(light.api_server("cp1"), delays)) as slow:
        light.open_port(light.lb_port, [slow])
        run = job(light, "verify", {"apiwire_timeout": 4})
        assert {rule for rule, *_ in failing(run)} == {"api-server-slow"}, run.output
        assert "apiwire_timeout=16" in run.findings()[0]["fix"]
        assert failing(job(light, "verify", {"apiwire_timeout": 16})) == []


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
