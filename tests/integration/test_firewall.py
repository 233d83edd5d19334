"""The reader of firewall rules, against the kernel. Client, router and server are closed network namespaces."""

import json
import os
import subprocess
import sys

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.firewall import allow_steps, blamed, describe_block
from lab.system import run, wait_for

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")

CLIENT, SERVER, SERVICE = "10.1.0.2", "10.2.0.2", "10.96.0.1"
SERVE = "import socket; s = socket.create_server(('', 6443), backlog=999); print(flush=True); input()"
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 0.3)"
READ = """
import json, subprocess, sys
from ansible_collections.apiwire.k8s.plugins.module_utils._firewall import find_blocks
connection, again = json.load(sys.stdin)
print(json.dumps(find_blocks(connection, again and (lambda: subprocess.run(again, capture_output=True)))))
"""
DNAT = f"""table ip service {{ chain dnat_all {{
    type nat hook prerouting priority dstnat; ip daddr {SERVICE} tcp dport 443 dnat to {SERVER}:6443;
}}; }}"""
CONNECTIONS = {
    "client": {"hook": "output", "destination": SERVICE, "port": 443},
    "router": {"hook": "forward", "source": CLIENT, "destination": SERVER, "port": 6443, "service": [SERVICE, 443]},
    "server": {"hook": "input", "source": CLIENT, "destination": SERVER, "port": 6443},
}


class Network:
    def __init__(self, pids):
        self.enter = {host: ["nsenter", f"--net=/proc/{pid}/ns/net"] for host, pid in pids.items()}
        self.connect = [*self.enter["client"], sys.executable, "-S", "-c", CONNECT, SERVICE, "443"]

    def shell(self, host, script):
        return run("sh", "-ec", script, via=self.enter[host])

    def connects(self):
        return subprocess.run(self.connect, capture_output=True).returncode == 0

    def read(self, host, retry=False):
        settings = {**os.environ, "PYTHONPATH": os.environ["ANSIBLE_COLLECTIONS_PATH"]}
        request = json.dumps([CONNECTIONS[host], self.connect if retry else None])
        return json.loads(run(sys.executable, "-S", "-c", READ, input=request, env=settings, via=self.enter[host]))


@pytest.fixture(scope="module")
def _network():
    start = ["unshare", "--net", sys.executable, "-c", SERVE]
    hosts = {host: subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for host in CONNECTIONS}
    for process in hosts.values():
        process.stdout.readline()
    network = Network({host: process.pid for host, process in hosts.items()})
    for host, net in (("client", "10.1.0"), ("server", "10.2.0")):
        link = f"ip link add to-{host} up type veth peer eth0 netns {hosts[host].pid}"
        network.shell("router", f"{link}; ip address add {net}.1/24 dev to-{host}")
        network.shell(
            host, f"ip link set eth0 up; ip address add {net}.2/24 dev eth0; ip route add default via {net}.1"
        )
    # This setting is the namespace's own.
    network.shell("router", "unshare --mount-proc sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'")
    yield network
    for process in hosts.values():
        process.kill()
        process.communicate()


@pytest.fixture
def network(_network):
    for host in CONNECTIONS:
        _network.shell(host, "nft flush ruleset")
    _network.shell("router", f"nft '{DNAT}'")
    wait_for("the connection", _network.connects, 10)
    return _network


def nft(hook, rules, policy="accept", beside="", priority=0):
    chain = f"chain {hook} {{ type filter hook {hook} priority {priority}; policy {policy}; {rules} }};"
    return f"nft 'table inet guard {{ {beside} {chain} }}'"


BLOCKED = {
    "forward": (
        "router",
        "iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP; iptables -A FORWARD -p udp -j DROP;"
        "iptables -A FORWARD -m conntrack --ctstate NEW -j REJECT",
        "the rule `iptables -A FORWARD -m conntrack --ctstate NEW -j REJECT --reject-with icmp-port-unreachable`",
    ),
    "policy": (
        "server",
        "iptables -P INPUT DROP; iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -p tcp --dport 22 -j ACCEPT",
        "the rule `iptables -P INPUT DROP`",
    ),
    "behind jumps": (
        "server",
        "iptables -N A; iptables -N B; iptables -A INPUT -i eth+ -j A; iptables -A A -s 10.9.0.0/16 -j RETURN;"
        "iptables -A A -p tcp --syn -g B; iptables -A A -j DROP;"
        "iptables -A B ! -s 10.2.0.0/24 -p tcp -m multiport --dports 1,6000:7000 -m comment --comment 'a -j b' -j DROP",
        "the rule `iptables -A B ! -s 10.2.0.0/24 -p tcp -m multiport --dports 1,6000:7000 "
        '-m comment --comment "a -j b" -j DROP`',
    ),
    "output": (
        "client",
        f"iptables -A OUTPUT -o eth0 -s {CLIENT} -d 10.96.0.0/12 -j DROP",
        f"the rule `iptables -A OUTPUT -s {CLIENT}/32 -d 10.96.0.0/12 -o eth0 -j DROP`",
    ),
    "nft policy": (
        "router",
        nft("forward", "ct state established,related accept; ip6 saddr != ::1 accept; udp dport != 53 accept;", "drop"),
        "the drop policy of the nftables chain inet guard forward",
    ),
    "nft zones": (
        "server",
        nft(
            "input",
            "ct status dnat accept; iif lo accept; ct state vmap { invalid : drop, new : jump zone };",
            beside="set open { type inet_service; flags interval; elements = { 22, 100-200 }; };"
            'chain zone { tcp dport @open accept; iifname "eth*" counter reject with icmpx admin-prohibited; };',
        ),
        'the rule `iifname "eth*" counter reject with icmpx admin-prohibited` in the nftables chain inet guard zone',
    ),
    "nft map": (
        "router",
        nft("forward", f"ip daddr . meta l4proto . th dport vmap {{ {SERVER} . tcp . 6443 : drop }};"),
        f"the rule `ip daddr . meta l4proto . th dport vmap {{ {SERVER} . tcp . 6443 : drop }}` "
        "in the nftables chain inet guard forward",
    ),
}


@pytest.mark.parametrize(("host", "script", "words"), BLOCKED.values(), ids=BLOCKED)
def test_the_rule_is_named_and_the_exception_lets_the_connection_through(network, host, script, words):
    network.shell(host, script)
    assert not network.connects()
    (block,) = network.read(host)["blocks"]
    assert (describe_block(block), block["certain"]) == (words, True)
    network.shell(host, allow_steps(block, "On the host", "10.1.0.0/24", CONNECTIONS[host]["port"])[0].command)
    assert network.connects()
    assert network.read(host)["blocks"] == []


def test_a_chain_before_dnat_sees_the_service(network):
    network.shell("router", f"iptables -t raw -A PREROUTING -d {SERVICE} -j DROP")
    network.shell("router", nft("prerouting", f"ip daddr {SERVICE} drop;"))
    assert not network.connects()
    assert [block["table"] for block in network.read("router")["blocks"]] == ["raw"]


def test_a_rule_that_may_be_passed_over_is_certain_only_when_it_counts_a_retry(network):
    network.shell("router", "iptables -A FORWARD -m mark --mark 0x4000 -j ACCEPT; iptables -A FORWARD -j REJECT")
    assert not network.connects()
    assert not blamed(network.read("router"))["certain"]
    assert blamed(network.read("router", retry=True))["certain"]


def test_a_rule_that_the_connection_passes_is_not_blamed_for_a_fault_further_on(network):
    network.shell("router", "iptables -A FORWARD -m mark --mark 0 -j ACCEPT; iptables -A FORWARD -c 9 900 -j DROP")
    network.shell("server", "iptables -A INPUT -j REJECT")
    assert not network.connects()
    assert network.read("router", retry=True)["blocks"] == []
