"""An add-on's real pods come to use the endpoint, over SSH, with every reply printed and no key among them."""

import json
import time

import addons
import pytest
from direct import job
from following import follow
from lab.full.images import BASE_IMAGE
from lab.system import write
from leaks import leaked, real_secrets

# Like a network agent, it is ready only once it has reached the server that it was given.
_AGENT = 'until nc -w 2 "$HOST" "$PORT" </dev/null; do sleep 1; done; exec nc -ll -p {port} -e /busybox/true'
_FROM_ENVIRONMENT = "HOST=$KUBERNETES_SERVICE_HOST PORT=$KUBERNETES_SERVICE_PORT; "
_FROM_FILE = r"""eval "$(sed -n 's|.*server: https://\(.*\):\(.*\)|HOST=\1 PORT=\2|p' /config/kubeconfig)"; """
ADMIN_CONF = "/etc/kubernetes/admin.conf"
ROUTER_FILE = "/var/lib/kube-router/kubeconfig"


def agent(name, port, script=_FROM_ENVIRONMENT, volumes=(), **fields):
    main = {"name": "main", "image": BASE_IMAGE, "command": ["sh", "-c", script + _AGENT.format(port=port)], **fields}
    main["readinessProbe"] = {"tcpSocket": {"port": port}, "periodSeconds": 1}
    on_w1 = {"kubernetes.io/hostname": "w1"}
    return addons.workload(
        "DaemonSet", name, main, volumes=volumes, nodeSelector=on_w1, terminationGracePeriodSeconds=0
    )


def states(lab):
    """For each agent's pod, whether it runs and whether it is ready."""
    selector = "k8s-app in (cilium,calico-node,kube-router,antrea-agent,watcher)"
    pods = json.loads(lab.kubectl("get", "pods", "-n", "kube-system", "-l", selector, "-o", "json"))["items"]
    return [
        ("running" in one["state"], one["ready"]) for pod in pods for one in pod["status"].get("containerStatuses", [])
    ]


@pytest.mark.long
def test_pods_that_read_a_variable_a_configmap_and_a_file_are_replaced_and_ready(full):
    dead = f"{full.lb_host}:{full.bind_port}"
    write(full.path("w1", ROUTER_FILE), addons.kubeconfig(f"https://{dead}"))
    volumes = [{"name": "config", "hostPath": {"path": ROUTER_FILE.rpartition("/")[0]}}]
    objects = [
        agent("cilium", 9001, env=addons.container("main", **addons.service_env(dead))["env"]),
        addons.calico(dead)[0],
        agent("calico-node", 9002, envFrom=[{"configMapRef": {"name": "kubernetes-services-endpoint"}}]),
        agent("kube-router", 9003, _FROM_FILE, volumes, volumeMounts=[{"name": "config", "mountPath": "/config"}]),
    ]
    addons.apply(full, objects)
    full.wait_for("three pods that are cut off", lambda: states(full) == [(True, False)] * 3, 180)

    run = full.playbook("repair", diff=True, args=["-vvvv"])
    assert run.rc == 0, (run.report["summary"], run.findings())
    assert states(full) == [(True, True)] * 3
    assert "BEGIN CERTIFICATE" in run.output
    assert leaked(run, real_secrets(full)) == []


@pytest.mark.long
def test_a_configmap_that_was_repaired_by_hand_under_running_pods(full):
    dead, name = f"{full.lb_host}:{full.bind_port}", "kubernetes-services-endpoint"
    addons.apply(full, [addons.calico(dead)[0], agent("calico-node", 9002, envFrom=[{"configMapRef": {"name": name}}])])
    full.wait_for("a pod that is cut off", lambda: states(full) == [(True, False)], 180)
    time.sleep(1)  # The API keeps whole seconds.
    addons.apply(full, addons.calico(full.endpoint)[:1])

    run = full.playbook("repair")
    assert [one["rule"] for one in run.findings()] == ["addon-not-restarted"], run.output
    assert states(full) == [(True, False)]
    run = full.playbook("repair", {"apiwire_also_repair": "addon-not-restarted"})
    assert (run.rc, run.findings(), states(full)) == (0, [], [(True, True)]), run.output


@pytest.mark.long
def test_pods_whose_copy_hides_are_cut_off_and_come_back(full):
    dead = f"{full.lb_host}:{full.bind_port}"
    settings, referring = addons.by_reference("calico-node", dead)
    antrea = {"name": "config", "configMap": {"name": "antrea-config"}}
    from_file = _FROM_FILE.replace("server", "kubeAPIServerOverride").replace("kubeconfig", "agent.conf")
    objects = [
        settings,
        agent("calico-node", 9001, env=referring["spec"]["template"]["spec"]["containers"][0]["env"]),
        addons.configmap("antrea-config", {"agent.conf": f"kubeAPIServerOverride: https://{dead}\n"}),
        agent("antrea-agent", 9002, from_file, [antrea], volumeMounts=[{"name": "config", "mountPath": "/config"}]),
        agent("watcher", 9003, env=addons.container("main", **addons.service_env(dead))["env"]),
    ]
    addons.apply(full, objects)
    full.wait_for("three pods that are cut off", lambda: states(full) == [(True, False)] * 3, 180)

    run = job(full, "repair")
    left = [(finding["subject"], finding["severity"]) for finding in run.findings()]
    assert left == [("ConfigMap/kube-system/antrea-config", "error"), ("DaemonSet/kube-system/watcher", "error")]
    assert sorted(states(full)) == [(True, False), (True, False), (True, True)], run.output
    for finding in run.findings():
        follow(full, finding)
    full.wait_for("three pods that are ready", lambda: states(full) == [(True, True)] * 3, 180)
    assert job(full, "verify").findings() == []


@pytest.mark.long
def test_the_login_users_kubeconfig_moves_and_a_static_pod_is_named(full):
    user, old, new = full.sudo_user, full.endpoint, f"{full.lb_host}:{full.open_port()}"
    config = f"/home/{user}/.kube/config"
    full.run("cp1", "install", "-D", "-o", user, "-m", "640", ADMIN_CONF, config)
    before = full.run("cp1", "stat", "-c", "%U:%G %a", config)
    main = {**addons.container("main", API=f"https://{old}"), "image": BASE_IMAGE, "command": ["sleep", "3600"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "watcher"}, "spec": {"containers": [main]}}
    write(full.path("w1", "/etc/kubernetes/manifests/watcher.yaml"), json.dumps(pod))
    full.wait_for("the mirror pod", lambda: full.kubectl("get", "pod/watcher-w1"))

    moved = full.playbook("migrate", {"apiwire_endpoint": new}, inventory=full.inventory(user))
    assert moved.rc == 0, moved.output
    assert full.run("cp1", "stat", "-c", "%U:%G %a", config) == before
    (finding,) = moved.findings("unlisted-copy")
    assert (finding["subject"], "manifest on w1" in finding["fix"]) == ("Pod/default/watcher-w1", True)
    (entry,) = moved.report["old_endpoints"]
    assert "Pod/default/watcher-w1" in " ".join(entry["reasons"])
    full.close_port(full.lb_port)
    assert "APIVersions" in full.run("cp1", "kubectl", f"--kubeconfig={config}", "get", "--raw=/api")
