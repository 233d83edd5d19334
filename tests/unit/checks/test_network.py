"""The network's quieter faults: a small MTU, virtual addresses, a balancer with one backend, and idle time-outs."""

from dataclasses import replace
from functools import partial

import addons
import pytest
from snapshots import network, texts
from snapshots.pods import run_pod
from snapshots.shapes import ADDRESSES, CP1, CP2, ENDPOINT, LB_IP, LB_NAME, LOOPBACK, NODES, kubeadm, kubespray
from snapshots.shapes import serving_pair as pair
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.wire import DROPPED, HANGS, NO_ROUTE, REFUSED, SERVICE, SILENT

BOTH, FRAGILE, IDLE = "cp1 cp2", "single-point-of-failure", "endpoint-idle-timeout"
BLACK_HOLE = replace(SILENT, mtu=1400)
ON_BIND_PORT = f"{LB_NAME}:6443"
OUTSIDE_IP = "198.51.100.7"

MTU = [
    fault(
        "one node's link drops large packets",
        lambda: kubeadm().serve(ENDPOINT, BLACK_HOLE, on="w1"),
        error("mtu-black-hole", ENDPOINT, "w1", found="MTU 1400"),
        resembles=["endpoint-timeout"],
    ),
    fault(
        "the load balancer's link drops large packets",
        lambda: kubeadm().serve(ENDPOINT, BLACK_HOLE),
        error("mtu-black-hole", ENDPOINT, NODES),
    ),
    fault(
        "the control plane's link does, which is no hairpin",
        lambda: kubeadm().serve(ENDPOINT, BLACK_HOLE, on=BOTH),
        error("mtu-black-hole", ENDPOINT, BOTH),
    ),
    fault(
        "the handshake fits, and the request does not",
        lambda: kubeadm().serve(
            ENDPOINT, replace(HANGS, certificate=pair("cp1", LB_NAME).certificate, mtu=8950), on="w1"
        ),
        error("mtu-black-hole", ENDPOINT, "w1", found="MTU 8950"),
    ),
    fault(
        "the link behind a node-local proxy does",
        lambda: (
            kubespray().serve(CP1, BLACK_HOLE, on="w1").serve(CP2, BLACK_HOLE, on="w1").serve(LOOPBACK, SILENT, on="w1")
        ),
        error("mtu-black-hole", CP1, "w1"),
    ),
    fault(
        "the pod network's MTU is too large",
        lambda: kubeadm().then(run_pod, "w1", meets={"all": BLACK_HOLE}),
        error("mtu-black-hole", SERVICE, "w1", found="MTU 1400"),
        resembles=["kubernetes-service-unreachable"],
    ),
    fault(
        "a node's link stops its pods too",
        lambda: kubeadm().serve(ENDPOINT, BLACK_HOLE, on="w1").then(run_pod, "w1", meets={"all": BLACK_HOLE}),
        error("mtu-black-hole", ENDPOINT, "w1"),
    ),
    fault(
        "small packets get no answer either",
        lambda: kubeadm().serve(ENDPOINT, SILENT, on="w1"),
        error("endpoint-timeout", ENDPOINT, "w1"),
        resembles=["mtu-black-hole"],
    ),
]


def hold(cluster, hosts, ip=LB_IP):
    for host in hosts.split():
        cluster[host].interfaces.append(ip)


def on_bind_port(holders, ip=LB_IP):
    cluster = kubeadm(endpoint=ON_BIND_PORT).resolve(LB_NAME, ip).then(hold, holders, ip)
    return cluster.serve(ENDPOINT, REFUSED).serve(ON_BIND_PORT, CP1 if holders else NO_ROUTE)


def keepalived(holders="cp1", running=BOTH, ip=LB_IP):
    config = f"vrrp_instance api {{\n  virtual_ipaddress {{\n    {ip}/32 dev eth0  ! the API\n  }}\n}}\n"
    return on_bind_port(holders, ip).write(BOTH, network.KEEPALIVED_CONF, config).boot(running, "keepalived")


def kube_vip(holders="cp1", running=BOTH, **settings):
    cluster = on_bind_port(holders)
    pod = addons.kube_vip_pod(addons.kube_vip(LB_IP, 6443, **settings))
    cluster.write(running or BOTH, f"{texts.MANIFESTS}/kube-vip.yaml", pod, 0)
    return cluster.boot(running, "kube-vip")


def later_held_by(cluster, holder):
    """The survey is answered as it was, and a second look after a failover."""
    surveyed = set()

    def answer(cluster, host, spec):
        if host.name in surveyed:
            host = replace(host, interfaces=[host.address, LB_IP] if host.name == holder else [host.address])
        surveyed.add(host.name)
        return network.virtual_addresses(cluster, host, spec)

    cluster.answer("virtual_addresses", answer)


VIP = [
    healthy("keepalived on one node, with a standby", keepalived, "vip-duplicate", "vip-not-held", FRAGILE),
    healthy("kube-vip on one node, with a standby", kube_vip, "vip-duplicate", "vip-not-held", FRAGILE),
    fault("keepalived's nodes do not hear each other", lambda: keepalived(BOTH), error("vip-duplicate", LB_IP, BOTH)),
    fault(
        "they do not, and the address is routed",
        lambda: keepalived(BOTH, ip=OUTSIDE_IP),
        error("vip-duplicate", OUTSIDE_IP, BOTH),
    ),
    fault("kube-vip left the address behind", lambda: kube_vip(BOTH), error("vip-duplicate", LB_IP, BOTH)),
    fault(
        "a worker has the address too, and connections fail",
        lambda: keepalived("cp1 w1").serve(ON_BIND_PORT, DROPPED, on="w1 w2"),
        error("vip-duplicate", LB_IP, "cp1 w1"),
    ),
    fault("nothing known announces it", lambda: on_bind_port(BOTH), warning("vip-duplicate", LB_IP, BOTH)),
    healthy("a failover between two visits", lambda: keepalived(BOTH).then(later_held_by, "cp2"), "vip-duplicate"),
    healthy("kube-vip announces by BGP from every node", lambda: kube_vip(BOTH, bgp_enable="true"), "vip-duplicate"),
    *(
        healthy(
            f"every node has the address on a {flag} device",
            lambda flag=flag: (
                kubeadm()
                .then(hold, NODES)
                .answer("virtual_addresses", partial(network.virtual_addresses, flags=[flag]))
            ),
            "vip-duplicate",
        )
        for flag in ("LOOPBACK", "NOARP")
    ),
    healthy(
        "a cloud routes an address that every control-plane node has",
        lambda: kubeadm().resolve(LB_NAME, OUTSIDE_IP).serve(ENDPOINT, CP1).then(hold, BOTH, OUTSIDE_IP),
        "vip-duplicate",
    ),
    fault("keepalived runs nowhere", lambda: keepalived("", running=""), error("vip-not-held", LB_IP, BOTH)),
    fault("keepalived runs, and takes nothing", lambda: keepalived(""), error("vip-not-held", LB_IP, BOTH)),
    fault("kube-vip does not run", lambda: kube_vip("", running=""), error("vip-not-held", LB_IP, BOTH)),
    fault(
        "another machine has the address now, and refuses",
        lambda: keepalived("", running="").serve(ON_BIND_PORT, REFUSED),
        error("endpoint-refused", ON_BIND_PORT, NODES),
        resembles=["vip-not-held"],
    ),
    fault(
        "a node has taken the address since",
        lambda: keepalived("").then(later_held_by, "cp2"),
        error("endpoint-no-route", ON_BIND_PORT, NODES),
        resembles=["vip-not-held"],
    ),
    fault(
        "the holder may be a node that is not in the run",
        lambda: keepalived("").limit("cp1 w1"),
        error("endpoint-no-route", ON_BIND_PORT, "cp1 w1"),
        resembles=["vip-not-held"],
    ),
    fault(
        "keepalived is stopped on the standby", lambda: keepalived(running="cp1"), warning(FRAGILE, ON_BIND_PORT, "cp1")
    ),
    fault("kube-vip is on one node alone", lambda: kube_vip(running="cp1"), warning(FRAGILE, ON_BIND_PORT, "cp1")),
    healthy("the standby is not in the run", lambda: keepalived().limit("cp1 w1"), FRAGILE),
]


def one_backend(cp1, cp2, checks=None):
    """Every connection meets cp1. Given are the others' open connections to each server, and cp2's ended ones."""
    callers = {
        "cp1": {"open": {ADDRESSES["cp1"]: 9, **cp1}, "ended": {}},
        "cp2": {"open": {ADDRESSES["cp2"]: 9, **cp2}, "ended": checks or {}},
    }
    return kubeadm().serve(ENDPOINT, CP1).answer("callers", lambda _, host, __: callers[host.name])


def proxies_on_nodes(cp1, cp2):
    cluster = kubeadm().serve(ENDPOINT, CP1).then(hold, "cp1")
    for host, upstream in (("cp1", cp1), ("cp2", cp2)):
        cluster.write(host, texts.HAPROXY, texts.haproxy(upstream).replace(f"bind {LOOPBACK}", "bind 0.0.0.0:8443"))
    return cluster


BALANCER = [
    fault(
        "the load balancer has one backend",
        lambda: one_backend({LB_IP: 20}, {}),
        warning(FRAGILE, ENDPOINT, found="cp1", expected="cp1, cp2"),
    ),
    fault(
        "it has one, and calls from another address",
        lambda: one_backend({OUTSIDE_IP: 20, "10.244.1.5": 1}, {"10.244.1.5": 1}),
        warning(FRAGILE, ENDPOINT, found="cp1"),
    ),
    fault(
        "it has one since a reload, and old connections to the other",
        lambda: one_backend({LB_IP: 20}, {LB_IP: 18}),
        warning(FRAGILE, ENDPOINT, found="cp1"),
    ),
    healthy("it prefers one, and checks the other", lambda: one_backend({LB_IP: 20}, {}, {LB_IP: 2}), FRAGILE),
    healthy("the other has more connections", lambda: one_backend({OUTSIDE_IP: 20}, {OUTSIDE_IP: 90}), FRAGILE),
    healthy("it passes its clients' addresses on", lambda: one_backend({ADDRESSES["w1"]: 20}, {}), FRAGILE),
    healthy(
        "conntrack is not installed",
        lambda: kubeadm().serve(ENDPOINT, CP1).answer("callers", {"error": "conntrack: No such file or directory"}),
        FRAGILE,
    ),
    fault(
        "each node's proxy leads to cp1", lambda: proxies_on_nodes(CP1, CP1), warning(FRAGILE, ENDPOINT, found="cp1")
    ),
    healthy("each node's proxy leads to its own server", lambda: proxies_on_nodes(LOOPBACK, LOOPBACK), FRAGILE),
]


def idle(shape=kubeadm, **ending):
    cluster = shape().given(apiwire_idle_seconds=120)
    return cluster.answer("idle", lambda _, __, spec: network.idle_watches(spec, **ending))


IDLE_TIME_OUTS = [
    healthy("idle connections last", idle, IDLE),
    fault(
        "they are closed after 20 s",
        lambda: idle(ended="closed", lasted=20),
        error(IDLE, ENDPOINT, "w2", found="closed after 20 s"),
    ),
    fault(
        "they are closed after client-go's ping", lambda: idle(ended="closed", lasted=50), warning(IDLE, ENDPOINT, "w2")
    ),
    fault("they are dropped", lambda: idle(ended="dropped"), error(IDLE, ENDPOINT, "w2")),
    fault(
        "a node-local proxy closes them",
        lambda: idle(kubespray, ended="closed", lasted=20),
        error(IDLE, LOOPBACK, "w2"),
    ),
    fault(
        "the load balancer restarts meanwhile",
        lambda: idle(ended="closed", lasted=20, together=True),
        unknown(IDLE, ENDPOINT, "w2"),
    ),
    fault("the API server ends them early", lambda: idle(lasted=20, together=True), unknown(IDLE, ENDPOINT, "w2")),
    fault(
        "the node cannot watch", lambda: idle().answer("idle", {"error": "timed out"}), unknown(IDLE, ENDPOINT, "w2")
    ),
]

ROWS = [*MTU, *VIP, *BALANCER, *IDLE_TIME_OUTS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


@pytest.mark.parametrize(
    ("build", "subject"),
    [
        (kubeadm, "idle time-outs"),
        (lambda: one_backend({LB_IP: 20}, {}, {LB_IP: 2}), f"whether {ENDPOINT} fails over"),
        (lambda: keepalived(BOTH).answer("virtual_addresses", None), f"whether nodes compete for {LB_IP}"),
    ],
)
def test_what_cannot_be_told_is_listed_as_not_examined(build, subject):
    assert subject in [entry["subject"] for entry in build().verify()["out_of_scope"]]


def test_no_interface_is_given_an_mtu_that_ipv6_cannot_have():
    (finding,) = kubeadm().serve(ENDPOINT, replace(SILENT, mtu=1024), on="w1").verify()["findings"]
    assert (finding["rule"], finding["steps"]) == ("mtu-black-hole", [])


def test_an_address_is_removed_only_where_nothing_announces_it():
    (finding,) = keepalived(BOTH, running="cp2").verify()["findings"]
    assert finding["steps"] == [
        {"text": "On cp1, remove the address.", "command": f"ip address del {LB_IP}/32 dev eth0"}
    ]


def test_a_link_that_only_calls_to_a_kubelet_take_is_named_too():
    (finding,) = kubeadm().serve(f"{ADDRESSES['w1']}:10250", BLACK_HOLE).verify()["findings"]
    assert finding["rule"] == "kubelet-unreachable" and "packets of over 1400 bytes" in finding["cause"]
