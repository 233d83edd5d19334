"""No job gives a cluster a single point of failure that it did not have, unless it is forced to."""

import contextlib
import signal

import pytest
from direct import job
from lab import faults
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from lab.bystanders import NGINX, local_proxy, point_at
from lab.system import LabError
from support import contents, dial, server_of, shared


@contextlib.contextmanager
def before_cp2_joined(lab):
    """Gives the inventory of that time."""
    node, inventory = lab.kubectl("get", "node", "cp2", "-o", "json"), lab.inventory()
    del inventory["all"]["children"]["kube_control_plane"]["hosts"]["cp2"]
    lab.kubectl("delete", "node", "cp2")
    lab.open_port(lab.lb_port, ["cp1"])
    try:
        yield inventory
    finally:
        lab.kubectl("create", "-f", "-", input=node)
        lab.open_port(lab.lb_port)


def through_loopback(lab, node, name="kubelet.conf"):
    port, path = lab.reserve_port(), f"/etc/kubernetes/{name}"
    lab.replace_in_file(node, path, f"server: https://{lab.endpoint}", f"server: https://127.0.0.1:{port}")
    lab.replace_in_file(node, path, "    server:", "    tls-server-name: kubernetes\n    server:")
    return port


def test_a_rollback_does_not_take_a_grown_cluster_back_to_its_first_node(light):
    first = light.api_server("cp1")
    with before_cp2_joined(light) as inventory:
        point_at(light, first, ["cp1", *light.workers])
        for place in (KUBE_PROXY, CLUSTER_INFO):
            if light.endpoint in shared(light, place):
                light.replace_in_configmap(*place, light.endpoint, first)
        (line,) = [one for one in shared(light, KUBEADM_CONFIG).splitlines(True) if "controlPlaneEndpoint" in one]
        light.replace_in_configmap(*KUBEADM_CONFIG, line, "")
        run = job(light, "migrate", {"apiwire_endpoint": light.endpoint}, inventory=inventory)
        assert run.rc == 0, run.output
        assert job(light, "rollback", inventory=inventory, check=True).rc == 0, "it harms no cluster of one"

    grown = contents(light)
    for check in (True, False):
        error = job(light, "rollback", check=check).report["error"]
        assert "ConfigMap/kube-system/kubeadm-config would name no endpoint" in error
        assert "with the API server on cp1 alone" in error
        assert "has gained cp2" in error
    assert contents(light) == grown

    run = job(light, "rollback", {"apiwire_force": True})
    assert "This leaves the cluster less available" in run.output
    assert server_of(light, "w1") == f"https://{first}"
    light.stop_api_server("cp1")
    with pytest.raises(LabError):
        dial(light, "w1")


def test_a_rollback_brings_back_the_weak_point_of_an_unchanged_cluster_and_says_so(light):
    wrong = faults.kube_proxy_on_first_node(light)
    assert job(light, "repair").report["notes"] == []
    for check in (True, False):
        run = job(light, "rollback", check=check)
        assert run.rc == 0, run.output
        assert "kube-proxy would leave cp2, w1, w2 with the API server on cp1 alone" in run.report["notes"][0]
    assert wrong in shared(light, KUBE_PROXY)


def test_a_move_from_a_load_balancer_to_one_node_needs_force(light):
    before, variables = contents(light), {"apiwire_endpoint": light.api_server("cp2")}
    for check in (True, False):
        assert "with the API server on cp2 alone" in job(light, "migrate", variables, check=check).report["error"]
    assert contents(light) == before
    job(light, "migrate", {**variables, "apiwire_force": True})
    assert server_of(light, "w2") == f"https://{light.api_server('cp2')}"


def test_one_node_is_better_than_a_dead_load_balancer(light):
    light.close_port(light.lb_port)
    run = job(light, "repair", {"apiwire_endpoint": light.api_server("cp1")})
    assert run.report["error"] is None, run.output
    assert "APIVersions" in dial(light, "w1")


def test_a_rollback_does_not_give_a_local_proxy_upstreams_that_have_all_gone(light):
    port = through_loopback(light, "w1")
    with local_proxy(light, "w1", NGINX, port, [light.api_server("cp2"), f"127.0.0.19:{light.bind_port}"]):
        assert job(light, "repair").rc == 0
        light.stop_api_server("cp2")
        assert "nginx.conf would leave w1 with no API server" in job(light, "rollback").report["error"]
        assert "APIVersions" in dial(light, "w1")


def test_two_listeners_in_one_file_are_both_repaired(light):
    names = ("admin.conf", "super-admin.conf")
    ports = [through_loopback(light, "cp1", name) for name in names]
    upstreams = [light.api_server("cp1"), f"127.0.0.19:{light.bind_port}"]
    with local_proxy(light, "cp1", NGINX, ports[0], upstreams) as master:
        servers = "".join(f"server {one};\n" for one in upstreams)
        second = f"upstream second {{\n{servers}}}\nserver {{ listen 127.0.0.1:{ports[1]}; proxy_pass second; }}"
        light.replace_in_file("cp1", NGINX, "stream {", f"stream {{\n{second}")
        master.send_signal(signal.SIGHUP)
        light.wait_for("the second listener", lambda: dial(light, "cp1", names[1]))
        run = job(light, "repair")
        assert run.rc == 0, run.output
        assert "127.0.0.19" not in light.path("cp1", NGINX).read_text()
        assert all("APIVersions" in dial(light, "cp1", name) for name in names)
