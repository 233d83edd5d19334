"""kubespray's default topology: workers and kube-proxy go through a proxy on loopback, and no variable says so."""

import contextlib

import pytest
import yaml
from direct import job
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from lab.bystanders import HAPROXY, NGINX, local_proxy, point_at
from lab.system import LabError, write
from support import contents, dial, failing, server_of, shared

KUBELET = "/etc/kubernetes/kubelet.conf"
SAMPLE = {"loadbalancer_apiserver_port": 6443, "loadbalancer_apiserver_healthcheck_port": 8081}


@contextlib.contextmanager
def as_kubespray(lab, path=NGINX):
    """The lab's nodes share one loopback, so the proxy that w1 runs serves them all."""
    first, port = lab.api_server("cp1"), lab.bind_port
    assert job(lab, "repair", {"apiwire_extra_sans": "localhost,127.0.0.1"}).rc == 0
    point_at(lab, f"localhost:{port}", lab.workers)
    point_at(lab, first)
    lab.replace_in_configmap(*KUBE_PROXY, first, f"127.0.0.1:{port}")
    lab.close_port(lab.lb_port)
    token = {"apiServerEndpoint": first, "token": "abcdef.0123456789abcdef", "unsafeSkipCAVerification": True}
    join = {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "JoinConfiguration", "discovery": {"bootstrapToken": token}}
    for node in lab.workers:
        write(lab.path(node, "/etc/kubernetes/kubeadm-client.conf"), yaml.safe_dump(join), 0o640)
    for node in lab.control_plane:
        rendered = (lab.directory / f"kubeadm/{node}.yaml").read_text().replace("192.0.2.1", lab.address(node))
        file = lab.path(node, "/etc/kubernetes/kubeadm-config.yaml")
        write(file, rendered.replace(lab.endpoint, lab.api_server(node)), 0o640)
    with local_proxy(lab, "w1", path, port, [lab.api_server(node) for node in lab.control_plane]):
        write(lab.path("w2", path), lab.path("w1", path).read_text())
        yield


def point_workers(lab, address):
    for node in lab.workers:
        lab.replace_in_file(node, KUBELET, server_of(lab, node), f"https://{address}")


@pytest.mark.parametrize(("path", "variables"), [(NGINX, SAMPLE), (HAPROXY, {})], ids=["sample", "bare"])
def test_repair_restores_what_kubespray_wrote(light, path, variables):
    with as_kubespray(light, path):
        healthy, dead = contents(light), f"127.0.0.19:{light.bind_port}"
        run = job(light, "repair", variables)
        assert (run.rc, run.findings(), run.changed) == (0, [], 0), run.output

        point_workers(light, dead)
        light.replace_in_configmap(*KUBE_PROXY, f"127.0.0.1:{light.bind_port}", dead)
        light.replace_in_file("cp2", "/etc/kubernetes/admin.conf", light.api_server("cp1"), dead)
        for name in ("scheduler.conf", "kubeadm-config.yaml"):
            light.replace_in_file("cp2", f"/etc/kubernetes/{name}", light.api_server("cp2"), dead)
        light.replace_in_file("w2", "/etc/kubernetes/kubeadm-client.conf", light.api_server("cp1"), dead)
        light.replace_in_configmap(*CLUSTER_INFO, light.api_server("cp1"), dead)
        with pytest.raises(LabError, match="refused"):
            dial(light, "w1")

        run = job(light, "repair", variables)
        assert (run.rc, contents(light)) == (0, healthy), run.output


def test_a_worker_is_restored_under_limit_and_outlives_the_first_node(light):
    with as_kubespray(light):
        healthy = contents(light)
        assert failing(job(light, "verify", limit=["w1"])) == []
        point_workers(light, f"127.0.0.19:{light.bind_port}")
        for limit in (["w1"], ["w2", "cp2"]):
            run = job(light, "repair", limit=limit)
            assert run.rc == 0, run.output
        assert contents(light) == healthy
        light.stop_api_server("cp1")
        assert all("APIVersions" in dial(light, "w1") for _ in light.control_plane)


def test_clients_that_were_left_on_the_first_node_return_to_the_proxy(light):
    with as_kubespray(light):
        healthy, first = contents(light), light.api_server("cp1")
        point_workers(light, first)
        light.replace_in_configmap(*KUBE_PROXY, f"127.0.0.1:{light.bind_port}", first)

        run = job(light, "verify")
        assert [rule for rule, *_ in failing(run)] == ["kubeconfig-server", "kubeconfig-server", "kube-proxy-server"]
        assert all("single point of failure" in finding["cause"] for finding in run.findings())
        assert failing(job(light, "verify", limit=["w1"])) == [("kubeconfig-server", "w1")]
        # kubespray leaves the proxy running when it is turned off.
        chosen = job(light, "repair", {"loadbalancer_apiserver_localhost": False})
        assert (chosen.rc, chosen.changed) == (0, 0), chosen.output

        assert (job(light, "repair").rc, contents(light)) == (0, healthy)


def test_a_dead_address_in_kubeadm_config_alone_becomes_the_first_node(light):
    with as_kubespray(light):
        light.replace_in_configmap(*KUBEADM_CONFIG, light.api_server("cp1"), f"127.0.0.19:{light.bind_port}")
        run = job(light, "repair")
        assert run.rc == 0, run.output
        assert yaml.safe_load(shared(light, KUBEADM_CONFIG))["controlPlaneEndpoint"] == light.api_server("cp1")
