"""The network's faults, on any full lab. Each is judged from the cluster."""

import re

import pytest
from direct import job
from lab.system import LabError
from support import failing


def ask(lab, node, server=None):
    """As the node's kubelet would."""
    options = ["--kubeconfig=/etc/kubernetes/kubelet.conf", f"--server=https://{server or lab.endpoint}"]
    return lab.run(node, "kubectl", *options, "--request-timeout=5s", "get", "--raw=/api")


def follow(lab, finding):
    """Run each of its commands, on the host that the step names or else on the finding's hosts."""
    for step in finding["steps"]:
        named = re.match(r"On (\w+),", step["text"].replace("the load balancer", "lb"))
        for host in ([named[1]] if named else finding["hosts"]) if step["command"] else ():
            lab.run(host, "sh", "-ec", step["command"])


def only_finding(lab, variables=None):
    run = job(lab, "verify", variables)
    assert len(run.findings()) == 1, run.output
    return run.findings()[0]


def check_clean(lab, variables=None):
    run = job(lab, "verify", variables)
    assert (run.rc, run.findings()) == (0, []), run.output
    return run


def check_mtu_black_hole(lab):
    lab.deploy("idle", "import time; time.sleep(3600)", pod={"nodeName": "w1"})
    # A virtual link passes a batch of segments on whole, whatever its MTU.
    for host in ("lb", *lab.nodes):
        lab.run(host, "ip", "link", "set", "eth0", "gso_max_segs", 1)
    lab.run("controller", "/bin/ip", "link", "set", "v-w1", "mtu", 1400)
    with pytest.raises(LabError, match=r"deadline exceeded|[Tt]imeout"):
        ask(lab, "w1")

    run = job(lab, "verify")
    assert failing(run) == [("mtu-black-hole", "w1")], run.output
    (finding,) = run.findings("mtu-black-hole")
    assert (finding["subject"], finding["found"]) == (lab.endpoint, "MTU 1400")

    follow(lab, finding)
    assert "APIVersions" in ask(lab, "w1")
    lab.check_service()
    lab.wait_for("the old connections to be replaced", lambda: job(lab, "verify").rc == 0, 120, 5)


def check_pod_network_mtu(lab):
    """As with a tunnel that the pod network's MTU leaves no room for."""
    lab.deploy("idle", "import time; time.sleep(3600)", pod={"nodeName": "w1"})
    for host in lab.control_plane:
        lab.run(host, "ip", "link", "set", "eth0", "gso_max_segs", 1)
    lab.run("w1", "sh", "-ec", "for pod in /run/netns/*; do nsenter --net=$pod ip link set eth0 gso_max_segs 1; done")
    chain = "chain forward { type filter hook forward priority 0; meta length > 1350 drop; }"
    lab.run("w1", "nft", f"table inet tunnel {{ {chain}; }}")
    address = lab.kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")
    service = f"[{address}]:443" if ":" in address else f"{address}:443"
    script = f"import ssl; ssl.get_server_certificate(({address!r}, 443), timeout=5)"
    from_pod = ["exec", "deployment/idle", "--", "/usr/bin/python3", "-c", script]
    with pytest.raises(LabError, match="handshake operation timed out"):
        lab.kubectl(*from_pod)

    finding = only_finding(lab)
    assert (finding["rule"], finding["subject"], finding["found"]) == ("mtu-black-hole", service, "MTU 1350")
    follow(lab, finding)
    lab.kubectl(*from_pod)
    lab.run("w1", "sh", "-c", "nft delete table inet tunnel; iptables -t mangle -F; ip6tables -t mangle -F")


def check_one_backend(lab):
    lab.close_port(lab.lb_port)
    lab.open_port(lab.lb_port, ["cp1"])
    # The connections that have just ended would be remembered for two minutes.
    for node in lab.control_plane[1:]:
        lab.run(node, "sh", "-c", f"conntrack -D -s {lab.address('lb')} || true")

    finding = only_finding(lab)
    assert (finding["rule"], finding["severity"], finding["found"]) == ("single-point-of-failure", "warning", "cp1")

    follow(lab, finding)
    added = re.findall(rf"[\[\]\w.:]+:{lab.bind_port}", finding["steps"][-1]["text"])
    lab.open_port(lab.lb_port, ["cp1", *added])
    answers = "".join(ask(lab, "w1") for _ in range(2 * len(lab.control_plane)))
    assert [node for node in lab.control_plane if lab.api_server(node) in answers] == lab.control_plane
