"""API servers that are down or slow, and nodes' addresses and clocks."""

import pytest
from snapshots.shapes import (
    ADDRESSES,
    CP1,
    CP2,
    ENDPOINT,
    LB_IP,
    LB_NAME,
    NODES,
    NOWHERE,
    kubeadm,
    kubespray,
    serving_pair,
)
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import KUBELET_CONF, kubeadm_config
from snapshots.wire import DROPPED, EOF, HANGS, LATE, SILENT, Answer, serving

NEW = "192.0.2.113"


def down(hosts, *processes):
    return kubeadm().stop(hosts, "apiserver", *processes)


def answering(hosts, *answers):
    return kubeadm().running(hosts, "apiserver", answers=answers)


def advertising(hosts, address):
    cluster = kubeadm().flags(hosts, "apiserver", advertise_address=address)
    return cluster.publish(
        *{cluster[name].processes["apiserver"].flags["advertise-address"] for name in ("cp1", "cp2")}
    )


def moved_without_node_ip():
    cluster = kubeadm().set("w1", interfaces=[NEW]).running("w1", "kubelet", flags={})
    cluster.objects["/api/v1/nodes/w1"]["status"]["addresses"][0]["address"] = NEW
    return cluster


def pin(cluster, address):
    extra_args = [{"name": "advertise-address", "value": address}]
    cluster.write_configmap("kubeadm-config", kubeadm_config(ENDPOINT, apiServer={"extraArgs": extra_args}))


DOWN = [
    fault(
        "one API server is stopped",
        lambda: down("cp2"),
        error("api-server-down", "kube-apiserver", "cp2", found="refused"),
    ),
    fault(
        "the first API server is stopped, and the load balancer still tries it",
        lambda: down("cp1").serve(ENDPOINT, EOF, CP2),
        error("api-server-down", "kube-apiserver", "cp1"),
        resembles=["endpoint-bad-backend", "api-unreachable"],
    ),
    fault(
        "an API server is stopped with its kubelet and etcd",
        lambda: down("cp2", "kubelet", "etcd", "scheduler", "controller-manager", "kube-proxy"),
        error("api-server-down", "kube-apiserver", "cp2"),
    ),
    fault(
        "every API server is stopped",
        lambda: down("cp1 cp2"),
        error("api-server-down", "kube-apiserver", "cp1 cp2"),
        unknown("api-unreachable", "API"),
        resembles=["endpoint-no-tls"],
    ),
    fault(
        "every API server is stopped, and a kubelet is wrong too",
        lambda: down("cp1 cp2").point("w2", "kubelet", f"{LB_NAME}:6443"),
        error("api-server-down", "kube-apiserver", "cp1 cp2"),
        error("kubeconfig-server", KUBELET_CONF, "w2"),
        unknown("api-unreachable", "API"),
    ),
    fault(
        "an API server answers 503, and has a certificate for loopback",
        lambda: answering("cp2", Answer(status=503)),
        error("api-server-down", "kube-apiserver", "cp2", found="unhealthy"),
        resembles=["endpoint-bad-backend", "endpoint-unhealthy"],
    ),
    fault(
        "kubespray's first API server is stopped",
        lambda: kubespray().stop("cp1", "apiserver"),
        error("api-server-down", "kube-apiserver", "cp1"),
        resembles=["local-proxy-upstreams", "endpoint-refused"],
    ),
    healthy(
        "an API server that listens on its node's address alone",
        lambda: kubeadm().flags("cp2", "apiserver", bind_address=ADDRESSES["cp2"]),
        "api-server-down",
    ),
]

SLOW = [
    fault(
        "one API server has stalled",
        lambda: answering("cp2", SILENT),
        unknown("api-server-slow", "kube-apiserver", "cp2"),
        resembles=["api-server-down", "endpoint-bad-backend"],
    ),
    fault(
        "every API server has stalled",
        lambda: answering("cp1 cp2", SILENT),
        unknown("api-server-slow", "kube-apiserver", "cp1 cp2"),
        resembles=["api-unreachable", "endpoint-timeout"],
    ),
    fault(
        "every API server hangs after the handshake, and has a certificate for loopback",
        lambda: answering("cp1 cp2", HANGS),
        unknown("api-server-slow", "kube-apiserver", "cp1 cp2"),
        resembles=["endpoint-unhealthy"],
    ),
    fault(
        "API servers answer late or not at all, and have certificates for loopback",
        lambda: answering("cp1 cp2", LATE, SILENT),
        unknown("api-server-slow", "kube-apiserver", "cp1 cp2"),
        resembles=["endpoint-bad-backend", "kubernetes-service-unreachable"],
    ),
    fault(
        "answers through the load balancer come late or not at all",
        lambda: kubeadm().serve(ENDPOINT, serving(serving_pair("cp1", LB_NAME), late=True), SILENT),
        unknown("api-server-slow", "kube-apiserver", NODES),
        resembles=["endpoint-bad-backend"],
    ),
    fault(
        "stalled API servers are ignored, and the objects are still unread",
        lambda: answering("cp1 cp2", SILENT).given(apiwire_ignore="api-server-slow"),
        unknown("api-server-slow", "kube-apiserver", "cp1 cp2", accepted=True),
        unknown("api-unreachable", "API"),
    ),
    fault(
        "API servers answer late, and a firewall drops one worker",
        lambda: answering("cp1 cp2", LATE).serve(ENDPOINT, DROPPED, on="w1"),
        error("endpoint-timeout", ENDPOINT, "w1"),
        resembles=["api-server-slow"],
    ),
    healthy("API servers answer late, and always", lambda: answering("cp1 cp2", LATE), "api-server-slow"),
]

NODE_ADDRESSES = [
    fault(
        "a control-plane node has a new address",
        lambda: kubeadm().set("cp2", interfaces=[NEW]),
        error("node-address-changed", ADDRESSES["cp2"], "cp2", expected=ADDRESSES["cp2"], found=NEW, repairable=True),
    ),
    fault(
        "a control-plane node has a new address, and its etcd and API server have exited",
        lambda: down("cp2", "etcd").set("cp2", interfaces=[NEW]),
        error("node-address-changed", ADDRESSES["cp2"], "cp2", found=NEW, repairable=True),
        resembles=["api-server-down", "process-not-running"],
    ),
    fault(
        "a worker has a new address",
        lambda: kubeadm().set("w1", interfaces=[NEW]),
        error("node-address-changed", ADDRESSES["w1"], "w1", found=NEW, repairable=True),
    ),
    healthy("a worker with no --node-ip has a new address", moved_without_node_ip, "node-address-changed"),
    healthy(
        "etcd listens on every address",
        lambda: kubeadm().flags("cp1", "etcd", listen_peer_urls="https://0.0.0.0:2380"),
        "node-address-changed",
    ),
    fault(
        "kubeadm-config gave a new API server an address that nothing has",
        lambda: advertising("cp2", NOWHERE).then(pin, NOWHERE),
        error("advertise-address", NOWHERE, "cp2", found=NOWHERE),
        resembles=["node-address-changed", "kubernetes-service-unreachable"],
    ),
    fault(
        "every API server advertises an address that nothing has",
        lambda: advertising("cp1 cp2", NOWHERE),
        error("advertise-address", NOWHERE, "cp1 cp2", found=NOWHERE),
    ),
    fault(
        "one API server advertises an address that nothing has",
        lambda: advertising("cp2", NOWHERE),
        error("advertise-address", NOWHERE, "cp2", found=NOWHERE),
    ),
    healthy(
        "an API server advertises an address that NAT leads to it",
        lambda: advertising("cp2", "198.51.100.12").serve("198.51.100.12:6443", CP2),
        "advertise-address",
        "node-address-changed",
    ),
    healthy(
        "kubeadm-config gives every API server the load balancer's address",
        lambda: advertising("cp1 cp2", LB_IP).then(pin, LB_IP).serve(f"{LB_IP}:6443", CP1, CP2),
        "advertise-address",
    ),
]

CLOCKS = [
    fault("a worker is ten minutes ahead", lambda: kubeadm().set("w1", clock=600), error("clock-skew", "clock", "w1")),
    fault(
        "a worker is two minutes behind", lambda: kubeadm().set("w2", clock=-120), warning("clock-skew", "clock", "w2")
    ),
    fault(
        "an API server's node is ten minutes ahead",
        lambda: kubeadm().set("cp1", clock=600),
        error("clock-skew", "clock", "cp1"),
        resembles=["node-lease-stale", "leader-lease-stale"],
    ),
    healthy("a worker is 20 s behind", lambda: kubeadm().set("w2", clock=-20), "clock-skew"),
    healthy("only the controller's clock is wrong", lambda: kubeadm().set("all", clock=-600), "clock-skew"),
]

ROWS = [*DOWN, *SLOW, *NODE_ADDRESSES, *CLOCKS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def test_a_pinned_address_is_traced_to_kubeadm_config():
    (finding,) = advertising("cp2", NOWHERE).then(pin, NOWHERE).verify()["findings"]
    assert "ConfigMap/kube-system/kubeadm-config" in finding["cause"]
