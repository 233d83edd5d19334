"""The labs do what the other tests rely on."""

import json

import pytest
from lab import faults
from lab.base import KUBE_PROXY
from lab.system import LabError

FAULTS = [faults.kube_proxy_on_loopback, faults.endpoint_without_port, faults.kube_proxy_on_first_node]
GREETER = """
import http.server

class Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(open("/app/greeting", "rb").read())

http.server.HTTPServer(("", 8080), Greeter).serve_forever()
"""
NGINX = """
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off;
events {}
stream { server { listen 127.0.0.1:7443; proxy_pass %s; } }
"""


def kube_proxy_kubeconfig(lab):
    return lab.configmap(*KUBE_PROXY[:2])["data"][KUBE_PROXY[2]]


def readyz(lab, port):
    return lab.run(
        "w1", "curl", "-fsS", "--cacert", "/etc/kubernetes/pki/ca.crt", f"https://{lab.lb_host}:{port}/readyz"
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_light_lab_recovers_from(light, fault):
    wrong = fault(light)
    assert wrong in kube_proxy_kubeconfig(light)
    light.reset()
    assert f"https://{light.endpoint}" in kube_proxy_kubeconfig(light)
    assert light.endpoint in light.path("w1", "/etc/kubernetes/kubelet.conf").read_text()


@pytest.mark.long
def test_both_users_reach_root_and_reading_changes_nothing(full, tmp_path):
    tasks = [{"ansible.builtin.command": "id -un", "register": "who", "failed_when": "who.stdout != 'root'"}]
    playbook = tmp_path / "whoami.yml"
    playbook.write_text(json.dumps([{"hosts": "cp1,w1", "gather_facts": False, "tasks": tasks}]))
    for user in ("root", full.sudo_user):
        run = full.playbook(playbook, inventory=full.inventory(user))
        assert (run.rc, run.changed) == (0, 2), run.output
    certificate = full.run("w3", "openssl", "req", "-x509", "-nodes", "-subj", "/CN=a", "-keyout", "/dev/null")
    assert "BEGIN CERTIFICATE" in certificate
    assert full.changes() == []


@pytest.mark.long
def test_full_lab_runs_pods_ports_joins_and_power_cuts(full):
    full.deploy("greeter", GREETER, files={"greeting": "hello"})
    pod = full.kubectl("get", "pods", "-l", "app=greeter", "-o", "jsonpath={.items[0].status.podIP}")
    assert full.wait_for("the pod", lambda: full.run("cp1", "curl", "-fsS", f"http://{pod}:8080")) == "hello"

    full.path("w1", "/etc/proxy.conf").write_text(NGINX % full.endpoint)
    full.start_service("w1", "nginx", "nginx -c /etc/proxy.conf")
    assert full.wait_for("nginx", lambda: full.run("w1", "curl", "-fsSk", "https://127.0.0.1:7443/readyz")) == "ok"

    port = full.open_port(backends=["cp2"])
    assert readyz(full, port) == "ok"
    full.power_off("cp2")
    with pytest.raises(LabError):
        readyz(full, port)
    full.open_port(port, ["cp3"])
    assert full.wait_for("the new backend", lambda: readyz(full, port)) == "ok"
    full.close_port(port)
    with pytest.raises(LabError, match="exited 7"):
        readyz(full, port)

    full.power_on("cp2")
    assert full.join() == "w3"
    full.wait_until_healthy()
    full.check_service()
    assert {"Node//w3", "Deployment/default/greeter", "cp2 processes"} <= set(full.changes())
