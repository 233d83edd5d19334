"""The examples, as they are but for their addresses."""

import json
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest
import yaml
from lab import kubespray
from lab.collection import CHECKOUT
from lab.full.layout import POD_CIDR, SERVICE_CIDR
from lab.system import in_parallel, wait_for
from support import contents

EXAMPLES = CHECKOUT / "examples"


def test_the_two_kubespray_inventories_have_the_same_hosts_and_a_sound_plan(light, tmp_path):
    tasks = [
        {"apiwire.k8s.endpoint_plan": {}, "register": "computed"},
        {"ansible.builtin.copy": {"content": "{{ [groups, computed.plan] | to_json }}", "dest": "{{ output }}"}},
    ]
    (tmp_path / "plan.yml").write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    results = []
    for name in ("inventory.ini", "hosts.yaml"):
        inventory, output = EXAMPLES / "kubespray/inventory" / name, tmp_path / f"{name}.json"
        run = light.playbook(tmp_path / "plan.yml", {"output": output}, inventory=inventory)
        assert run.rc == 0, run.output
        results.append(json.loads(output.read_text()))
    assert results[0] == results[1]
    plan = results[0][1]
    assert list(plan["hosts"]) == ["cp1", "cp2", "cp3", "w1", "w2"]
    assert plan["kube_proxy_server"] == "https://lb.example.test:8443"
    assert {problem["rule"] for problem in plan["problems"]} <= {"facts-missing"}


def test_kubeadm_accepts_the_template_and_issues_its_names(light, tmp_path):
    local = {**light.inventory()["all"]["vars"], "kubeadm_config_path": f"{tmp_path}/{{{{ inventory_hostname }}}}.yaml"}
    run = light.playbook(EXAMPLES / "kubeadm/configure.yml", local, inventory=EXAMPLES / "kubeadm/inventory.yml")
    assert run.rc == 0, run.output
    init, cluster = yaml.safe_load_all((tmp_path / "cp2.yaml").read_text())
    assert cluster["controlPlaneEndpoint"] == "lb.example.test:8443"
    assert cluster == list(yaml.safe_load_all((tmp_path / "cp1.yaml").read_text()))[1]

    if "1.29" in light.run("cp1", "kubeadm", "version", "-o", "short"):
        init["apiVersion"] = cluster["apiVersion"] = "kubeadm.k8s.io/v1beta3"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump_all([init, {**cluster, "certificatesDir": str(tmp_path)}]))
    phase = ["kubeadm", "init", "phase", "certs"]
    said = [light.run("cp1", *phase, name, f"--config={tmp_path}/config.yaml") for name in ("ca", "apiserver")]
    assert {"lb.example.test", "k8s.example.test", "cp2", "192.0.2.12"} <= set(re.split(r"[][\s]", said[1]))


def test_haproxy_and_keepalived_accept_the_templates(light, tmp_path):
    """The playbook has each program check its file."""
    paths = {
        f"{name}_config_path": f"{tmp_path}/{{{{ inventory_hostname }}}}.{name}" for name in ("haproxy", "keepalived")
    }
    # Even to check its file, keepalived wants an interface that exists and is not loopback.
    local = {**light.inventory()["all"]["vars"], **paths, "vip_interface": socket.if_nameindex()[-1][1]}

    def play(**variables):
        options = {"inventory": EXAMPLES / "kubeadm/inventory.yml", "args": ["--limit=cp2"]}
        return light.playbook(EXAMPLES / "kubeadm/load-balancer.yml", {**local, **variables}, **options)

    run = play()
    assert run.rc == 0, run.output
    haproxy = (tmp_path / "cp2.haproxy").read_text()
    assert re.findall(r"(?m)^ +server (.*)", haproxy) == [f"cp{n} 192.0.2.1{n}:6443" for n in (1, 2, 3)]
    assert re.findall(r"bind (\S+)", haproxy) == [":8443"]
    assert "192.0.2.100" in (tmp_path / "cp2.keepalived").read_text()

    run = play(vip_address="192.0.2.300")
    assert (run.rc, "failed to validate" in run.output) == (2, True), run.output


def copy_for_the_lab(lab, directory):
    """The spare node serves as the bastion. No host has the addresses of the etcd hosts."""
    shutil.copytree(EXAMPLES / "kubespray", directory)
    replacements = {
        "192.0.2.": lab.address("cp1").rpartition(".")[0] + ".",
        "203.0.113.10": lab.address("w3"),
        "ansible_user: deploy": f"ansible_user: {lab.sudo_user}\nansible_python_interpreter: /usr/bin/python3",
        "10.233.0.0/18": SERVICE_CIDR,
        "10.233.64.0/18": POD_CIDR,
    }
    for path in filter(Path.is_file, directory.rglob("*")):
        text = path.read_text()
        for old, new in replacements.items():
            text = text.replace(old, new)
        path.write_text(text)
    # kubespray's default topology.
    variables = directory / "inventory/group_vars/all/all.yml"
    variables.write_text(variables.read_text().rpartition("loadbalancer_apiserver_localhost: false\n")[2])
    keys = lab.directory / "ssh"
    (directory / "ssh_config").write_text(f"IdentityFile {keys}/id\nUserKnownHostsFile {keys}/known_hosts\n")


def restart_clients(lab, node):
    old = {program: lab.pids(node, program) for program in ("kube-controller-manager", "kube-scheduler")}
    lab.restart_kubelet(node)
    for pid in (pid for pids in old.values() for pid in pids):
        os.kill(pid, signal.SIGTERM)
    for program, pids in old.items():
        wait_for(f"a new {program} on {node}", lambda p=program, pids=pids: set(lab.pids(node, p)) - set(pids), 300)


@pytest.mark.long
def test_the_kubespray_playbook_leaves_a_healthy_cluster_alone(full, tmp_path):
    """Through a bastion, as an ordinary user, with the kubeconfigs of the current release and then of older ones."""
    example = tmp_path / "example"
    copy_for_the_lab(full, example)
    collections = f"{full.directory / 'collections'}:{Path(__file__).with_name('collections')}"
    ssh = {"ANSIBLE_SSH_ARGS": f"-F {example}/ssh_config -o ControlMaster=auto -o ControlPersist=30s"}

    def play(inventory, *arguments):
        before = contents(full), [full.pids(node, "kubelet") for node in full.nodes]
        options = {"inventory": example / "inventory" / inventory, "collections_path": collections, "env": ssh}
        run = full.playbook(example / "cluster.yml", args=arguments, **options)
        assert (run.rc, run.changed) == (0, 0), run.output
        assert run.findings() == [], run.output
        assert (contents(full), [full.pids(node, "kubelet") for node in full.nodes]) == before
        return {(path["client"], path["host"]): path["server"] for path in run.report["paths"]}

    kubespray.reshape(full)
    servers = play("inventory.ini")
    assert servers["kubelet", "w1"] == f"https://localhost:{full.bind_port}"
    assert servers["kube-proxy", "w2"] == f"https://127.0.0.1:{full.bind_port}"
    assert f"for {full.sudo_user} from {full.address('w3')}" in full.journal("w1", "ssh")

    kubespray.as_before_2_31(full, f"127.0.0.1:{full.bind_port}")
    in_parallel(lambda node: restart_clients(full, node), full.control_plane)
    full.wait_until_healthy()
    servers = play("hosts.yaml", "--tags", "wiring")
    assert servers["scheduler", "cp3"] == f"https://127.0.0.1:{full.bind_port}"
