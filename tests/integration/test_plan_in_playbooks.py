"""The filters and the module under ansible-playbook, on inventories laid out as kubespray's users keep them."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from lab.base import ansible_playbook
from lab.system import run, write

PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  vars:
    from_play: {apiwire_extra_sans: [play.example.test]}
    plan: "{{ hostvars | apiwire.k8s.endpoint_plan(groups, installer='kubespray', kubernetes_version='1.34',
      overrides=from_play) }}"
  tasks:
    - apiwire.k8s.endpoint_plan: {installer: kubespray, kubernetes_version: "1.34", overrides: "{{ from_play }}"}
      register: module
      check_mode: true
    - apiwire.k8s.endpoint_plan: {kubernetes_version: 1.30}
      register: refused
      ignore_errors: true
    - copy:
        dest: "{{ playbook_dir }}/plan.json"
        content: "{{ {'filter': plan, 'module': module, 'refused': refused.msg, 'groups': groups | list} | to_json }}"
    - copy:
        dest: "{{ playbook_dir }}/values.json"
        content: "{{ values | to_json }}"
      vars:
        values:
          - "{{ module.plan | apiwire.k8s.control_plane_endpoint }}"
          - "{{ module.plan | apiwire.k8s.lb_port | string }} "
          - "{{ module.plan | apiwire.k8s.kube_proxy_server }}"
          - "{{ module.plan | apiwire.k8s.client_server('w1') }}"
          - "{{ module.plan | apiwire.k8s.client_server('cp2', 'scheduler') }}"
          - "{{ module.plan | apiwire.k8s.cert_sans('cp2') | select('search', 'example') | sort }}"
          - "{{ '2001:DB8::1' | apiwire.k8s.server_url('8443') }}"
"""
INI = """
[kube_control_plane]
cp1 ansible_host=203.0.113.11 ip=192.0.2.11 etcd_member_name=etcd1
cp2 ansible_host=203.0.113.12 ip=192.0.2.12 etcd_member_name=etcd2
[etcd:children]
kube_control_plane
[kube_node]
w1 ip=192.0.2.21
[bastion]
jump
"""
OLD_YAML = """
all:
  hosts:
    cp1: {ip: 192.0.2.11}
    cp2: {ip: 192.0.2.12}
  children:
    kube-master: {hosts: {cp1: , cp2: }}
    kube-node: {hosts: {w1: }}
    k8s_cluster: {children: {kube-master: , kube-node: }}
"""


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.env = os.environ | {"ANSIBLE_HOME": str(directory / "home"), "LC_ALL": "C.UTF-8"}
        self.env["ANSIBLE_VAULT_PASSWORD_FILE"] = str(directory / "password")
        write(directory / "password", "open sesame")
        write(directory / "play.yml", PLAYBOOK)

    def vaulted(self, name, text):
        return (
            run(Path(ansible_playbook()).with_name("ansible-vault"), "encrypt_string", "-n", name, text, env=self.env)
            + "\n"
        )

    def play(self, files, *arguments):
        for name, text in files.items():
            write(self.directory / "inventory" / name, text)
        argv = [ansible_playbook(), "-i", f"inventory/{next(iter(files))}", "play.yml", *arguments]
        done = subprocess.run(argv, cwd=self.directory, env=self.env, input="", capture_output=True, text=True)
        self.output = done.stdout + done.stderr
        assert (self.directory / "plan.json").exists(), self.output
        self.result = json.loads((self.directory / "plan.json").read_text())
        assert self.result["filter"] == self.result["module"]["plan"]
        assert not self.result["module"]["changed"]
        assert "put it in quotes" in self.result["refused"]
        self.problems = {problem["rule"]: problem for problem in self.result["filter"]["problems"]}
        return None if done.returncode else json.loads((self.directory / "values.json").read_text())


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_variables_of_run_time_groups_and_role_defaults(project):
    files = {
        "hosts.ini": INI
        + "[k8s_cluster]\n[k8s_cluster:vars]\nsupplementary_addresses_in_ssl_keys=['ini.example.test']",
        "group_vars/all/all.yml": 'kube_apiserver_port: 6443\nloadbalancer_apiserver_port: "{{ kube_apiserver_port }}"',
        "group_vars/k8s_cluster/k8s-cluster.yml": """
            kube_apiserver_port: 8443
            dns_domain: "{{ cluster_name }}"
            kube_apiserver_ip: "{{ kube_service_subnets.split(',') | first | ansible.utils.ipaddr(1) }}"
        """,
    }
    assert project.play(files) == [
        "192.0.2.11:8443",
        "None ",
        "https://127.0.0.1:8443",
        "https://localhost:8443",
        "https://192.0.2.12:8443",
        ["ini.example.test", "play.example.test"],
        "https://[2001:db8::1]:8443",
    ]
    assert list(project.problems) == ["facts-missing"]
    assert list(project.result["filter"]["hosts"]) == ["cp1", "cp2", "w1"]


def test_old_group_names_with_vault_and_extra_variables(project):
    files = {
        "hosts.yml": OLD_YAML,
        "group_vars/all.yml": project.vaulted("apiserver_loadbalancer_domain_name", "api.example.test")
        + project.vaulted("secret_port", "443")
        + 'loadbalancer_apiserver: {address: 192.0.2.100, port: "{{ secret_port }}"}',
        "group_vars/kube_control_plane.yml": "supplementary_addresses_in_ssl_keys: [cp.example.test]",
    }
    assert project.play(
        files, "-e", "kube_apiserver_port=7443 apiwire_external_endpoints=a.example.test,b.example.test"
    )[:6] == [
        "api.example.test:443",
        "443 ",
        "https://api.example.test:443",
        "https://api.example.test:443",
        "https://192.0.2.12:7443",
        [f"{name}.example.test" for name in ("a", "api", "b", "cp", "play")],
    ]
    assert "kube_control_plane" not in project.result["groups"]


def test_a_shared_template_keeps_each_host_s_own_value(project):
    files = {
        "hosts.ini": INI.replace("w1 ip", "w2 own=7002\nw1 own=7001 ip"),
        "group_vars/all.yml": """
            loadbalancer_apiserver: {address: 192.0.2.100, port: "{{ between }}"}
            between: "{{ own | default(443) }}"
            supplementary_addresses_in_ssl_keys: ["{{ lookup('vars', 'etcd_member' ~ '_name') }}.example.test"]
        """,
    }
    values = project.play(files)
    assert (values[0], values[3]) == ("192.0.2.100:443", "https://192.0.2.100:7001")
    assert "etcd2.example.test" in values[5]
    assert "w2, w1 differs from cp1" in project.problems["hosts-disagree"]["message"]


def test_no_value_comes_from_a_plan_that_cannot_work(project):
    files = {
        "hosts.ini": INI,
        "group_vars/k8s_cluster.yml": """
            loadbalancer_apiserver: {address: 192.0.2.100, port: 443}
            supplementary_addresses_in_ssl_keys: ["{{ not_defined }}"]
        """,
    }
    assert project.play(files, "-e", "loadbalancer_apiserver_localhost=false") is None
    assert "the plan cannot work" in project.output
    assert "k8s_cluster" not in project.result["groups"]
    assert project.problems["string-boolean"]["variable"] == "loadbalancer_apiserver_localhost"
    assert project.problems["load-balancer-unused"]["severity"] == "error"
    assert project.problems["variable-unreadable"]["variable"] == "supplementary_addresses_in_ssl_keys"
