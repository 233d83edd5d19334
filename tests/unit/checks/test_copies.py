"""Copies of the API server's address, in kubeconfigs, ConfigMaps and kubeadm's files."""

import pytest
from snapshots.shapes import CLOSED, ENDPOINT, KUBE_PROXY, LOOPBACK, kubeadm, kubespray
from snapshots.table import error, fault, healthy
from snapshots.texts import KUBELET_CONF

URL = f"https://{ENDPOINT}"

ROWS = [
    healthy("as kubeadm leaves it", kubeadm),
    healthy("as kubespray leaves it", kubespray, "kube-proxy-server", "kubeconfig-server"),
    healthy("as kubespray leaves it with haproxy", lambda: kubespray(proxy="haproxy")),
    healthy("workers alone", lambda: kubeadm().limit("w1 w2")),
    healthy("the API alone", lambda: kubeadm().api_only()),
    fault(
        "kube-proxy on loopback",
        lambda: kubeadm(sans=["127.0.0.1"]).point_configmap("kube-proxy", LOOPBACK),
        error("kube-proxy-server", KUBE_PROXY, "w1 w2", expected=URL, found=f"https://{LOOPBACK}", repairable=True),
    ),
    fault(
        "a kubelet on a closed endpoint",
        lambda: kubeadm().point("w1", "kubelet", CLOSED),
        error("kubeconfig-server", KUBELET_CONF, "w1", expected=URL, found=f"https://{CLOSED}", repairable=True),
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
