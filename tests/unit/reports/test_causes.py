"""One cause is shown once, on one screen, however many places it affects."""

import pytest
from snapshots import shapes
from snapshots.product import render
from snapshots.shapes import CLOSED, ENDPOINT, LB_NAME, LOOPBACK, kubeadm

SCREEN = 24


def lost_port(cluster):
    """controlPlaneEndpoint lacks its port, so kubeadm wrote the bind port everywhere."""
    wrong, hosts = f"{LB_NAME}:6443", list(cluster.hosts)
    cluster.write_configmap("kubeadm-config", cluster.configmap("kubeadm-config").replace(ENDPOINT, LB_NAME))
    cluster.point_configmap("kube-proxy", wrong).point_configmap("cluster-info", wrong)
    cluster.point("cp1 cp2", "admin", wrong).point(" ".join(hosts[2:]), "kubelet", wrong)
    return cluster.given(apiwire_endpoint=ENDPOINT)


def kube_proxy_on_loopback(cluster):
    return cluster.point_configmap("kube-proxy", LOOPBACK)


def kubelets_on_a_closed_endpoint(cluster):
    return cluster.point(" ".join(list(cluster.hosts)[2:]), "kubelet", CLOSED)


def from_first_finding(report):
    lines = render(report, "apiwire-report").splitlines()
    return lines[next(number for number, line in enumerate(lines) if line.startswith("ERROR")) :]


@pytest.mark.parametrize(
    ("fault", "nodes"),
    [(lost_port, 4), (lost_port, 400), (kube_proxy_on_loopback, 4), (kubelets_on_a_closed_endpoint, 40)],
)
def test_one_cause_is_one_finding_on_one_screen(monkeypatch, fault, nodes):
    for number in range(10, nodes):
        monkeypatch.setitem(shapes.ADDRESSES, f"w{number}", f"198.18.{number // 200}.{number % 200 + 1}")
    report = fault(kubeadm(workers=nodes - 2)).verify()
    lines = from_first_finding(report)
    (cause,) = report["causes"]
    assert sorted(cause["findings"] + cause["consequences"]) == list(range(len(report["findings"])))
    assert sum(line.startswith(("ERROR", "WARNING", "UNKNOWN")) for line in lines) == 1
    assert len(lines) <= SCREEN, "\n".join(lines)


def test_two_causes_stay_apart():
    report = kubelets_on_a_closed_endpoint(kube_proxy_on_loopback(kubeadm())).verify()
    assert sorted(cause["rule"] for cause in report["causes"]) == ["kube-proxy-server", "kubeconfig-server"]


def test_what_follows_from_a_cause_is_shown_under_it():
    report = kubeadm().stop("cp1 cp2", "apiserver").verify()
    (down,) = [cause for cause in report["causes"] if cause["rule"] == "api-server-down"]
    assert "api-unreachable" in [report["findings"][position]["rule"] for position in down["consequences"]]


def test_a_lost_node_s_fix_can_be_pasted():
    (finding,) = kubeadm().set("w2", unreachable="No route to host").verify()["findings"]
    assert "`-e apiwire_accept_unchecked=w2`" in finding["fix"]
