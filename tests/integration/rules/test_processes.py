"""What a running client does, shown with a real scheduler on the light lab."""

import contextlib
import json
import signal

import pytest
import yaml
from direct import job
from lab.bystanders import program
from lab.proxies import PASSWORD, tinyproxy
from lab.system import write
from support import failing

CONFIG = "/etc/kubernetes/scheduler.conf"
ELECTION = ["--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=7s", "--leader-elect-retry-period=1s"]


def lease(lab):
    found = lab.kubectl("get", "lease", "-n", "kube-system", "kube-scheduler", "--ignore-not-found", "-o", "json")
    return json.loads(found)["spec"] if found else None


def static_pod(lab, name, *flags, env=None):
    """Add flags to a manifest on cp1, and run it. It serves nothing, so that labs do not compete for its port."""
    path = lab.path("cp1", f"/etc/kubernetes/manifests/{name}.yaml")
    manifest, log = yaml.safe_load(path.read_text()), lab.directory / f"{name}.log"
    command = manifest["spec"]["containers"][0]["command"]
    flags = {flag.partition("=")[0]: flag for flag in [*command[1:], "--secure-port=0", *flags]}
    command[1:] = flags.values()
    path.write_text(yaml.safe_dump(manifest))
    log.write_text("")
    return program([lab.programs / name, *command[1:]], log, env)


@contextlib.contextmanager
def scheduler(lab, *flags, env=None, leads=True):
    try:
        with static_pod(lab, "kube-scheduler", *flags, env=env) as process:
            if leads:
                lab.wait_for("a leading scheduler", lambda: lease(lab))
            yield process
    finally:
        lab.kubectl("delete", "lease", "-n", "kube-system", "kube-scheduler", "--ignore-not-found")


def verify(lab, name="scheduler"):
    """The program is expected on cp1."""
    inventory = lab.inventory()
    cp1 = inventory["all"]["children"]["kube_control_plane"]["hosts"]["cp1"]
    cp1["apiwire_not_running"] = [one for one in cp1["apiwire_not_running"] if one != name]
    return job(lab, "verify", inventory=inventory)


@pytest.mark.long
def test_a_scheduler_that_is_missing_stalled_or_on_an_earlier_server(light):
    assert failing(verify(light)) == [("process-not-running", "cp1")]

    own, dead = light.api_server("cp1"), f"{light.lb_host}:{light.reserve_port()}"
    with scheduler(light, *ELECTION) as process:
        assert verify(light).findings() == []

        light.replace_in_file("cp1", CONFIG, own, dead)
        (finding,) = verify(light).findings()
        assert "will fail at its next restart" in finding["cause"]

        text = light.path("cp1", CONFIG).read_text()
        light.path("cp1", CONFIG).write_text("")
        assert "fail at its next restart" in verify(light).findings("file-unreadable")[0]["cause"]

        light.path("cp1", CONFIG).write_text(text.replace(dead, light.endpoint))
        assert failing(verify(light)) == [("not-loaded", "cp1")]

        light.replace_in_file("cp1", CONFIG, light.endpoint, own)
        process.send_signal(signal.SIGSTOP)
        light.wait_for(
            "the lease to run out", lambda: failing(verify(light)) == [("leader-lease-stale", "cp1")], pause=3
        )


def test_a_lease_that_only_looks_old_is_no_fault(light):
    """As when its holder's clock is behind: it is renewed while it is watched."""

    def renew(_):
        times.append(f"2020-01-01T00:00:{len(times):02}.000000Z")
        spec = {"renewTime": times[-1], "leaseDurationSeconds": 40}
        found = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "w1"}, "spec": spec}
        light.kubectl("apply", "--validate=false", "-n", "kube-node-lease", "-f", "-", input=json.dumps(found))

    times, operator = [], {"apiwire_kubeconfig": str(light.path("cp1", "/etc/kubernetes/admin.conf"))}
    try:
        assert failing(job(light, "verify", operator, inventory={"all": {}}, before_round=renew)) == []
        light.kubectl("patch", "-n", "kube-node-lease", "lease/w1", "-p", '{"spec": {"leaseDurationSeconds": 2}}')
        assert failing(job(light, "verify", operator, inventory={"all": {}})) == [("node-lease-stale", "w1")]
    finally:
        light.kubectl("delete", "-n", "kube-node-lease", "lease/w1")


def test_a_proxy_variable_that_captures_the_endpoint(names, tmp_path):
    lab, port = names.lab, names.lab.reserve_port()
    lab.replace_in_file("cp1", CONFIG, lab.api_server("cp1"), names.endpoint)
    env = {"HTTPS_PROXY": f"http://operator:{PASSWORD}@127.0.0.1:{port}", "NO_PROXY": "localhost,.kubernetes.default"}

    def findings(env, leads):
        with contextlib.ExitStack() as stack:
            names.on("cp1", stack.enter_context, scheduler(lab, env=env, leads=leads))
            log = lab.directory / "kube-scheduler.log"
            lab.wait_for("its first request", lambda: leads or "proxyconnect tcp" in log.read_text())
            run = verify(lab)
        assert PASSWORD not in "".join(path.read_text() for path in run.report_dir.iterdir())
        return [(one["rule"], one["severity"]) for one in run.findings()]

    assert findings(env, leads=False) == [("proxy-variable", "error")]
    assert findings({**env, "NO_PROXY": "localhost,.default"}, leads=True) == []
    with contextlib.ExitStack() as stack:
        names.on("cp1", stack.enter_context, tinyproxy(tmp_path, "127.0.0.1", port))
        assert findings(env, leads=True) == [("proxy-variable", "warning")]


@pytest.mark.long
def test_the_steps_take_each_kind_of_client_off_a_dead_proxy(full):
    proxy = f"http://{full.address('lb')}:3128"
    write(full.path("w1", "/etc/default/kubelet"), f"HTTPS_PROXY={proxy}\nno_proxy=.example.test\n")
    full.restart_kubelet("w1")
    manifest = full.path("cp2", "/etc/kubernetes/manifests/kube-scheduler.yaml")
    pod = yaml.safe_load(manifest.read_text())
    pod["spec"]["containers"][0]["env"] = [{"name": "HTTPS_PROXY", "value": proxy}]
    manifest.write_text(yaml.safe_dump(pod))
    full.kubectl("set", "env", "-n", "kube-system", "daemonset/kube-proxy", f"HTTPS_PROXY={proxy}", "NO_PROXY=a.test")

    def captured():
        findings = job(full, "verify").findings("proxy-variable", "error")
        return findings if {one["subject"] for one in findings} >= {"kubelet", "scheduler"} else None

    for finding in full.wait_for("the clients to be captured", captured, 180, 5):
        for step in finding["steps"]:
            for host in ["cp1"] if finding["subject"] == "kube-proxy" else finding["hosts"]:
                full.run(host, "sh", "-ec", step["command"])
    assert "NO_PROXY=.example.test," in full.run("w1", "sh", "-c", "cat /proc/$(pidof -s kubelet)/environ")

    def is_clean():
        """kube-proxy shows only once a kubelet has replaced its pod."""
        findings = job(full, "verify").findings()
        for finding in (one for one in findings if (one["rule"], one["subject"]) == ("proxy-variable", "kube-proxy")):
            full.run("cp1", "sh", "-ec", finding["steps"][0]["command"])
        return not findings

    full.wait_for("a clean cluster", is_clean, 240, 5)
    assert f"NO_PROXY=a.test,{full.lb_host}" in full.kubectl(
        "set", "env", "-n", "kube-system", "ds/kube-proxy", "--list"
    )
    full.check_service()


def test_cluster_info_that_nobody_signs(light):
    manager = ["kube-controller-manager", "--leader-elect=false"]
    with static_pod(light, *manager, "--controllers=tokencleaner"):
        unsigned = [("cluster-info-signatures",)]
        light.wait_for("the finding", lambda: failing(verify(light, "controller-manager")) == unsigned, pause=2)
    with static_pod(light, *manager, "--controllers=bootstrapsigner"):
        light.wait_for("a signature", lambda: len(light.configmap("kube-public", "cluster-info")["data"]) > 1)
        assert verify(light, "controller-manager").findings() == []
