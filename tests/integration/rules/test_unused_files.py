"""A file that cannot be understood fails a run only if the cluster needs it."""

import yaml
from direct import job
from lab.system import write
from support import dial, server_of

POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: exporter\n"
POLICY = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n"
UNUSED = {
    ("cp1", "kubeadm-config.yaml"): "apiVersion: kubeadm.k8s.io/v1beta2\nkind: ClusterConfiguration\n",
    ("w1", "kubeadm-client.conf"): "",
    ("w1", "manifests/README"): "Static pods go here: see the wiki: page 3.\n",
    ("w1", "manifests/README.md"): "# Static pods\n\nDo not edit.\n",
    ("w1", "manifests/audit-policy.yaml"): POLICY,
    ("w1", "manifests/disabled.yaml"): "# apiVersion: v1\n# kind: Pod\n",
    ("cp1", "manifests/kube-scheduler-config.yaml"): "kind: KubeSchedulerConfiguration\n",
    ("cp1", "manifests/kube-scheduler.yaml.bak"): "apiVersion: v1\nkind: Pod\n",
    ("cp1", "manifests/etcd.tar.gz"): "\0\1\2",
    ("cp1", "pki/old.crt"): "",
    ("cp2", "super-admin.conf"): "",
    ("w2", "admin.conf"): "",
    ("w2", "bootstrap-kubelet.conf"): "",
    ("w2", "cluster-info-discovery-kubeconfig.yaml"): "clusters: [",
}
NEEDED = {
    ("cp1", "manifests/kube-scheduler.yaml"): POLICY,
    ("cp2", "manifests/kube-controller-manager.yaml"): "",
    ("w1", "manifests/nginx-proxy.yml"): "apiVer",
    ("w1", "manifests/exporter.yaml"): POD,
    ("w2", "manifests/exporter"): POD,
    ("w2", "manifests/cut.yaml"): "apiVersion: v1\nkind: Po",
    ("w2", "manifests/agent.v2.yaml"): "{",
    ("cp2", "pki/front-proxy-client.crt"): "",
    ("cp2", "scheduler.conf"): "",
    ("cp2", "super-admin.conf"): "",
    ("w2", "kubelet.conf"): "",
    ("w2", "bootstrap-kubelet.conf"): "",
}


def plant(lab, files):
    paths = {lab.path(node, f"/etc/kubernetes/{name}"): text for (node, name), text in files.items()}
    for path, text in paths.items():
        write(path, text)
    return paths


def subjects(run, severity):
    return {finding["subject"] for finding in run.findings("file-unreadable", severity)}


def test_files_that_nothing_uses_are_warnings_and_stay_through_a_move(light):
    paths = plant(light, UNUSED)
    run = job(light, "verify")
    assert (run.rc, subjects(run, "warning")) == (0, set(map(str, paths))), run.output

    endpoint = f"{light.lb_host}:{light.open_port()}"
    run = job(light, "migrate", {"apiwire_endpoint": endpoint})
    assert run.rc == 0, run.output
    assert server_of(light, "w1") == f"https://{endpoint}"
    assert "APIVersions" in dial(light, "w1")
    assert {path: path.read_text() for path in paths} == paths


def test_files_that_a_program_needs_fail_and_stop_a_move(light):
    mounted = {"name": "kubeconfig", "hostPath": {"path": str(light.path("cp2", "/etc/kubernetes/super-admin.conf"))}}
    pod = {**yaml.safe_load(POD), "spec": {"containers": [{"name": "a", "image": "a"}], "volumes": [mounted]}}
    write(light.path("cp2", "/etc/kubernetes/manifests/exporter.yaml"), yaml.safe_dump(pod))
    paths = plant(light, NEEDED)
    run = job(light, "migrate", {"apiwire_endpoint": f"{light.lb_host}:{light.open_port()}"})
    assert subjects(run, "unknown") == set(map(str, paths)), run.output
    assert (run.rc, run.changed, server_of(light, "w1")) == (2, 0, f"https://{light.endpoint}")
