"""Copies of the API server's address, in kubeconfigs, ConfigMaps and kubeadm's files."""

import pytest
from snapshots.pki import CA, OTHER_CA
from snapshots.shapes import (
    CLOSED,
    CLUSTER_INFO,
    CP1,
    CP2,
    ENDPOINT,
    KUBE_PROXY,
    KUBEADM_CONFIG,
    LB_NAME,
    LOOPBACK,
    NODES,
    OTHER_PORT,
    kubeadm,
    kubespray,
)
from snapshots.table import error, fault, healthy, warning
from snapshots.texts import (
    ADMIN_CONF,
    JOIN_FILE,
    KUBEADM_FILE,
    KUBECONFIGS,
    KUBELET_CONF,
    ROOT_CONFIG,
    join_config,
    kubeadm_config,
    kubeconfig,
)

URL = f"https://{ENDPOINT}"
BOOTSTRAP = KUBECONFIGS["bootstrap-kubelet"]
TOKEN = {"token": "abcdef.0123456789abcdef"}


def stale(rule, subject, hosts, found, expected=ENDPOINT, repairable=True):
    """A finding about a kubeconfig's server."""
    return error(rule, subject, hosts, found=f"https://{found}", expected=f"https://{expected}", repairable=repairable)


def two_ports():
    """The load balancer still serves an earlier endpoint."""
    return kubeadm().serve(OTHER_PORT, CP1, CP2)


KUBE_PROXY_ROWS = [
    fault(
        "kube-proxy on loopback, where only the control plane listens",
        lambda: kubeadm(sans=["127.0.0.1"]).point_configmap("kube-proxy", LOOPBACK),
        stale("kube-proxy-server", KUBE_PROXY, "w1 w2", LOOPBACK),
    ),
    fault(
        "kube-proxy on loopback, which the certificates lack too",
        lambda: kubeadm().point_configmap("kube-proxy", LOOPBACK),
        stale("kube-proxy-server", KUBE_PROXY, "w1 w2", LOOPBACK),
    ),
    fault(
        "kube-proxy on loopback from its next restart",
        lambda: kubeadm().point_configmap("kube-proxy", LOOPBACK, restart=False),
        stale("kube-proxy-server", KUBE_PROXY, "w1 w2", LOOPBACK),
    ),
    fault(
        "kube-proxy bypasses the load balancer",
        lambda: kubeadm().point_configmap("kube-proxy", CP1),
        stale("kube-proxy-server", KUBE_PROXY, NODES, CP1),
    ),
    fault(
        "kube-proxy on an earlier endpoint that still works",
        lambda: two_ports().point_configmap("kube-proxy", OTHER_PORT),
        stale("kube-proxy-server", KUBE_PROXY, NODES, OTHER_PORT),
    ),
    fault(
        "kube-proxy on a closed endpoint",
        lambda: kubeadm().point_configmap("kube-proxy", CLOSED),
        stale("kube-proxy-server", KUBE_PROXY, NODES, CLOSED),
    ),
    fault(
        "kube-proxy is wrong, and a node was left out of the run",
        lambda: kubeadm().point_configmap("kube-proxy", CLOSED).limit("cp1 cp2 w1"),
        stale("kube-proxy-server", KUBE_PROXY, "cp1 cp2 w1", CLOSED, repairable=False),
    ),
    fault(
        "kube-proxy is wrong, and the node that was left out is accepted",
        lambda: (
            kubeadm().point_configmap("kube-proxy", CLOSED).limit("cp1 cp2 w1").given(apiwire_accept_unchecked="w2")
        ),
        stale("kube-proxy-server", KUBE_PROXY, "cp1 cp2 w1", CLOSED),
    ),
    fault(
        "kube-proxy on one node, as the API alone shows",
        lambda: kubeadm().point_configmap("kube-proxy", CP1).api_only(),
        stale("kube-proxy-server", KUBE_PROXY, "", CP1, repairable=False),
    ),
    fault(
        "kubespray's kube-proxy on a closed endpoint",
        lambda: kubespray().point_configmap("kube-proxy", CLOSED),
        stale("kube-proxy-server", KUBE_PROXY, NODES, CLOSED, LOOPBACK),
    ),
    fault(
        "kubespray's kube-proxy bypasses the local proxies",
        lambda: kubespray().point_configmap("kube-proxy", CP1),
        stale("kube-proxy-server", KUBE_PROXY, NODES, CP1, LOOPBACK),
    ),
    healthy("kube-proxy on loopback, where every node listens", kubespray, "kube-proxy-server"),
    healthy("kube-proxy on the only API server", lambda: kubeadm(1, endpoint=CP1), "kube-proxy-server"),
    healthy(
        "kube-proxy on the endpoint in capitals",
        lambda: kubeadm().point_configmap("kube-proxy", ENDPOINT.upper()),
        "kube-proxy-server",
    ),
    healthy(
        "no kube-proxy",
        lambda: kubeadm().stop("all", "kube-proxy").delete("/api/v1/namespaces/kube-system/configmaps/kube-proxy"),
        "kube-proxy-server",
    ),
]

KUBECONFIG_ROWS = [
    fault(
        "a kubelet on a closed endpoint",
        lambda: kubeadm().point("w1", "kubelet", CLOSED),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CLOSED),
    ),
    fault(
        "two kubelets with one fault are one finding",
        lambda: kubeadm().point("w1 w2", "kubelet", CLOSED),
        stale("kubeconfig-server", KUBELET_CONF, "w1 w2", CLOSED),
    ),
    fault(
        "two kubelets with different faults",
        lambda: kubeadm().point("w1", "kubelet", CLOSED).point("w2", "kubelet", CP2),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CLOSED),
        stale("kubeconfig-server", KUBELET_CONF, "w2", CP2),
    ),
    fault(
        "a kubelet on the load balancer's name and the bind port",
        lambda: kubeadm().point("w1", "kubelet", f"{LB_NAME}:6443"),
        stale("kubeconfig-server", KUBELET_CONF, "w1", f"{LB_NAME}:6443"),
    ),
    fault(
        "a kubelet on an earlier endpoint that still works",
        lambda: two_ports().point("w1", "kubelet", OTHER_PORT),
        stale("kubeconfig-server", KUBELET_CONF, "w1", OTHER_PORT),
    ),
    fault(
        "a kubelet on loopback with no proxy",
        lambda: kubeadm().point("w1", "kubelet", LOOPBACK),
        stale("kubeconfig-server", KUBELET_CONF, "w1", LOOPBACK),
    ),
    fault(
        "a kubelet that will fail at its next restart",
        lambda: kubeadm().point("w1", "kubelet", CLOSED, restart=False),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CLOSED),
    ),
    fault(
        "a control-plane node's kubelet on another node",
        lambda: kubeadm().point("cp2", "kubelet", CP1),
        stale("kubeconfig-server", KUBELET_CONF, "cp2", CP1, CP2),
    ),
    *(
        fault(
            f"{client}.conf on a closed endpoint",
            lambda client=client: kubeadm().point("cp1", client, CLOSED),
            stale("kubeconfig-server", KUBECONFIGS[client], "cp1", CLOSED, expected),
        )
        for client, expected in {
            "admin": ENDPOINT,
            "super-admin": ENDPOINT,
            "scheduler": CP1,
            "controller-manager": CP1,
        }.items()
    ),
    fault(
        "a bootstrap kubeconfig on a closed endpoint",
        lambda: kubeadm().write("w1", BOOTSTRAP, kubeconfig(CLOSED, CA.certificate, TOKEN)),
        stale("kubeconfig-server", BOOTSTRAP, "w1", CLOSED),
    ),
    fault(
        "root's kubeconfig on a closed endpoint",
        lambda: kubeadm().point("cp2", "root", CLOSED),
        stale("kubeconfig-server", ROOT_CONFIG, "cp2", CLOSED),
    ),
    fault(
        "root's kubeconfig on another node, which works",
        lambda: kubeadm().point("cp1", "root", CP2),
        warning("kubeconfig-server", ROOT_CONFIG, "cp1", found=f"https://{CP2}", repairable=True, opt_in=True),
    ),
    fault(
        "root's kubeconfig is a link to a stale admin.conf",
        lambda: kubeadm().point("cp1", "admin", CLOSED).write("cp1", ROOT_CONFIG, link=ADMIN_CONF),
        stale("kubeconfig-server", ADMIN_CONF, "cp1", CLOSED),
    ),
    fault(
        "a stale kubelet that the operator ignores",
        lambda: kubeadm().point("w1", "kubelet", CLOSED).given(apiwire_ignore="kubeconfig-server:w1"),
        error("kubeconfig-server", KUBELET_CONF, "w1", repairable=True, accepted=True),
    ),
    fault(
        "kubespray's kubelet on a closed endpoint",
        lambda: kubespray().point("w1", "kubelet", CLOSED),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CLOSED, "localhost:6443"),
    ),
    fault(
        "kubespray's kubelet on a closed endpoint, alone in the run",
        lambda: kubespray().point("w1", "kubelet", CLOSED).limit("w1"),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CLOSED, "localhost:6443"),
    ),
    fault(
        "kubespray's kubelet on a closed endpoint, in a run without the first node",
        lambda: kubespray().point("w1 w2", "kubelet", CLOSED).limit("cp2 w2"),
        stale("kubeconfig-server", KUBELET_CONF, "w2", CLOSED, "localhost:6443"),
    ),
    fault(
        "kubespray's kubelet bypasses its proxy, alone in the run",
        lambda: kubespray().point("w1", "kubelet", CP1).limit("w1"),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CP1, "localhost:6443"),
    ),
    fault(
        "kubespray's kubelets use the first node, since the inventory turns the proxies off",
        lambda: (
            kubespray()
            .point("w1 w2", "kubelet", CP1)
            .point_configmap("kube-proxy", CP1)
            .given(loadbalancer_apiserver_localhost=False)
        ),
        warning("single-point-of-failure", CP1, "cp2 w1 w2"),
        resembles=["kubeconfig-server", "kube-proxy-server"],
    ),
    fault(
        "kubespray's kubelets bypass their proxies",
        lambda: kubespray().point("w1 w2", "kubelet", CP1),
        stale("kubeconfig-server", KUBELET_CONF, "w1 w2", CP1, "localhost:6443"),
    ),
    fault(
        "kubespray's kubelet is not sent to one node because its proxy is down",
        lambda: kubespray().point("w1", "kubelet", CLOSED).stop("w1", "nginx"),
        stale("kubeconfig-server", KUBELET_CONF, "w1", CLOSED, "localhost:6443", repairable=False),
        error("loopback-no-listener", LOOPBACK, "w1"),
    ),
    healthy("a control-plane node's kubelet on its own API server", kubeadm, "kubeconfig-server"),
    healthy(
        "a control plane whose clients all use the endpoint",
        lambda: (
            kubeadm()
            .point("cp1 cp2", "kubelet", ENDPOINT)
            .point("cp1 cp2", "scheduler", ENDPOINT)
            .point("cp1 cp2", "controller-manager", ENDPOINT)
        ),
        "kubeconfig-server",
    ),
    healthy(
        "a scheduler on loopback, which the certificate has",
        lambda: kubeadm(sans=["127.0.0.1"]).point("cp1", "scheduler", LOOPBACK),
        "kubeconfig-server",
    ),
    healthy("kubelets on haproxy", lambda: kubespray(proxy="haproxy"), "kubeconfig-server"),
    healthy("one of kubespray's workers alone in the run", lambda: kubespray().limit("w1"), "kubeconfig-server"),
    healthy(
        "root's kubeconfig for another cluster",
        lambda: kubeadm().write("w1", ROOT_CONFIG, kubeconfig(CLOSED, OTHER_CA.certificate, TOKEN)),
        "kubeconfig-server",
    ),
    healthy(
        "root's kubeconfig through a proxy",
        lambda: kubeadm().write(
            "w1", ROOT_CONFIG, kubeconfig(CLOSED, CA.certificate, TOKEN, proxy_url="socks5://127.0.0.1:1080")
        ),
        "kubeconfig-server",
    ),
    healthy(
        "a bootstrap kubeconfig on the endpoint",
        lambda: kubeadm().write("w1", BOOTSTRAP, kubeconfig(ENDPOINT, CA.certificate, TOKEN)),
        "kubeconfig-server",
    ),
]

CLUSTER_INFO_ROWS = [
    fault(
        "cluster-info on a closed endpoint",
        lambda: kubeadm().point_configmap("cluster-info", CLOSED),
        stale("cluster-info-server", CLUSTER_INFO, NODES, CLOSED),
    ),
    fault(
        "cluster-info bypasses the load balancer",
        lambda: kubeadm().point_configmap("cluster-info", CP2),
        stale("cluster-info-server", CLUSTER_INFO, NODES, CP2),
    ),
    healthy("kubespray's cluster-info on the first node", kubespray, "cluster-info-server"),
]

KUBEADM_ROWS = [
    fault(
        "kubeadm-config on a closed endpoint",
        lambda: kubeadm().point_configmap("kubeadm-config", CLOSED).given(apiwire_endpoint=ENDPOINT),
        error("control-plane-endpoint", KUBEADM_CONFIG, NODES, found=CLOSED, expected=ENDPOINT, repairable=True),
    ),
    *(
        fault(
            f"kubeadm-config with {name}",
            lambda written=written: (
                kubeadm().point_configmap("kubeadm-config", written).given(apiwire_endpoint=ENDPOINT)
            ),
            error("control-plane-endpoint", KUBEADM_CONFIG, NODES, found=written, expected=ENDPOINT, repairable=True),
        )
        for name, written in {"no port": LB_NAME, "an empty port": f"{LB_NAME}:", "no endpoint": ""}.items()
    ),
    fault(
        "kubespray's kubeadm-config on a first node that has gone",
        lambda: kubespray().point_configmap("kubeadm-config", CLOSED),
        error("control-plane-endpoint", KUBEADM_CONFIG, NODES, found=CLOSED, expected=CP1, repairable=True),
    ),
    healthy(
        "no endpoint for the only API server",
        lambda: kubeadm(1, endpoint=CP1).point_configmap("kubeadm-config", ""),
        "control-plane-endpoint",
    ),
    healthy(
        "no port, and a load balancer on the bind port",
        lambda: (
            kubeadm(endpoint=f"{LB_NAME}:6443")
            .serve(f"{LB_NAME}:6443", CP1, CP2)
            .point_configmap("kubeadm-config", LB_NAME)
        ),
        "control-plane-endpoint",
    ),
    fault(
        "a ClusterConfiguration on disk with a closed endpoint",
        lambda: kubeadm().write("cp1", KUBEADM_FILE, kubeadm_config(CLOSED)),
        error("kubeadm-file-endpoint", KUBEADM_FILE, "cp1", found=CLOSED, expected=ENDPOINT, repairable=True),
    ),
    fault(
        "a JoinConfiguration with an earlier endpoint that still works",
        lambda: two_ports().write("w2", JOIN_FILE, join_config(OTHER_PORT)),
        error("kubeadm-file-endpoint", JOIN_FILE, "w2", found=OTHER_PORT, expected=ENDPOINT, repairable=True),
    ),
    fault(
        "kubespray's files with a closed endpoint",
        lambda: (
            kubespray().replace("cp2", KUBEADM_FILE, f": {CP2}", f": {CLOSED}").replace("w2", JOIN_FILE, CP1, CLOSED)
        ),
        error("kubeadm-file-endpoint", KUBEADM_FILE, "cp2", found=CLOSED, expected=CP2, repairable=True),
        error("kubeadm-file-endpoint", JOIN_FILE, "w2", found=CLOSED, expected=CP1, repairable=True),
    ),
    healthy(
        "kubeadm's files with the endpoint",
        lambda: (
            kubeadm().write("cp1", KUBEADM_FILE, kubeadm_config(ENDPOINT)).write("w2", JOIN_FILE, join_config(ENDPOINT))
        ),
        "kubeadm-file-endpoint",
    ),
    healthy("kubespray's files, each with its own node", kubespray, "kubeadm-file-endpoint"),
]

ROWS = [*KUBE_PROXY_ROWS, *KUBECONFIG_ROWS, *CLUSTER_INFO_ROWS, *KUBEADM_ROWS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
