"""What a run leaves behind under real Ansible: no secret, no code from the cluster, and nothing of an earlier run."""

import json
import subprocess
from xml.etree import ElementTree

import addons
import pytest
import yaml
from addons import container, installed, workload
from direct import REPORT_SCHEMA, job
from lab import faults
from lab.base import KUBE_PROXY, KUBEADM_CONFIG
from lab.system import write
from leaks import leaked, real_secrets

KUBEADM_FILE = """\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
- token: abcdef.planted012345678
certificateKey: planted-certificate-key
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controlPlaneEndpoint: {endpoint} # planted-comment
apiServer:
  extraEnvs:
  - {{name: HTTPS_PROXY, value: "http://user:planted-proxy@127.0.0.1:1"}}
"""


def plant_in_files(lab, stale):
    """Those that name the stale address are rewritten by the repair."""
    files = {
        ("w1", "/etc/kubernetes/bootstrap-kubelet.conf"): addons.kubeconfig(f"https://{stale}", "token: planted-join"),
        ("w1", "/etc/cni/net.d/calico-kubeconfig"): addons.kubeconfig(f"https://{stale}", "token: planted-calico"),
        ("w2", "/var/lib/kube-router/kubeconfig"): addons.kubeconfig(f"https://{stale}", "password: planted-router"),
        ("w1", "/root/.kube/config"): addons.kubeconfig(
            f"https://{lab.endpoint}", "exec: {command: get, args: [planted-arg], env: [{name: A, value: planted-env}]}"
        ),
        ("w2", "/root/.kube/config"): 'users:\n- user: {token: "planted-in-a-broken-file',
        ("cp1", "/etc/kubernetes/kubeadm-config.yaml"): KUBEADM_FILE.format(endpoint=stale),
        ("cp1", "/etc/kubernetes/manifests/kube-vip.yaml"): addons.kube_vip_pod(
            addons.kube_vip(
                lab.lb_host, lab.bind_port, bgp_peerpass="planted-bgp", bgp_peers="127.0.0.1:1:planted-peer"
            )
        ),
        ("w1", "/etc/haproxy/haproxy.cfg"): "listen stats\n  bind 127.0.0.1:1\n  stats auth admin:planted-haproxy\n",
        ("w2", "/etc/nginx/nginx.conf"): 'http { proxy_set_header Authorization "Bearer planted-nginx"; }\n',
        ("w2", "/etc/hosts"): f"127.0.0.1 localhost {lab.lb_host} # planted-hosts\n",
    }
    for (node, path), text in files.items():
        write(lab.path(node, path), text)


def plant_in_objects(lab, stale):
    lab.replace_in_configmap(*KUBE_PROXY, "tokenFile:", "token: planted-kube-proxy\n    tokenFile:")
    lab.replace_in_configmap(*KUBEADM_CONFIG, "scheduler: {}", "scheduler:\n  extraArgs: {api-key: planted-kubeadm}")
    lab.kubectl("annotate", "--overwrite", "node/w1", "note=planted-node")
    env = {"PASSWORD": "planted-password", "SETTING": "planted-under-any-name", **addons.service_env(stale)}
    env["DATABASE_URL"] = "postgres://user:planted-url@127.0.0.1/db"
    main = container("cilium-agent", "--api-token=planted-flag", "--pass", "planted-word", "planted-bare", **env)
    main["command"] = ["sh", "-c", "login planted-script"]
    noted = {"annotations": {"note": "planted-annotation"}}
    hook = {"name": "hook.lab.test", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook.update(clientConfig={"url": f"https://{lab.endpoint}/planted0a1b2c3d4e5f6"}, failurePolicy="Ignore")
    hooks = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    router = {"kubeconfig": addons.kubeconfig(f"https://{stale}", "token: planted-router-map")}
    return [
        workload("DaemonSet", "cilium", main, metadata=noted),
        addons.configmap("cilium-config", {"etcd-config": "password: planted-nested\n", "key": "planted-key"}, noted),
        workload("DaemonSet", "calico-node", container("calico-node", ETCD_PASSWORD="planted-etcd")),
        workload("DaemonSet", "kube-router", container("kube-router")),
        addons.configmap("kube-router-cfg", router),
        {**hooks, "metadata": {"name": "hook", **noted}, "webhooks": [hook]},
    ]


@pytest.fixture
def process_with_secrets(light):
    """A shell under a name that the survey looks for."""
    program = light.path("w2", "/haproxy")
    program.symlink_to("/bin/sh")
    argv = [program, "-c", "read line", program, "--password=planted-process"]
    env = {"HTTPS_PROXY": "http://user:planted-environment@127.0.0.1:1", "TOKEN": "planted-variable"}
    with subprocess.Popen(argv, stdin=subprocess.PIPE, env=env):
        yield


def test_no_secret_is_printed_or_saved(light, process_with_secrets):
    stale = f"{light.lb_host}:{light.reserve_port()}"
    faults.kube_proxy_on_loopback(light)
    plant_in_files(light, stale)
    operator = yaml.safe_load(light.path("cp1", "/etc/kubernetes/admin.conf").read_text())
    operator["users"].append({"name": "other", "user": {"token": "planted-operator"}})
    write(light.directory / "operator.conf", yaml.safe_dump(operator))
    variables = {"apiwire_kubeconfig": light.directory / "operator.conf", "apiwire_extra_sans": "more.lab.test"}
    variables["apiwire_state_dir"] = "{{ apiwire_root }}/var/lib/apiwire"
    secrets = real_secrets(light)
    # ANSIBLE_DEBUG prints every reply of a node, as -vvvv does only over SSH.
    loud = {"args": ["-vvvv"], "env": {"ANSIBLE_DEBUG": "1"}}
    with installed(light, plant_in_objects(light, stale)):
        seen = light.playbook("verify", variables, **loud)
        repaired = light.playbook("repair", variables, diff=True, **loud)
    assert leaked(seen, secrets) == leaked(repaired, secrets) == []
    # The places were read, and rewritten with their secrets in them.
    for mark in ("bgp_peerpass", "ETCD_PASSWORD", "etcd-config", "certificateKey", "HTTPS_PROXY", "haproxy.cfg"):
        assert mark in seen.output
        assert mark in (seen.report_dir / "snapshot.json").read_text()
    done = {change["subject"].rpartition("/")[2] for change in repaired.report["changes"] if change["status"] == "done"}
    assert {"bootstrap-kubelet.conf", "kube-proxy", "cilium", "kube-router-cfg", "apiserver.crt"} <= done
    assert "token: planted-join" in light.path("w1", "/etc/kubernetes/bootstrap-kubelet.conf").read_text()


def test_text_from_the_cluster_is_never_templated(light, tmp_path):
    code = f"{{{{ lookup('pipe', 'touch {tmp_path}/ran') }}}}{{% if %}}<b>"
    owner = {"apiVersion": "lab.test/v1", "kind": "Network", "name": code, "uid": "0", "controller": True}
    write(light.path("w1", "/etc/kubernetes/manifests/{{ 6 * 7 }}.yaml"), "")
    role = {"ansible.builtin.import_role": {"name": "apiwire.k8s.verify"}}
    save = {"content": "{{ {'whole': apiwire_result, 'fixes': fixes} | to_json }}", "dest": str(tmp_path / "result")}
    use = [
        {"ansible.builtin.set_fact": {"fixes": "{{ apiwire_result.findings | map(attribute='fix') | join(' ') }}"}},
        {
            "ansible.builtin.debug": {"msg": "{{ item.subject }}: {{ item.fix }}"},
            "loop": "{{ apiwire_result.findings }}",
        },
        {"ansible.builtin.copy": save},
    ]
    task = {"block": [role], "rescue": [{"block": use, "when": "inventory_hostname == 'w2'"}]}
    write(tmp_path / "play.yml", yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))
    with installed(light, addons.flannel(light.api_server("cp1"), metadata={"ownerReferences": [owner]})):
        run = light.playbook(tmp_path / "play.yml")
    assert run.rc == 0, run.output
    result = json.loads((tmp_path / "result").read_text())
    assert result["whole"] == run.report
    assert code in result["fixes"]
    assert run.findings("file-unreadable")[0]["subject"].endswith("{{ 6 * 7 }}.yaml")
    assert not (tmp_path / "ran").exists()
    assert code in "".join(ElementTree.parse(run.report_dir / "junit.xml").getroot().itertext())


def test_a_refused_or_killed_run_leaves_nothing_of_an_earlier_one(light, tmp_path):
    variables = {"apiwire_report_dir": str(tmp_path)}

    def check(words):
        report = json.loads((tmp_path / "report.json").read_text())
        REPORT_SCHEMA.validate(report)
        assert (report["passed"], words in report["error"]) == (False, True)
        assert words in (tmp_path / "report.html").read_text()
        assert words in ElementTree.parse(tmp_path / "junit.xml").find("*/*/error").get("message")
        assert sorted(path.name for path in tmp_path.iterdir()) == [
            "junit.xml",
            "metrics.prom",
            "notes.txt",
            "report.html",
            "report.json",
        ]

    write(tmp_path / "notes.txt", "not ours")
    assert job(light, "verify", variables).rc == 0
    assert light.playbook("repair", {**variables, "apiwire_snapshots": "other.json"}).rc == 2
    check("for verify alone")

    assert job(light, "verify", variables).rc == 0
    run = light.start_playbook("verify", variables)
    light.wait_for("the first visit", lambda: "Examine the nodes" in run.output, 300, 0.02)
    run.kill()
    check("has not finished")
