"""What must hold on any cluster of kubespray's shape, whoever built it. Each check is judged from the cluster."""

import json
import re

from lab.base import KUBE_PROXY
from support import contents, server_of, shared


def worker_servers(lab):
    """Those of w1's kubelet, and of kube-proxy."""
    return server_of(lab, "w1"), re.search(r"server: (\S+)", shared(lab, KUBE_PROXY))[1]


def on_loopback(lab):
    return f"https://localhost:{lab.bind_port}", f"https://127.0.0.1:{lab.bind_port}"


def lease(lab, node):
    return json.loads(lab.kubectl("get", "lease", "-n", "kube-node-lease", node, "-o", "json"))["spec"]["renewTime"]


def check_clean(lab):
    run = lab.playbook("verify")
    assert (run.rc, run.findings()) == (0, []), run.output


def check_left_alone(lab):
    check_clean(lab)
    run = lab.playbook("repair")
    assert (run.rc, run.changed) == (0, 0), run.output
    assert lab.changes() == []


def check_repair_restores_the_local_proxy(lab):
    healthy, dead = contents(lab), f"https://{lab.address('lb')}:{lab.bind_port}"
    kubelet, kube_proxy = on_loopback(lab)
    lab.replace_in_configmap(*KUBE_PROXY, kube_proxy, dead)
    lab.replace_in_file("w1", "/etc/kubernetes/kubelet.conf", kubelet, dead)
    lab.reload_clients(["w1"])
    assert lab.nodes_without_new_service() == lab.nodes

    run = lab.playbook("repair")
    assert run.rc == 0, run.output
    assert worker_servers(lab) == (kubelet, kube_proxy), run.output
    assert contents(lab) == healthy
    assert lab.nodes_without_new_service(60) == []

    # A worker that was pointed at the first node would have worked until now.
    lab.stop_api_server("cp1")
    renewed = lease(lab, "w1")
    assert lab.nodes_without_new_service(60, ["w1"]) == []
    lab.wait_for("w1 to renew its lease", lambda: lease(lab, "w1") != renewed)
