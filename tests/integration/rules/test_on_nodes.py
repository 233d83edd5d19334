"""The faults that take real kubelets, pods and networks. Each test has several at once, on different nodes."""

import json
import time

import pytest
import yaml
from lab.base import KUBEADM_CONFIG
from lab.bystanders import NGINX, point_at, proxy_config
from lab.full.images import BASE_IMAGE
from lab.system import LabError, write
from support import failing, shared

KUBELET, SCHEDULER = "/etc/kubernetes/kubelet.conf", "/etc/kubernetes/scheduler.conf"


def restart(lab, node, program):
    (old,) = lab.pids(node, program)
    lab.run(node, "sh", "-c", f"kill -9 $(busybox pidof {program})")
    lab.wait_for(f"a new {program}", lambda: set(lab.pids(node, program)) - {old}, 180)


def install_nginx_proxy(lab, node, upstreams):
    """As kubespray does: a static pod on the host's network, which mounts the file's directory."""
    write(lab.path(node, NGINX), proxy_config(NGINX, 6443, upstreams))
    mounted = {"usr": "/usr", "etc-nginx": "/etc/nginx"}
    container = {
        "name": "nginx-proxy",
        "image": BASE_IMAGE,
        "command": ["/usr/sbin/nginx", "-e", "stderr", "-g", "daemon off; pid /nginx.pid; user root root;"],
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path in mounted.items()],
    }
    container["command"][:0] = [
        "sh",
        "-c",
        'echo root:x:0:0::/: >/etc/passwd; echo root:x:0: >/etc/group; exec "$@"',
        "-",
    ]
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in mounted.items()]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "nginx-proxy", "namespace": "kube-system"},
        "spec": {"hostNetwork": True, "containers": [container], "volumes": volumes},
    }
    write(lab.path(node, "/etc/kubernetes/manifests/nginx-proxy.yml"), json.dumps(pod))
    lab.wait_for("the proxy", lambda: lab.run(node, "curl", "-fsSk", "https://127.0.0.1:6443/readyz"), 180)
    point_at(lab, "127.0.0.1:6443", [node])
    lab.replace_in_file(node, KUBELET, "    server:", "    tls-server-name: kubernetes\n    server:")
    lab.restart_kubelet(node)


def peers(lab, node, program):
    lines = lab.run(node, "ss", "-Htnp", "state", "established").splitlines()
    return {line.split()[3] for line in lines if f'"{program}"' in line}


@pytest.mark.long
def test_a_proxy_pod_a_hosts_file_and_an_unloaded_edit_are_repaired(full):
    balancer, gone = full.address("lb"), full.address("w3")
    install_nginx_proxy(full, "w1", [full.api_server("cp1"), f"{gone}:6443"])
    nginx = min(full.pids("w1", "nginx"))
    full.replace_in_file("w2", "/etc/hosts", f"{balancer} {full.lb_host}", f"{gone} {full.lb_host}")
    restart(full, "w2", "kube-proxy")
    full.replace_in_file("cp3", SCHEDULER, full.api_server("cp3"), full.endpoint)
    assert full.nodes_without_new_service() == ["w2"]
    assert f"{balancer}:{full.lb_port}" not in peers(full, "cp3", "kube-scheduler")

    run = full.playbook("repair")
    assert (run.rc, run.findings()) == (0, []), run.output
    changed = {(change["host"], change["subject"]) for change in run.report["changes"]}
    assert {("w1", NGINX), ("w2", "/etc/hosts"), ("cp3", SCHEDULER)} <= changed
    assert {host for host, _ in changed} == {"w1", "w2", "cp3"}
    answers = "".join(full.run("w1", "kubectl", f"--kubeconfig={KUBELET}", "get", "--raw=/api") for _ in range(4))
    assert all(full.api_server(node) in answers for node in full.control_plane)
    assert nginx in full.pids("w1", "nginx")
    assert f"{balancer}:{full.lb_port}" in peers(full, "cp3", "kube-scheduler")
    assert full.nodes_without_new_service(60) == []


@pytest.mark.long
def test_faults_that_need_a_person_are_each_named_once(full):
    def drop(node, *match):
        full.run(node, "iptables", "-I", "OUTPUT", "-p", "tcp", "--syn", *match, "-j", "DROP")

    def is_ready(node):
        return "True" in full.kubectl("get", "node", node, "-o", "jsonpath={.status.conditions[?(@.type=='Ready')]}")

    full.run("w1", "sh", "-c", "kill -STOP $(busybox pidof kubelet)")
    drop("w1", "--dport", 6443)
    drop("cp2", "-d", full.address("lb"))
    full.kubectl("delete", "clusterrolebinding", "kubeadm:node-proxier")
    restart(full, "w2", "kube-proxy")
    with pytest.raises(LabError, match=r"timed out|Timeout"):
        full.run("w1", "curl", "-sSk", "-m", 1, "https://10.96.0.1/readyz")
    full.wait_for("w1 to be NotReady", lambda: not is_ready("w1"), 180, 2)

    run = full.playbook("verify", {"apiwire_timeout": 3})
    assert sorted(failing(run)) == [
        ("endpoint-hairpin", "cp2"),
        ("kube-proxy-not-synced", "w2"),
        ("kubernetes-service-unreachable", "w1"),
        ("node-lease-stale", "w1"),
    ], run.output

    full.run("w1", "sh", "-c", "kill -CONT $(busybox pidof kubelet)")
    full.run("w2", "systemctl", "stop", "kubelet")
    for node in ("w1", "cp2"):
        full.run(node, "iptables", "-D", "OUTPUT", 1)
    old, new = full.address("cp3"), "10.77.0.113"
    full.run("cp3", "sh", "-c", f"ip address del {old}/24 dev eth0 && ip address add {new}/24 dev eth0")
    inventory = full.inventory()
    inventory["all"]["children"]["kube_control_plane"]["hosts"]["cp3"]["ansible_host"] = new
    run = full.playbook("verify", {"apiwire_timeout": 3}, inventory=inventory)
    assert failing(run) == [("node-address-changed", "cp3"), ("process-not-running", "w2")], run.output
    assert (run.findings()[0]["expected"], new in run.findings()[0]["found"]) == (old, True)


@pytest.mark.long
def test_a_kube_proxy_with_a_dead_token_is_replaced_and_a_stopped_kubelet_started_only_on_request(full):
    full.kubectl("delete", "serviceaccount", "-n", "kube-system", "kube-proxy")
    full.kubectl("create", "serviceaccount", "-n", "kube-system", "kube-proxy")
    # The others' open watches go on working. API servers remember a good token for ten seconds.
    time.sleep(12)
    restart(full, "w1", "kube-proxy")
    assert full.nodes_without_new_service() == ["w1"]
    full.run("w2", "systemctl", "stop", "kubelet")
    # Until it has had its time to connect, it is only unknown.
    (finding,) = full.wait_for("an error", lambda: full.playbook("verify").findings("not-loaded", "error"), 120)
    assert (finding["hosts"], "its token is refused" in finding["cause"]) == (["w1"], True)

    run = full.playbook("repair")
    assert (failing(run), full.pids("w2", "kubelet")) == ([("process-not-running", "w2")], []), run.output
    assert full.nodes_without_new_service(60) == []
    run = full.playbook("repair", {"apiwire_also_repair": "process-not-running"})
    assert run.rc == 0, run.output
    assert full.pids("w2", "kubelet")
    full.check_service()


def test_without_root_nothing_passes_and_the_cause_is_named(full):
    inventory = full.inventory(full.sudo_user)
    inventory["all"]["children"]["kube_node"]["hosts"]["w1"]["ansible_become"] = False
    # With fewer forks than nodes, the others go through sudo in a process of their own.
    run = full.playbook("repair", inventory=inventory, args=["--forks=2"])
    assert (run.rc, run.changed) == (2, 0), run.output
    assert {host for _, *hosts in failing(run) for host in hosts} == {"w1"}, run.output
    assert "Permission denied" in run.findings()[0]["cause"], run.output
    assert "become" in run.findings()[0]["fix"], run.output


@pytest.mark.long
def test_an_advertised_address_that_kubeadm_gives_every_node_is_traced_to_extra_args(full_lab):
    lab, nowhere = full_lab(), "10.77.0.200"
    manifest, pinned = "/etc/kubernetes/manifests/kube-apiserver.yaml", ("cp1", "cp2")

    def advertise(node, old, new):
        pids = lab.pids(node, "kube-apiserver")
        lab.replace_in_file(node, manifest, f"--advertise-address={old}", f"--advertise-address={new}")
        lab.wait_for("a new API server", lambda: set(lab.pids(node, "kube-apiserver")) - set(pids), 180)
        lab.wait_for("it to be ready", lambda: lab.run(node, "curl", "-fsSk", "https://127.0.0.1:6443/readyz"), 180)

    recorded = shared(lab, KUBEADM_CONFIG)
    config = yaml.safe_load(recorded)
    config["apiServer"].setdefault("extraArgs", []).append({"name": "advertise-address", "value": nowhere})
    lab.replace_in_configmap(*KUBEADM_CONFIG, recorded, yaml.safe_dump(config))
    for node in pinned:
        advertise(node, lab.address(node), nowhere)
    run = lab.playbook("repair", {"apiwire_timeout": 8})
    assert (failing(run), run.changed) == ([("advertise-address", *pinned)], 0), run.output
    finding = run.findings()[0]
    assert "extraArgs of ConfigMap/kube-system/kubeadm-config" in finding["cause"] and manifest in finding["fix"]

    lab.replace_in_configmap(*KUBEADM_CONFIG, yaml.safe_dump(config), recorded)
    for node in pinned:
        advertise(node, nowhere, lab.address(node))
    lab.wait_for("a clean cluster", lambda: lab.playbook("verify").rc == 0, 180)
    lab.check_service()
