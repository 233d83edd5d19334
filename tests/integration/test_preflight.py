"""preflight on bare machines, behind real NAT and a real haproxy."""

import json
import sys

import pytest
from lab.collection import CHECKOUT
from lab.network import BALANCER, NODES, Network
from lab.system import run, wait_for, write

# `inter` is also a check's time-out, so it is long. A backend falls at its first refused connection instead.
CHECKED = "check check-ssl verify none inter 20s fastinter 300ms downinter 300ms rise 2 fall 1"
CHECKED += " observe layer4 error-limit 1 on-error mark-down"
HAPROXY = f"""
global
    maxconn 200
defaults
    mode tcp
    retries 0
    timeout connect 5s
    timeout client 30s
    timeout server 30s
    option httpchk GET /healthz
listen standby
    bind {BALANCER}:8443
    server cp1 10.8.0.11:6443 {CHECKED}
    server cp2 10.8.0.12:6443 {CHECKED} backup
listen wrong_port
    bind {BALANCER}:8444
    server cp1 10.8.0.11:6443 {CHECKED}
    server cp2 10.8.0.12:8443 {CHECKED}
listen ends_tls
    bind {BALANCER}:8445 ssl crt front.pem
    server cp1 10.8.0.11:6443 ssl verify none
"""
# A load balancer that keeps its clients' addresses, as cloud ones do, and what lets a node be sent back to itself.
PRESERVING = (
    f"ip daddr {BALANCER} tcp dport 443 dnat to numgen random mod 2 map {{ 0: 10.8.0.11, 1: 10.8.0.12 }} : 6443"
)
HAIRPIN = "ip saddr . ip daddr { 10.8.0.11 . 10.8.0.11, 10.8.0.12 . 10.8.0.12 } masquerade"
SERVE = "import socket, sys, time; s = socket.create_server((sys.argv[1], int(sys.argv[2]))); time.sleep(3600)"


@pytest.fixture(scope="module")
def _network(tmp_path_factory):
    directory = tmp_path_factory.mktemp("network")
    with Network(directory) as network:
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=front"
        write(directory / "front.pem", run(*request.split(), "-keyout", "/dev/stdout"))
        write(directory / "haproxy.cfg", HAPROXY)
        network.start("router", "haproxy", "-q", "-db", "-C", directory, "-f", "haproxy.cfg")
        wait_for("haproxy", lambda: network.shell("router", "ss -Hltn sport 8445"))
        yield network


@pytest.fixture
def network(_network):
    _network.reset()
    yield _network
    for node in NODES:
        assert "apiwire" not in _network.shell(node, "ss -Hltnp")


def grouped(network, **own):
    def hosts(*names):
        return {"hosts": {name: network.host(name) | own.get(name, {}) for name in names}}

    return {"kube_control_plane": hosts("cp1", "cp2"), "kube_node": hosts("w1")}


def preflight(network, variables, inventory=None, name="preflight", **options):
    settings = {"apiwire_timeout": 15, "apiwire_preflight_wait": 8, **variables}
    done = network.playbook(name, inventory or grouped(network), settings, **options).wait()
    assert done.changed == 0
    assert done.report["passed"] == (done.rc == 0), done.output
    return done


def found(done):
    return sorted((one["rule"], one["severity"], *one["hosts"]) for one in done.report["findings"])


def publish(network, name, inside=None, outside=None):
    for node in NODES:
        network.set_names(node, {name: inside} if inside else {})
    network.set_names("controller", {name: outside} if outside else {})


def test_behind_nat_the_missing_external_address_is_named(network):
    publish(network, "api.vpn.test", inside=BALANCER)
    inside = {"apiwire_endpoint": "api.vpn.test:8443"}
    before = preflight(network, inside)
    assert found(before) == [("outside-address-missing", "error", "cp1", "cp2")], before.output
    assert "203.0.113.11:6443" in before.output
    assert "apiwire_external_endpoints" in before.findings()[0]["fix"]

    network.set_names("controller", {"k8s.example.test": "203.0.113.11"})
    # A second record that leads nowhere is no fault, since clients go on to the first.
    network.set_names("w1", {"api.vpn.test": BALANCER, "API.vpn.test": "2001:db8::100"})
    after = preflight(network, inside | {"apiwire_external_endpoints": "k8s.example.test:6443"}, args=["--check"])
    assert found(after) == [], after.output
    paths = {(path["client"], path["host"]): path for path in after.report["paths"]}
    assert {path["status"] for path in after.report["paths"]} == {"ok"}
    assert paths["operator", None]["backends"] == ["cp1"]
    # The standby shows only once the other node has stopped listening.
    assert paths["endpoint", "cp2"]["backends"] == ["cp1", "cp2"]


@pytest.mark.long
def test_an_external_name_given_to_the_nodes(network):
    publish(network, "k8s.example.test", inside="203.0.113.11", outside="203.0.113.11")
    network.set_names("w1", {})
    done = preflight(network, {"apiwire_endpoint": "k8s.example.test:6443", "apiwire_preflight_wait": 0})
    assert {rule for rule, *_ in found(done)} == {"endpoint-outside-only"}, done.output
    assert {host for _, _, *hosts in found(done) for host in hosts} == set(NODES)


def test_pharos_with_a_name_that_nobody_has_published(network):
    hosts = [
        {"address": f"203.0.113.{number}", "role": "worker" if node == "w1" else "master"}
        for node, number in NODES.items()
    ]
    hosts[0]["private_interface"] = "eth0"
    config = {"hosts": hosts, "api": {"endpoint": "k8s.example.test"}}
    inventory = {"all": {"hosts": {node: network.host(node) for node in NODES}}}
    done = preflight(network, {"apiwire_pharos_config": config}, inventory)
    assert found(done) == [("address-not-local", "error", "cp2"), ("name-unresolved", "error")], done.output
    assert done.findings("address-not-local")[0]["expected"] == "10.8.0.12"
    assert "private_address" in done.findings("address-not-local")[0]["fix"]
    assert "api.endpoint" in done.findings("name-unresolved")[0]["cause"]


def test_a_backend_on_the_wrong_port_a_firewall_and_overlapping_ranges(network):
    publish(network, "api.vpn.test", inside=BALANCER)
    network.set_names("w1", {})
    network.set_rules(forward="ip saddr 10.8.0.21 ip daddr 10.8.0.12 tcp dport 6443 reject with tcp reset")
    variables = {
        "loadbalancer_apiserver": {"address": BALANCER, "port": 8444},
        "apiserver_loadbalancer_domain_name": "api.vpn.test",
        "kube_pods_subnet": "10.0.0.0/8",
        "apiwire_external_endpoints": ["203.0.113.11:6443", "203.0.113.11:443"],
    }
    done = preflight(network, variables)
    assert found(done) == [
        ("api-server-unreachable", "error", "w1"),
        ("backend-missing", "error", "cp2"),
        ("name-unresolved", "error", "w1"),
        ("outside-address-unreachable", "error"),
        ("range-overlap", "error"),
        ("range-overlap", "error", "cp1", "cp2", "w1"),
    ], done.output
    assert done.findings("backend-missing")[0]["expected"] == "10.8.0.12:6443"
    assert done.findings("outside-address-unreachable")[0]["subject"] == "203.0.113.11:443"


@pytest.mark.long
def test_hairpin(network):
    variables = {"apiwire_endpoint": f"{BALANCER}:443", "apiwire_external_endpoints": "203.0.113.11:6443"}
    network.set_rules(prerouting=PRESERVING)
    done = preflight(network, variables | {"apiwire_timeout": 4})
    assert found(done) == [("no-hairpin", "error", "cp1", "cp2")], done.output
    network.set_rules(prerouting=PRESERVING, postrouting=HAIRPIN)
    assert found(preflight(network, variables)) == []


def test_a_load_balancer_that_ends_tls_given_in_play_variables(network, tmp_path):
    variables = {"apiwire_endpoint": f"{BALANCER}:8445", "apiwire_external_endpoints": "203.0.113.11:6443"}
    write(tmp_path / "play.yml", json.dumps([{"hosts": "all", "vars": variables, "roles": ["apiwire.k8s.preflight"]}]))
    inventory = grouped(network, cp1={"apiwire_endpoint": f"{BALANCER}:8443"})
    done = preflight(network, {"apiwire_preflight_wait": 0}, inventory, name=str(tmp_path / "play.yml"))
    assert found(done) == [("endpoint-wrong-server", "error", "cp1", "cp2", "w1")], done.output


def test_a_kops_manifest_needs_no_nodes(network):
    spec = {"networkCIDR": "100.64.0.0/16", "additionalSans": ["tunnel.example.test"]}
    manifest = {"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Cluster", "metadata": {"name": "c.test"}, "spec": spec}
    variables = {"apiwire_kops_manifest": manifest, "apiwire_external_endpoints": "tunnel.example.test"}
    done = preflight(network, variables, {"all": {}})
    assert found(done) == [("name-unresolved", "error"), ("range-overlap", "error")], done.output
    assert "serviceClusterIPRange" in done.findings("range-overlap")[0]["fix"]


def test_kubespray_with_nat_taken_ports_and_a_lost_node(network):
    squatters = {"cp2": ("10.8.0.12", 6443), "w1": ("127.0.0.1", 6443)}
    processes = [network.start(node, sys.executable, "-c", SERVE, *address) for node, address in squatters.items()]
    inventory = grouped(network, cp1={"access_ip": "203.0.113.11"})
    inventory["kube_node"]["hosts"]["w2"] = {"ansible_host": "203.0.113.22"}
    try:
        for node in squatters:
            wait_for("the other program", lambda node=node: network.shell(node, "ss -Hltn sport 6443"))
        done = preflight(network, {"apiwire_installer": "kubespray"}, inventory)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert found(done) == [
        # The worker's proxy forwards to access_ip, and the NAT does not turn round.
        ("api-server-unreachable", "error", "w1"),
        ("node-unreachable", "unknown", "w2"),
        ("port-in-use", "error", "cp2"),
        ("port-in-use", "error", "w1"),
    ], done.output


@pytest.mark.long
def test_kube_vip_is_not_expected_to_answer_yet(network):
    variables = {"apiwire_kube_vip": True, "apiwire_timeout": 4}
    free = preflight(network, variables | {"apiwire_endpoint": "10.8.0.99:6443"})
    assert found(free) == [], free.output
    assert "the route to 10.8.0.99:6443" in [entry["subject"] for entry in free.report["out_of_scope"]]
    # The router holds this one.
    taken = preflight(network, variables | {"apiwire_endpoint": f"{BALANCER}:8445"})
    assert found(taken) == [("address-in-use", "error", "cp1", "cp2", "w1")], taken.output


def test_a_listener_outlives_a_dead_run_only_for_its_lease(network):
    call = "import sys, json; from plugins.module_utils._preflight import listen; "
    call += "print(json.dumps(listen(json.loads(sys.argv[1]))))"

    def listen(lease):
        spec = json.dumps({"bind": "", "port": 6443, "lease": lease})
        return json.loads(run(*network.enter("cp1"), "env", "-C", CHECKOUT, sys.executable, "-c", call, spec))

    # The next run replaces it. haproxy's health checks go on all the while, and do not renew the lease.
    assert listen(600)["certificate"] != listen(3)["certificate"]
    wait_for("the listener to end", lambda: not network.shell("cp1", "ss -Hltn sport 6443"))


@pytest.mark.long
def test_before_a_move_the_running_api_servers_are_the_backends(light):
    both, one = light.open_port(), light.open_port(backends=["cp1"])
    # No groups: the files tell the roles. The new name is in no certificate yet, which is for migrate to repair.
    hosts = light.inventory()["all"]
    flat = {name: own for group in hosts["children"].values() for name, own in group.get("hosts", {}).items()}
    inventory = {"all": {"vars": hosts["vars"], "hosts": flat}}
    ready = light.playbook("preflight", {"apiwire_endpoint": f"{light.other_lb_host}:{both}"}, inventory=inventory)
    assert (ready.rc, found(ready)) == (0, []), ready.output
    assert ready.report["nodes"] == {"cp1": "control_plane", "cp2": "control_plane", "w1": "worker", "w2": "worker"}
    partial = light.playbook("preflight", {"apiwire_endpoint": f"{light.other_lb_host}:{one}"})
    assert found(partial) == [("backend-missing", "warning", "cp2")], partial.output
