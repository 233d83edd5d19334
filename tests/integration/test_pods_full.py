"""Pods' path and tokens on a whole cluster. A real pod shows each symptom, and judges each fix."""

import json
import os
import signal

import pytest
from direct import job
from lab.pod_traffic import PodTraffic
from lab.system import in_parallel, wait_for

UNREACHABLE, KEY, STALE = "kubernetes-service-unreachable", "service-account-key", "pod-credential-stale"
PKI = "/etc/kubernetes/pki"
NEW_KEY = f"cd {PKI} && openssl genrsa -out sa.key 2048 && openssl pkey -in sa.key -pubout -out sa.pub"
DENY_EGRESS = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "deny"},
    "spec": {"podSelector": {"matchLabels": {"app": "client-w1"}}, "policyTypes": ["Egress"]},
}


def failing(run):
    return sorted(
        (finding["rule"], *finding["hosts"]) for finding in run.findings() if finding["severity"] != "warning"
    )


def statuses(run):
    return {path["host"]: path["status"] for path in run.report["paths"] if path["client"] == "pods"}


def follow(lab, finding, hosts=None):
    for step in finding["steps"]:
        for host in (hosts or finding["hosts"]) if step["command"] else ():
            lab.run(host, "sh", "-c", step["command"])


def restart_api_servers(lab, *nodes):
    def restart(node):
        old = lab.pids(node, "kube-apiserver")
        os.kill(old[0], signal.SIGKILL)
        wait_for("a new API server", lambda: lab.pids(node, "kube-apiserver") not in ([], old), 120)

    in_parallel(restart, nodes)
    lab.wait_until_healthy()


def test_what_stops_pods_is_named_and_its_steps_let_them_through(full):
    pods = PodTraffic(full, ["cp1", "w1", "w2"])
    full.run("w1", "iptables", "-A", "FORWARD", "-m", "conntrack", "--ctstate", "NEW", "-j", "REJECT")
    full.run("w2", "sysctl", "-w", "net.ipv4.ip_forward=0")
    assert (pods.requests("w1", 1), pods.requests("w2", 1)) == ({"ConnectionRefusedError": 1}, {"TimeoutError": 1})

    run = job(full, "verify", {"apiwire_timeout": 3})
    assert failing(run) == [(UNREACHABLE, "w1"), (UNREACHABLE, "w2")], run.output
    assert {host: status == "ok" for host, status in statuses(run).items()} == {"cp1": True, "w1": False, "w2": False}
    rejected, not_forwarded = run.findings(UNREACHABLE)
    assert "`iptables -A FORWARD -m conntrack --ctstate NEW -j REJECT" in rejected["cause"]
    assert "net.ipv4.ip_forward is 0" in not_forwarded["cause"]
    token = full.run("w1", "sh", "-c", "cat /var/lib/kubelet/pods/*/volumes/*projected/*/token")
    assert token[-40:] not in (run.report_dir / "snapshot.json").read_text()

    follow(full, rejected)
    follow(full, {**not_forwarded, "steps": not_forwarded["steps"][:1]})
    assert (pods.requests("w1", 6), pods.requests("w2", 6)) == ({200: 6}, {200: 6})
    run = job(full, "verify")
    assert (failing(run), statuses(run)) == ([], dict.fromkeys(["cp1", "w1", "w2"], "ok")), run.output
    assert "pods' route" not in (run.report_dir / "snapshot.json").read_text()


@pytest.mark.long
def test_pods_that_are_cut_off_on_purpose_pass_and_a_servers_firewall_does_not(full):
    pods = PodTraffic(full, ["w1", "w2"])
    # The lab's network plugin enforces no policy, so this stands in for the rule that Calico would write.
    full.kubectl("apply", "-f", "-", input=json.dumps(DENY_EGRESS))
    full.run("w1", "sh", "-ec", "iptables -N cali-fw; iptables -A cali-fw -j REJECT; iptables -A FORWARD -j cali-fw")
    # As a mesh's init container does, for a proxy that lets nothing out.
    in_pod = "nsenter --net=$(ls -d /run/netns/cni-*) iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001"
    full.run("w2", "sh", "-c", in_pod)
    assert pods.requests("w1", 1) == pods.requests("w2", 1) == {"ConnectionRefusedError": 1}
    run = job(full, "verify")
    assert (failing(run), statuses(run)) == ([], {}), run.output
    reasons = {
        host: gap["reason"]
        for gap in run.report["out_of_scope"]
        if "pods to" in gap["subject"]
        for host in gap["hosts"]
    }
    assert ("NetworkPolicy" in reasons["w1"], "sidecar" in reasons["w2"]) == (True, True), reasons

    full.run("w2", "sh", "-c", in_pod.replace(" -A ", " -D "))
    guard = f"ip saddr {{ {full.address('w2')}, {full.layout.pod_subnet('w2')} }} tcp dport 6443 reject"
    full.run("cp2", "nft", f"table inet guard {{ chain input {{ type filter hook input priority 0; {guard}; }}; }}")
    assert set(pods.requests("w2", 30)) == {200, "ConnectionRefusedError"}
    run = job(full, "verify")
    assert failing(run) == [(UNREACHABLE, "w2")], run.output
    (finding,) = run.findings(UNREACHABLE)
    assert "on cp2, the rule `ip saddr" in finding["cause"]
    follow(full, finding, ["cp2"])
    assert pods.requests("w2", 30) == {200: 30}


@pytest.mark.long
def test_tokens_work_again_after_one_node_and_then_all_get_another_key(full):
    pods = PodTraffic(full, ["w1"])
    full.run("cp3", "sh", "-c", NEW_KEY)
    restart_api_servers(full, "cp3")
    wait_for("both answers", lambda: set(pods.requests("w1", 30)) == {200, 401}, 90, 2)
    private = {node: full.path(node, f"{PKI}/sa.key").read_text() for node in full.control_plane}

    run = job(full, "repair")
    assert (failing(run), run.changed) == ([(KEY, "cp1", "cp2"), (KEY, "cp3")], 0), run.output
    assert statuses(run) == {"w1": "unauthorized"}
    run = job(full, "repair", {"apiwire_also_repair": KEY})
    assert run.rc == 0, run.output
    wait_for("every request to pass", lambda: pods.requests("w1", 30) == {200: 30}, 90, 2)
    assert {node: full.path(node, f"{PKI}/sa.key").read_text() for node in full.control_plane} == private

    # The obvious fix, one new pair for all, voids every token.
    full.run("cp1", "sh", "-c", NEW_KEY)
    for node in ("cp2", "cp3"):
        for name in ("sa.key", "sa.pub"):
            full.path(node, f"{PKI}/{name}").write_text(full.path("cp1", f"{PKI}/{name}").read_text())
    restart_api_servers(full, *full.control_plane)
    assert pods.requests("w1", 6) == {401: 6}

    run = job(full, "verify")
    assert run.findings(STALE)[0]["hosts"] == full.nodes, run.output
    follow(full, run.findings(STALE)[0])
    wait_for("a new token", lambda: pods.requests("w1", 6) == {200: 6}, 90, 2)
    wait_for("no old token", lambda: not job(full, "verify").findings(STALE), 60, 2)
