"""Static pods that mount admin.conf, as kube-vip does, under a real kubelet and containerd."""

import pki
import pytest
import yaml
from lab.full.images import BASE_IMAGE
from lab.system import write

ADMIN, STATE = "/etc/kubernetes/admin.conf", "/var/lib/mounting-pods"
ASK = f"/kubectl --kubeconfig={ADMIN} get --raw=/api"
SCRIPTS = {
    # Like kube-vip when it loses its lease, this one exits when it is refused.
    "kube-vip": f"while {ASK}; do touch /state/kube-vip; sleep 2; done; exit 1",
    # This one goes on with the file that was replaced, and ignores SIGTERM.
    "backup": f"while :; do {ASK} && touch /state/backup; sleep 2; done",
    "bystander": "sleep 100000",
}


def add_pod(lab, name):
    kubectl = lab.run("cp1", "sh", "-c", "realpath $(command -v kubectl)").strip()
    paths = {"/usr": "/usr", "/kubectl": kubectl, "/state": STATE}
    if name != "bystander":
        paths[ADMIN] = ADMIN
    settings = {"address": lab.lb_host, "port": str(lab.bind_port), "cp_enable": "true"} if name == "kube-vip" else {}
    container = {
        "name": name,
        "image": BASE_IMAGE,
        "command": ["/busybox/sh", "-c", f"echo >>/state/{name}.starts; {SCRIPTS[name]}"],
        "env": [{"name": key, "value": value} for key, value in settings.items()],
        "volumeMounts": [{"name": f"v{at}", "mountPath": inside} for at, inside in enumerate(paths)],
    }
    volumes = [{"name": f"v{at}", "hostPath": {"path": path}} for at, path in enumerate(paths.values())]
    spec = {"containers": [container], "volumes": volumes, "hostNetwork": True, "terminationGracePeriodSeconds": 1}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec}
    write(lab.path("cp1", f"/etc/kubernetes/manifests/{name}.yaml"), yaml.safe_dump(pod))


def starts(lab, name):
    path = lab.path("cp1", f"{STATE}/{name}.starts")
    return len(path.read_text()) if path.exists() else 0


def is_accepted(lab, name):
    return lab.path("cp1", f"{STATE}/{name}").exists()


@pytest.mark.long
def test_the_pods_that_mount_a_renewed_file_come_back_with_it_and_no_other_restarts(full_lab):
    lab = full_lab(cp=1, workers=1, spare=0)
    pki.expire(lab, "cp1", ADMIN)
    lab.run("cp1", "mkdir", "-p", STATE)
    for name in SCRIPTS:
        add_pod(lab, name)
    lab.wait_for("a crash loop", lambda: starts(lab, "kube-vip") > 1 and all(starts(lab, name) for name in SCRIPTS))
    assert not is_accepted(lab, "kube-vip")
    assert not is_accepted(lab, "backup")
    api_server = lab.pids("cp1", "kube-apiserver")

    run = lab.playbook("repair")
    assert run.rc == 0, run.output
    assert is_accepted(lab, "kube-vip")
    assert is_accepted(lab, "backup")
    assert (starts(lab, "backup"), starts(lab, "bystander"), lab.pids("cp1", "kube-apiserver")) == (2, 1, api_server)
