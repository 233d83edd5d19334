"""Nodes that lack a kubeconfig or a static pod."""

import pytest
from snapshots.host import Host
from snapshots.shapes import ADDRESSES, kubeadm, kubespray
from snapshots.table import error, fault, healthy
from snapshots.texts import ADMIN_CONF, KUBECONFIGS, KUBELET_CONF, KUBELET_PEM, manifest_path

MISSING = "component-missing"
SCHEDULER_CONF = KUBECONFIGS["scheduler"]


def with_admin_conf(cluster, host):
    cluster.write(host, ADMIN_CONF, cluster["cp1"].text(ADMIN_CONF))


def dead_worker():
    return kubeadm().then(with_admin_conf, "w1").remove("w1", KUBELET_CONF).stop("w1", "kubelet")


def without_pod(process, cluster=None):
    return (cluster or kubeadm()).remove("cp2", manifest_path(process)).stop("cp2", process).publish(ADDRESSES["cp1"])


def bastion(cluster):
    cluster.hosts["bastion"] = Host("bastion", "192.0.2.40", interfaces=["192.0.2.40"])
    cluster.then(with_admin_conf, "bastion")
    for host in cluster.hosts.values():
        host.group = "machines"


ROWS = [
    fault("a worker has only an admin.conf", dead_worker, error(MISSING, KUBELET_CONF, "w1")),
    fault(
        "a control-plane node's kubelet runs on without its file",
        lambda: kubeadm().remove("cp2", KUBELET_CONF),
        error(MISSING, KUBELET_CONF, "cp2"),
    ),
    *(
        fault(
            f"the manifest of the {process} is gone",
            lambda process=process: without_pod(process),
            error(MISSING, manifest_path(process), "cp2"),
        )
        for process in ("scheduler", "controller-manager", "apiserver", "etcd")
    ),
    fault(
        "the scheduler's kubeconfig is gone",
        lambda: kubeadm().remove("cp2", SCHEDULER_CONF).stop("cp2", "scheduler"),
        error(MISSING, SCHEDULER_CONF, "cp2"),
    ),
    healthy(
        "the scheduler is a service of the host", lambda: kubeadm().remove("cp2", manifest_path("scheduler")), MISSING
    ),
    healthy("etcd is a service of the host", lambda: kubeadm().remove("cp2", manifest_path("etcd")), MISSING),
    healthy(
        "the operator says that the scheduler does not run",
        lambda: without_pod("scheduler").set("cp2", not_running=["scheduler"]),
        MISSING,
    ),
    healthy("a worker has an admin.conf too", lambda: kubeadm().then(with_admin_conf, "w1"), MISSING),
    healthy("a bastion has an admin.conf", lambda: kubeadm().then(bastion), MISSING),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def commands(cluster):
    (finding,) = cluster.verify()["findings"]
    return [step["command"] for step in finding["steps"]]


def test_a_kubelet_that_has_lost_its_certificate_too_must_join_again():
    assert KUBELET_PEM in commands(dead_worker())[0]
    assert commands(dead_worker().remove("w1", KUBELET_PEM))[0] == "kubeadm token create --print-join-command"


def test_kubesprays_own_file_is_given_to_kubeadm():
    assert commands(without_pod("scheduler", kubespray())) == [
        "kubeadm init phase control-plane scheduler --config /etc/kubernetes/kubeadm-config.yaml"
    ]
