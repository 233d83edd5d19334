"""What every restart must meet, on real kubelets under systemd."""

import json
import os
import shutil
import signal
import time

import pytest
from lab import faults
from lab.base import KUBE_PROXY
from lab.system import wait_for, write
from support import server_of, shared

CONFIG = "/var/lib/kubelet/config.yaml"
DROP_IN = "/etc/systemd/system/kubelet.service.d/20-site.conf"
# The kubelet meets this only when it starts its container manager, after it has connected.
EXITS_LATE = """
enforceNodeAllocatable: [pods, system-reserved]
systemReserved: {cpu: 100m}
systemReservedCgroup: /no-such-cgroup
"""


def kubelets(lab):
    return {node: lab.pids(node, "kubelet") for node in lab.nodes}


def get(lab, *arguments):
    return json.loads(lab.kubectl("get", *arguments, "-o", "json"))


def configure(lab, node, text):
    with open(lab.path(node, CONFIG), "a") as config:
        config.write(text)


def drop_in(lab, node, *lines):
    write(lab.path(node, DROP_IN), "\n".join(["[Service]", *lines, ""]))
    lab.run(node, "systemctl", "daemon-reload")


def restart_kubelet(lab, node):
    def renewed():
        return get(lab, "lease", "-n", "kube-node-lease", node)["spec"]["renewTime"]

    lab.run(node, "systemctl", "restart", "kubelet")
    before = renewed()
    wait_for("the kubelet to renew its lease", lambda: renewed() != before)


def test_kubelets_that_would_exit_at_their_next_start_cost_the_canary_at_most(full):
    before, variables = kubelets(full), {"apiwire_endpoint": f"{full.lb_host}:{full.open_port()}"}
    sound = full.path("w2", CONFIG).read_text()
    configure(full, "w2", 'cpuManagerPolicy: static\nreservedSystemCPUs: "0"\n')
    run = full.playbook("migrate", variables)
    assert "on w2: the kubelet would not come back from a restart: cpuManagerPolicy" in run.report["error"], run.output
    assert (kubelets(full), server_of(full, "w1")) == (before, f"https://{full.endpoint}")
    full.path("w2", CONFIG).write_text(sound)

    for node in full.nodes:
        configure(full, node, EXITS_LATE)
    run = full.playbook("migrate", variables)
    assert "on w1: the kubelet starts and then exits" in run.report["error"], run.output
    assert [node for node, pids in kubelets(full).items() if pids != before[node]] == ["w1"]
    assert {server_of(full, node) for node in full.workers} == {f"https://{full.endpoint}"}
    assert full.endpoint in shared(full, KUBE_PROXY)


@pytest.mark.long
def test_the_gate_goes_by_the_kubelets_own_route_and_a_batch_waits_for_its_pods(full):
    new = f"{full.other_lb_host}:{full.open_port()}"

    def refusal():
        before, run = kubelets(full), full.playbook("migrate", {"apiwire_endpoint": new})
        assert (kubelets(full), server_of(full, "w1")) == (before, f"https://{full.endpoint}"), run.output
        return run.report["error"]

    drop_in(full, "w2", "IPAddressDeny=any", f"IPAddressAllow=localhost {full.address('cp1')}")
    assert f"Add {full.address('lb')} to its IPAddressAllow" in refusal()

    proxy = f"Environment=HTTPS_PROXY=http://ops:Pr0xy-login@{full.address('lb')}:3128 NO_PROXY={full.lb_host}"
    drop_in(full, "w2", proxy, "IPAddressDeny=any", f"IPAddressAllow=localhost {full.address('lb')}/24")
    restart_kubelet(full, "w2")
    error = refusal()
    assert f"Add {full.other_lb_host} to its NO_PROXY" in error
    assert "Pr0xy-login" not in error

    # With a proxy that does lead there, the move goes ahead. A pod on the canary is slow to be found ready again.
    write(full.path("lb", "/etc/tinyproxy.conf"), "Port 3128\nTimeout 600\nBasicAuth ops Pr0xy-login\n")
    shutil.copy(shutil.which("tinyproxy"), full.path("lb", "/root"))
    full.start_service("lb", "tinyproxy", "/root/tinyproxy -d -c /etc/tinyproxy.conf")
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 5, "successThreshold": 6}
    script = "import http.server as h; h.test(h.SimpleHTTPRequestHandler, port=8080)"
    full.deploy("slow", script, container={"readinessProbe": probe}, pod={"nodeName": "w1"})
    began, run = time.time(), full.playbook("migrate", {"apiwire_endpoint": new})
    assert run.rc == 0, run.output
    (pod,) = get(full, "pods", "-l", "app=slow")["items"]
    (ready,) = [one for one in pod["status"]["conditions"] if one["type"] == "Ready"]
    edited = full.path("w2", "/etc/kubernetes/kubelet.conf").stat().st_mtime
    times = [time.strftime("%FT%TZ", time.gmtime(at)) for at in (began, edited)]
    assert ready["status"] == "True"
    assert times[0] < ready["lastTransitionTime"] <= times[1], "it was not ready for a while, and w2 waited for it"
    assert server_of(full, "w2") == f"https://{new}"


@pytest.mark.long
def test_kube_proxy_keeps_its_pods_while_no_new_one_would_be_admitted(full):
    def pods():
        listed = get(full, "pods", "-n", "kube-system", "-l", "k8s-app=kube-proxy")["items"]
        return sorted(pod["metadata"]["uid"] for pod in listed)

    faults.kube_proxy_on_loopback(full)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    webhook = {
        "name": "dead.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"url": "https://127.0.0.1:9/admit"},
        "rules": [rule],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    full.kubectl("create", "-f", "-", input=json.dumps({**kind, "metadata": {"name": "dead"}, "webhooks": [webhook]}))
    before = pods()
    assert len(before) == len(full.nodes)

    run = full.playbook("repair")
    assert run.report["error"] is None, run.output
    assert pods() == before
    assert full.nodes_without_new_service() == []


@pytest.mark.long
def test_a_static_pod_in_back_off_is_waited_for(full):
    """Each exit doubles the kubelet's wait, so the fourth costs 40 s, which is more than this step may take."""
    path, own = "/etc/kubernetes/scheduler.conf", full.api_server("cp2")
    full.replace_in_file("cp2", path, own, full.api_server("cp1"))
    for _ in range(3):
        (old,) = full.pids("cp2", "kube-scheduler")
        os.kill(old, signal.SIGTERM)
        wait_for("a new scheduler", lambda old=old: set(full.pids("cp2", "kube-scheduler")) - {old})
    run = full.playbook("repair", {"apiwire_step_timeout": 20})
    assert run.rc == 0, run.output
    assert server_of(full, "cp2", "scheduler.conf") == f"https://{own}"
