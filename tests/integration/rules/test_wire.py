"""Faults between a node and the API servers. Each is one finding, and nothing is changed for it."""

import contextlib
import re
import threading

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._layout import Layout
from ansible_collections.apiwire.k8s.plugins.module_utils._observe import observe
from direct import job
from lab.bystanders import black_hole, point_at, server
from lab.proxies import tls_front
from lab.system import LabError, run
from support import contents, dial, failing

QUICK = {"apiwire_timeout": 8}


def own_pem(lab):
    return "".join(lab.path("cp1", f"/etc/kubernetes/pki/apiserver.{part}").read_text() for part in ("crt", "key"))


def spare(lab):
    return f"127.0.0.19:{lab.reserve_port()}"


def stall(connection):
    while connection.recv(4096):
        pass


def refuse(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")


def only(lab, rule, variables=None):
    before = contents(lab)
    ran = job(lab, "repair", variables)
    assert failing(ran) == [(rule, *lab.nodes)], ran.output
    assert contents(lab) == before
    return ran.findings(rule)[0]


def test_a_load_balancer_that_drops_connections(light):
    light.close_port(light.lb_port)
    with black_hole(light.endpoint):
        assert "times out" in only(light, "endpoint-timeout", QUICK)["cause"]


def test_a_load_balancer_whose_backends_have_the_wrong_port(light):
    light.open_port(light.lb_port, [f"{light.address(node)}:{light.lb_port}" for node in light.control_plane])
    with pytest.raises(LabError, match=r"EOF|reset"):
        dial(light, "w1")
    assert "bind port" in only(light, "endpoint-no-tls")["fix"]


def test_an_endpoint_with_the_bind_port_in_place_of_the_load_balancers(light):
    wrong = f"{light.lb_host}:{light.bind_port}"
    point_at(light, wrong, ["w1"])
    (finding,) = job(light, "verify").findings()
    assert f"{light.bind_port} is the API servers' bind port" in finding["cause"]

    light.replace_in_file("w1", "/etc/kubernetes/kubelet.conf", wrong, light.endpoint)
    light.close_port(light.lb_port)
    light.open_port(light.bind_port)
    finding = only(light, "endpoint-wrong-port", {"apiwire_endpoint": light.endpoint})
    assert finding["expected"] == f"https://{wrong}"


def test_an_endpoint_that_leads_to_another_cluster(light, stranger):
    with server(spare(light), refuse, stranger / "apiserver.pem") as other:
        light.open_port(light.lb_port, [other])
        with pytest.raises(LabError, match="certificate signed by unknown authority"):
            dial(light, "w1")
        only(light, "endpoint-other-ca")


def test_a_load_balancer_that_ends_tls_with_the_clusters_certificate(light, tmp_path):
    light.close_port(light.lb_port)
    with tls_front(tmp_path, light.endpoint, own_pem(light), f"{light.api_server('cp1')} ssl verify none"):
        with pytest.raises(LabError, match="system:anonymous"):
            dial(light, "w1")
        assert "pass TCP through" in only(light, "endpoint-ends-tls")["fix"]


def test_one_bad_backend_is_named(light, stranger):
    with server(spare(light), refuse, stranger / "apiserver.pem") as other:
        light.open_port(light.lb_port, ["cp1", other])
        ran = job(light, "verify")
    (finding,) = ran.findings()
    fingerprint = run("openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", stranger / "apiserver.crt")
    assert finding["rule"] == "endpoint-bad-backend"
    assert fingerprint.partition("=")[2].replace(":", "").lower()[:16] in finding["found"]

    with server(spare(light), lambda connection: connection.close()) as dead:
        light.open_port(light.lb_port, ["cp1", dead])
        (finding,) = job(light, "verify").findings()
    assert (finding["rule"], "cp2" in finding["found"]) == ("endpoint-bad-backend", True)


def test_api_servers_that_are_down_are_the_only_cause_reported(light):
    light.stop_api_server("cp1")
    assert failing(job(light, "verify")) == [("api-server-down", "cp1")]

    light.stop_api_server("cp2")
    point_at(light, f"{light.lb_host}:{light.bind_port}", ["w2"])
    ran = job(light, "verify")
    assert failing(ran) == [("api-server-down", "cp1", "cp2"), ("kubeconfig-server", "w2"), ("api-unreachable",)]
    assert {path["host"] for path in ran.report["paths"]} == set(light.nodes)


def test_api_servers_that_have_lost_their_etcd(light):
    light.pod("cp1", "etcd").stop()
    try:
        found = failing(job(light, "verify", {"apiwire_timeout": 2}))
    finally:
        light.pod("cp1", "etcd").start()
    assert found == [("process-not-running", "cp1"), ("api-unreachable",)]


def endless(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 200 OK\r\n")
    while True:
        connection.sendall(b"X-More: " + b"x" * 1000)


def test_servers_that_stall_or_never_end_spoil_no_other_path(light, tmp_path):
    (tmp_path / "own.pem").write_text(own_pem(light))
    with server(spare(light), stall) as stalling, server(spare(light), endless, tmp_path / "own.pem") as flooding:
        point_at(light, stalling, ["w1"])
        light.open_port(port := light.reserve_port(), [flooding])
        point_at(light, f"{light.lb_host}:{port}", ["w2"])
        ran = job(light, "verify", QUICK)
    status = {path["host"]: path["status"] for path in ran.report["paths"] if path["client"] == "kubelet"}
    assert status == {"cp1": "ok", "cp2": "ok", "w1": "timeout", "w2": "unhealthy"}
    assert sorted(failing(ran)) == [("kubeconfig-server", "w1"), ("kubeconfig-server", "w2")]


def test_an_endpoint_whose_server_never_finishes_its_answer(light, tmp_path):
    (tmp_path / "own.pem").write_text(own_pem(light))
    with server(spare(light), endless, tmp_path / "own.pem") as flooding:
        light.open_port(light.lb_port, [flooding])
        only(light, "endpoint-unhealthy")


def test_what_workers_alone_can_tell(light):
    point_at(light, f"{light.other_lb_host}:{light.lb_port}", ["w1"])
    with pytest.raises(LabError, match="certificate is valid for"):
        dial(light, "w1")
    assert failing(job(light, "verify", limit=["w1"])) == [("endpoint-certificate", "w1")]

    path = light.path("w2", "/etc/kubernetes/kubelet.conf")
    path.write_text(re.sub(r"certificate-authority-data: \S+", "insecure-skip-tls-verify: true", path.read_text()))
    assert failing(job(light, "verify", limit=["w2"])) == [("path-unchecked", "w2")]


def test_a_node_with_no_route(names):
    names.unplugged.add(names.lab.path("w1"))
    with pytest.raises(LabError, match="network is unreachable"):
        names.dial("w1")
    assert failing(job(names.lab, "verify")) == [("endpoint-no-route", "w1")]


def test_a_nodes_addresses_are_all_tried_at_once(light):
    """No server lets go until every connection is open. One after another, each would time out instead."""
    clients, samples = ["kubelet", "admin", "scheduler", "controller-manager"], 3
    everyone = threading.Barrier(len(clients) - 1 + samples, timeout=60)

    def wait_for_the_others(connection):
        everyone.wait()
        connection.close()

    with contextlib.ExitStack() as stack:
        for client in clients:
            path = light.path("cp2", f"/etc/kubernetes/{client}.conf")
            address = stack.enter_context(server(spare(light), wait_for_the_others))
            path.write_text(re.sub(r"server: \S+", f"server: https://{address}", path.read_text()))
        layout = Layout({"root": str(light.path("cp2")), "timeout": 30})
        survey = observe(layout, {"readings": {"survey": {"op": "survey", "samples": samples, "servers": []}}})
    probes = [probe for probe in survey["readings"]["survey"]["probes"] if "127.0.0.19" in probe["server"]]
    assert (len(probes), everyone.broken) == (len(clients), False)
    assert all(attempt["reason"] != "timeout" for probe in probes for attempt in probe["attempts"])
