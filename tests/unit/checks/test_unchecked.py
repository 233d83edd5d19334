"""What could not be checked never reads as a pass, and what the cluster does not need never fails a run."""

from unittest.mock import ANY

import pytest
from snapshots.cluster import Cluster
from snapshots.host import Host
from snapshots.pki import OTHER_CA
from snapshots.shapes import (
    CP1,
    CP2,
    ENDPOINT,
    KUBE_PROXY,
    KUBEADM_CONFIG,
    NODES,
    OTHER_PORT,
    add_node,
    client_pair,
    kubeadm,
)
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import (
    ADMIN_CONF,
    ETC,
    KUBECONFIGS,
    KUBELET_CONF,
    MANIFESTS,
    ROOT_CONFIG,
    embedded,
    kubeconfig,
    manifest,
)

NO_SSH = "Failed to connect to the host via ssh"
CONFIGMAP = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: exporter\n"
POLICY = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n"
UNUSED = {
    ("cp1", "kubeadm-config.yaml"): "apiVersion: kubeadm.k8s.io/v1beta2\nkind: ClusterConfiguration\n",
    ("w1", "kubeadm-client.conf"): "",
    ("w1", "manifests/README"): "Static pods go here: see the wiki: page 3.\n",
    ("w1", "manifests/README.md"): "# Static pods\n\nDo not edit.\n",
    ("w1", "manifests/audit-policy.yaml"): POLICY,
    ("w1", "manifests/disabled.yaml"): "# apiVersion: v1\n# kind: Pod\n",
    ("cp1", "manifests/kube-scheduler-config.yaml"): "kind: KubeSchedulerConfiguration\n",
    ("cp1", "manifests/kube-scheduler.yaml.bak"): "apiVersion: v1\nkind: Pod\n",
    ("cp1", "manifests/etcd.tar.gz"): "\0\1\2",
    ("cp1", "pki/old.crt"): "",
    ("cp2", "super-admin.conf"): "",
    ("w2", "admin.conf"): "",
    ("w2", "bootstrap-kubelet.conf"): "",
    ("w2", "cluster-info-discovery-kubeconfig.yaml"): "clusters: [",
}
NEEDED = {
    ("cp1", "manifests/kube-scheduler.yaml"): POLICY,
    ("cp2", "manifests/kube-controller-manager.yaml"): "",
    ("w1", "manifests/nginx-proxy.yml"): "apiVer",
    ("w1", "manifests/exporter.yaml"): POD,
    ("w2", "manifests/exporter"): POD,
    ("w2", "manifests/cut.yaml"): "apiVersion: v1\nkind: Po",
    ("w2", "manifests/agent.v2.yaml"): "{",
    ("cp2", "pki/front-proxy-client.crt"): "",
    ("cp2", "scheduler.conf"): "",
    ("cp2", "admin.conf"): "apiVersion: v1\nclusters:\n- cluster:\n    certif",
    ("w2", "kubelet.conf"): "",
}


def add_host(cluster, name, group=None, **fields):
    """One that has no Kubernetes files."""
    cluster.hosts[name] = Host(name, "192.0.2.50", group, **fields)


def ungrouped():
    return kubeadm().set("all", group=None)


def unreadable(files, finding, kind):
    return [
        fault(
            f"{kind} {name}",
            lambda host=host, name=name, text=text: kubeadm().write(host, f"{ETC}/{name}", text),
            finding("file-unreadable", f"{ETC}/{name}", host),
        )
        for (host, name), text in files.items()
    ]


HOSTS = [
    fault("no inventory and no kubeconfig", Cluster, error("nothing-examined", "cluster")),
    fault(
        "an inventory with no node in it",
        lambda: Cluster().then(add_host, "bastion"),
        error("nothing-examined", "cluster"),
    ),
    healthy("no inventory, and a kubeconfig", lambda: kubeadm().api_only(), "nothing-examined"),
    fault(
        "a worker has joined another cluster",
        lambda: kubeadm().then(add_node, "w1", ENDPOINT, OTHER_CA),
        error("several-clusters", "inventory", "w1"),
    ),
    healthy(
        "root on a worker uses another cluster",
        lambda: kubeadm().write(
            "w1", ROOT_CONFIG, kubeconfig(OTHER_PORT, OTHER_CA.certificate, embedded(client_pair("admin", OTHER_CA)))
        ),
        "several-clusters",
    ),
    fault(
        "workers cannot be reached",
        lambda: kubeadm().set("w1 w2", unreachable=NO_SSH),
        unknown("node-unreachable", "node", "w1 w2"),
    ),
    fault(
        "the first control-plane node cannot be reached",
        lambda: kubeadm().set("cp1", unreachable=NO_SSH),
        unknown("node-unreachable", "node", "cp1"),
        resembles=["api-unreachable"],
    ),
    fault(
        "one of two workers that cannot be reached is accepted",
        lambda: kubeadm().set("w1 w2", unreachable=NO_SSH).given(apiwire_accept_unchecked="w1"),
        unknown("node-unreachable", "node", "w1", accepted=True),
        unknown("node-unreachable", "node", "w2", accepted=False),
    ),
    healthy(
        "a worker that cannot be reached is left out of the run",
        lambda: kubeadm().set("w2", unreachable=NO_SSH).limit("cp1 cp2 w1"),
        "node-unreachable",
    ),
    fault(
        "one worker runs k3s",
        lambda: kubeadm().set("w2", other_layout="k3s"),
        unknown("unknown-layout", "node", "w2"),
    ),
    fault(
        "every node runs Talos",
        lambda: kubeadm().set("all", other_layout="Talos"),
        error("nothing-examined", "cluster"),
        unknown("unknown-layout", "node", NODES),
        unknown("api-unreachable", "API"),
    ),
    healthy(
        "a Talos cluster through the API alone",
        lambda: kubeadm().set("all", other_layout="Talos").api_only(),
        "unknown-layout",
    ),
    fault(
        "a host of kube_node has not joined",
        lambda: kubeadm().then(add_host, "w3", "kube_node"),
        unknown("not-a-node", "node", "w3"),
    ),
    fault(
        "a Node in no group keeps its files elsewhere",
        lambda: ungrouped().remove("w1", KUBELET_CONF),
        unknown("not-a-node", "node", "w1"),
    ),
    healthy("a bastion in a bare list of hosts", lambda: ungrouped().then(add_host, "bastion"), "not-a-node"),
]

FILES = [
    *unreadable(UNUSED, warning, "an unused"),
    *unreadable(NEEDED, unknown, "a damaged"),
    fault(
        "a file is denied to the user",
        lambda: kubeadm().write("cp1", KUBECONFIGS["super-admin"], error="Permission denied"),
        unknown("file-unreadable", KUBECONFIGS["super-admin"], "cp1"),
    ),
    fault(
        "a static pod mounts an empty super-admin.conf",
        lambda: (
            kubeadm()
            .write("cp1", KUBECONFIGS["super-admin"], "")
            .write("cp1", f"{MANIFESTS}/exporter.yaml", manifest("exporter", {}, [KUBECONFIGS["super-admin"]]))
        ),
        unknown("file-unreadable", KUBECONFIGS["super-admin"], "cp1"),
    ),
    fault(
        "both of a kubelet's kubeconfigs are empty",
        lambda: kubeadm().write("w2", KUBELET_CONF, "").write("w2", KUBECONFIGS["bootstrap-kubelet"], ""),
        unknown("file-unreadable", KUBELET_CONF, "w2"),
        unknown("file-unreadable", KUBECONFIGS["bootstrap-kubelet"], "w2"),
    ),
    healthy("root's kubeconfig is empty", lambda: kubeadm().write("cp1", ROOT_CONFIG, ""), "file-unreadable"),
]

API = [
    fault(
        "no node has an admin.conf",
        lambda: kubeadm().remove("cp1 cp2", ADMIN_CONF).remove("cp1", KUBECONFIGS["super-admin"]),
        unknown("api-unreachable", "API"),
    ),
    fault(
        "the operator's kubeconfig leads nowhere",
        lambda: kubeadm().point("controller", "admin", OTHER_PORT).api_only(),
        error("nothing-examined", "cluster"),
        unknown("api-unreachable", "API"),
    ),
    healthy("workers alone, which have no admin.conf", lambda: kubeadm().limit("w1 w2"), "api-unreachable"),
    healthy(
        "no node has an admin.conf, and the operator has a kubeconfig",
        lambda: (
            kubeadm()
            .remove("cp1 cp2", ADMIN_CONF)
            .remove("cp1", KUBECONFIGS["super-admin"])
            .given(apiwire_kubeconfig="/home/operator/.kube/config")
        ),
        "api-unreachable",
    ),
    fault("a ConfigMap is forbidden", lambda: kubeadm().fail(CONFIGMAP, 403), unknown("api-forbidden", CONFIGMAP)),
    fault(
        "the list of Nodes is forbidden, which is accepted",
        lambda: kubeadm().fail("/api/v1/nodes", 403).given(apiwire_accept_unchecked="api-forbidden"),
        unknown("api-forbidden", "/api/v1/nodes", accepted=True),
    ),
    *(
        fault(
            f"a request for a ConfigMap {name}",
            lambda status=status: kubeadm().fail(CONFIGMAP, status),
            unknown("object-unreadable", CONFIGMAP),
        )
        for name, status in {"fails": 500, "gets no answer": 0}.items()
    ),
    fault(
        "kube-proxy's kubeconfig does not parse",
        lambda: kubeadm().write_configmap("kube-proxy", "clusters: ["),
        error("object-unreadable", KUBE_PROXY),
    ),
    fault(
        "kubeadm-config has an endpoint that is no address",
        lambda: kubeadm().point_configmap("kubeadm-config", "lb.example.test:port"),
        error("object-unreadable", KUBEADM_CONFIG),
    ),
    healthy(
        "there is no kubeadm-config",
        lambda: kubeadm().delete("/api/v1/namespaces/kube-system/configmaps/kubeadm-config"),
        "api-forbidden",
        "object-unreadable",
    ),
]

RUNS = [
    fault(
        "a slice of workers could not learn the server in cluster-info",
        lambda: (
            kubeadm()
            .serve(OTHER_PORT, CP1, CP2)
            .point_configmap("cluster-info", OTHER_PORT)
            .answer("as_kubelet", {"results": {}})
            .saved("w1 w2", "cp1 cp2")
        ),
        unknown("snapshot-incomplete", f"https://{OTHER_PORT}", "w1 w2"),
        error("cluster-info-server", "ConfigMap/kube-public/cluster-info", NODES, repairable=True),
    ),
    healthy("slices that cover the cluster", lambda: kubeadm().saved("w2", "cp2 w1", "cp1"), "snapshot-incomplete"),
    healthy("slices that leave a node out", lambda: kubeadm().saved("cp2 w1", "cp1"), "snapshot-incomplete"),
    fault(
        "a reading that one rule cannot understand hides no other finding",
        lambda: (
            kubeadm(sans=["api.example.test"])
            .given(apiwire_external_endpoints="api.example.test:443")
            .answer("external", {})
            .set("w1", clock=600)
        ),
        unknown("rule-failed", ANY),
        error("clock-skew", "clock", "w1"),
    ),
]

ROWS = [*HOSTS, *FILES, *API, *RUNS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
