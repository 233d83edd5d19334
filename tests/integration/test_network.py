"""The network's quieter faults, on haproxy, keepalived and real links."""

import pytest
from direct import job
from lab.bystanders import HAPROXY, proxy_config
from lab.full import keepalived
from lab.system import LabError, write
from network_faults import ask, check_clean, check_mtu_black_hole, check_one_backend, follow, only_finding
from support import failing

pytestmark = pytest.mark.long


def configure_balancer(lab, old, new):
    lab.replace_in_file("lb", f"/etc/haproxy/{lab.lb_port}.cfg", old, new)
    lab.run("lb", "sh", "-c", f"systemctl reset-failed; systemctl restart haproxy-{lab.lb_port}")
    lab.wait_for("the load balancer", lambda: ask(lab, "w1"))


def not_examined(run, words):
    return [entry["reason"] for entry in run.report["out_of_scope"] if words in entry["subject"]]


def check_preferring_one_server_is_healthy(full):
    for node in full.control_plane[1:]:
        configure_balancer(full, f"{full.api_server(node)} ", f"{full.api_server(node)} backup ")
    assert "connects to cp2, cp3 too" in not_examined(check_clean(full), "fails over")[0]

    full.open_port(full.lb_port)
    for old, new in (("roundrobin", "leastconn"), ("leastconn", "source")):
        configure_balancer(full, f"balance {old}", f"balance {new}")
        check_clean(full)


def check_idle_time_out(full):
    asked = {"apiwire_idle_seconds": 9}
    configure_balancer(full, "timeout client 1h\n    timeout server 1h", "timeout client 6s\n    timeout server 6s")
    watch = ["kubectl", "get", "--raw=/api/v1/namespaces/default/secrets?watch=1&resourceVersion=0&timeoutSeconds=9"]
    with pytest.raises(LabError, match="EOF"):
        full.run("cp1", *watch)
    assert "apiwire_idle_seconds" in not_examined(job(full, "verify"), "idle")[0]

    finding = only_finding(full, asked)
    assert (finding["rule"], finding["severity"]) == ("endpoint-idle-timeout", "error")
    assert finding["found"].startswith("closed after")

    configure_balancer(full, "timeout client 6s\n    timeout server 6s", "timeout client 1h\n    timeout server 1h")
    full.run("cp1", *watch)
    assert not_examined(check_clean(full, asked), "idle") == []


def test_a_load_balancer_and_the_link_to_it(full):
    check_one_backend(full)
    check_preferring_one_server_is_healthy(full)
    check_idle_time_out(full)
    check_mtu_black_hole(full)


def start_proxies(lab, upstreams):
    for node in lab.control_plane:
        config = proxy_config(HAPROXY, lab.lb_port, upstreams(node)).replace("bind 127.0.0.1", "bind 0.0.0.0")
        write(lab.path(node, HAPROXY), config)
        lab.start_service(node, "front", f"haproxy -db -f {HAPROXY}")
        lab.run(node, "systemctl", "restart", "front")
        ready = ["curl", "-fsSk", "-m", 10, f"https://127.0.0.1:{lab.lb_port}/readyz"]
        lab.wait_for("the proxy", lambda node=node, ready=ready: lab.run(node, *ready), pause=1)


def test_a_virtual_address(full):
    vip, nodes = full.address("lb"), full.control_plane

    def settle(*holders):
        full.wait_for(f"{holders} to hold the address", lambda: keepalived.holders(full, vip) == list(holders), 60, 2)
        for node in full.nodes if holders else ():
            full.wait_for(f"the endpoint from {node}", lambda node=node: ask(full, node), 90, 2)

    # The control plane takes the load balancer's address over, and each node leads it to its own API server.
    full.close_port(full.lb_port)
    full.power_off("lb")
    start_proxies(full, lambda node: [full.api_server(node)])
    keepalived.announce(full, vip)
    settle("cp1")
    check_clean(full)

    start_proxies(full, lambda node: [full.api_server("cp3")])
    finding = only_finding(full)
    assert (finding["rule"], finding["found"]) == ("single-point-of-failure", "cp3")
    start_proxies(full, lambda node: list(map(full.api_server, nodes)))

    full.run("cp2", "iptables", "-A", "INPUT", "-p", "112", "-j", "DROP")
    settle("cp1", "cp2")
    finding = only_finding(full)
    assert (finding["rule"], finding["hosts"]) == ("vip-duplicate", ["cp1", "cp2"])
    follow(full, finding)
    settle("cp1")

    for node in nodes[1:]:
        full.run(node, "systemctl", "stop", "keepalived")
    finding = only_finding(full)
    assert (finding["rule"], finding["found"]) == ("single-point-of-failure", "cp1")

    full.run("cp3", "ip", "address", "add", f"{vip}/32", "dev", "eth0")
    finding = only_finding(full)
    assert finding["rule"] == "vip-duplicate" and "left over on cp3" in finding["cause"]
    follow(full, finding)
    settle("cp1")

    full.run("cp1", "systemctl", "stop", "keepalived")
    settle()
    with pytest.raises(LabError):
        ask(full, "w1")
    run = job(full, "verify")
    assert failing(run) == [("vip-not-held", *nodes)], run.output
    follow(full, run.findings("vip-not-held")[0])
    settle("cp1")
    full.check_service()
