"""Retiring a node-local proxy: one made by hand, and the one that kubespray installs."""

import os

import manual
import pytest
import yaml
from direct import job, job_until
from lab.bystanders import HAPROXY, proxy_config
from lab.full.images import BASE_IMAGE
from lab.full.spray import KubesprayLab
from lab.system import write
from network_faults import ask
from support import contents

ASKED = {"apiwire_also_repair": "local-proxy-unused"}
MANIFEST = "/etc/kubernetes/manifests/api-proxy.yaml"


def start_proxy(lab, node):
    write(lab.path(node, HAPROXY), proxy_config(HAPROXY, lab.bind_port, list(map(lab.api_server, lab.control_plane))))
    paths = {"usr": "/usr", "config": "/etc/haproxy"}
    container = {"name": "haproxy", "image": BASE_IMAGE, "command": ["/usr/sbin/haproxy", "-db", "-f", HAPROXY]}
    container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path in paths.items()]
    spec = {"hostNetwork": True, "terminationGracePeriodSeconds": 1, "containers": [container]}
    spec["volumes"] = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "api-proxy"}, "spec": spec}
    write(lab.path(node, MANIFEST), yaml.safe_dump(pod), 0o640)
    lab.wait_for("the proxy", lambda: listens(lab, node))


def listens(lab, node):
    return bool(lab.run(node, "ss", "-Hltn", "src", f"127.0.0.1:{lab.bind_port}"))


def connect(lab, node):
    """A client whose settings are in no place that is known."""
    options = f"--kubeconfig=/etc/kubernetes/kubelet.conf -s https://127.0.0.1:{lab.bind_port}"
    lab.start_service(node, "client", f"kubectl {options} --tls-server-name=kubernetes get services --watch")
    lab.wait_for("the client", lambda: "ClusterIP" in lab.journal(node, "client"))


@pytest.mark.long
def test_a_static_pod_is_retired_and_brought_back(full):
    start_proxy(full, "w1")
    before = contents(full)
    run = job(full, "repair", ASKED)
    assert (run.rc, run.findings()) == (0, []), run.output
    assert not listens(full, "w1") and not full.path("w1", HAPROXY).exists()
    assert "APIVersions" in ask(full, "w1")

    run = job(full, "rollback")
    assert run.rc == 0, run.output
    assert listens(full, "w1") and contents(full) == before


@pytest.mark.long
def test_a_proxy_with_a_client_stays_and_a_killed_run_goes_on(full):
    for node in full.workers:
        start_proxy(full, node)
    before = contents(full)

    def connect_late(title):
        if title == "Take the lock":
            connect(full, "w1")

    run = job(full, "repair", ASKED, before_round=connect_late)
    assert run.rc and "is connected to port" in run.report["error"], run.output
    assert "open connections from" in run.output
    assert contents(full) == before
    full.run("w1", "systemctl", "stop", "client")

    run = job_until(lambda title: title.endswith("on w2") and "Stop" in title, full, "repair", ASKED)
    assert run is None, run.output
    assert [listens(full, node) for node in full.workers] == [False, True]
    assert job(full, "repair", ASKED).rc == 0
    assert [listens(full, node) for node in full.workers] == [False, False]
    assert job(full, "rollback").rc == 0
    assert contents(full) == before


@pytest.mark.long
@pytest.mark.lab_shape("kubespray")
@pytest.mark.skipif(
    not os.environ.get("APIWIRE_LAB_KUBESPRAY"), reason="set APIWIRE_LAB_KUBESPRAY to a checkout of kubespray"
)
def test_the_manual_on_kubespray(full_lab):
    lab = full_lab(cp=2, workers=1, spare=0, kind=KubesprayLab)
    preview, retire, undo = manual.commands("retire-proxy.md")
    lab.open_port(lab.lb_port)
    moved = lab.playbook("migrate", {"apiwire_endpoint": lab.endpoint})
    assert moved.rc == 0, moved.output
    lab.add_variables("k8s_cluster", "moved", "\n".join(moved.report["inventory_lines"]) + "\n")
    before = contents(lab)

    run = manual.play(lab, preview)
    assert (run.rc, contents(lab)) == (0, before) and "nginx-proxy.yml" in run.output, run.output

    run = manual.play(lab, retire)
    assert (run.rc, run.findings()) == (0, []), run.output
    lab.wait_for("nginx to end", lambda: not lab.pids("w1", "nginx"))
    lab.wait_for("its mirror pod to go", lambda: "nginx-proxy" not in lab.kubectl("get", "pods", "-n", "kube-system"))
    assert lab.nodes_without_new_service(60) == []

    run = manual.play(lab, undo)
    assert (run.rc, contents(lab)) == (0, before), run.output
    assert listens(lab, "w1")
