"""CAs that end, and the files, processes and pods that hold an old certificate of one."""

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.x509 import read_certificates
from snapshots import pki, texts
from snapshots.api import resource
from snapshots.host import BOOTED, BUILT, EDITED
from snapshots.kops import kops
from snapshots.pki import CA, ETCD_CA, FRONT_PROXY_CA, OTHER_CA
from snapshots.shapes import CLUSTER_INFO, ENDPOINT, kubeadm
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import KUBELET_CONF, PKI, encode

BOTH, ALL = "cp1 cp2", "cp1 cp2 w1"
CA_FILE, FRONT_PROXY, ETCD = (f"{PKI}/{name}.crt" for name in ("ca", "front-proxy-ca", "etcd/ca"))
ROOT_CA, PROXY = "ConfigMap/kube-system/kube-root-ca.crt", "DaemonSet/kube-system/kube-proxy"
FRONT_PROXY_KEY = ("front-proxy-ca", None, (), None)
# Days from now.
EXPIRED, EXPIRING, TODAY = (-400, -1), (-400, 20), (-0.01, 3650)


def small():
    return give_pods(kubeadm(workers=1), CA)


def copy(days, name="kubernetes"):
    return pki.authority(name, days=days)


def give_pods(cluster, *authorities):
    data = {"ca.crt": "".join(authority.certificate for authority in authorities)}
    return cluster.add(resource("v1", "ConfigMap", "kube-system/kube-root-ca.crt", data=data))


def front_proxy(*lifetimes, cluster=None):
    copies = "".join(copy(days, "front-proxy-ca").certificate for days in lifetimes)
    return (cluster or small()).write(BOTH, FRONT_PROXY, copies)


def put(cluster, new, hosts=ALL, changed=BUILT):
    """In every file of these hosts that has the cluster's CA."""
    for host in hosts.split():
        for path, file in list(cluster[host].files.items()):
            for form in (str, encode):
                if form(CA.certificate) in file.text:
                    cluster.replace(host, path, form(CA.certificate), form(new.certificate), changed)


def in_cluster_info(cluster, authority):
    cluster.write_configmap("cluster-info", texts.kubeconfig(ENDPOINT, authority.certificate))


def period(cluster, hours):
    cluster.write_configmap("kubeadm-config", texts.kubeadm_config(ENDPOINT, caCertificateValidityPeriod=f"{hours}h"))


def replaced_by_a_run(cluster, path, old):
    """On cp2, after its processes started."""
    (parsed,) = read_certificates(old.certificate, path)
    entry = {"path": path, "at": EDITED, "authority": parsed.identity, "expires": parsed.not_after}
    cluster.write("cp2", path, cluster["cp2"].text(path))
    cluster.answer("authorities", lambda _, host, __: {"files": {}, "replacements": [entry] * (host.name == "cp2")})


def earlier(cluster, kind, name, old=None):
    workload = {"namespace": "kube-system", "kind": kind, "name": name, "started": BOOTED, "nodes": ["w1"]}
    cluster.answer("earlier_workloads", {"workloads": [workload], "client_ca": old.certificate if old else ""})


ENDS = [
    *(
        fault(
            f"a CA has {days} days left",
            lambda days=days: front_proxy((-400, days)),
            warning("ca-expiring", FRONT_PROXY, BOTH, repairable=True, opt_in=True),
            resembles=["ca-expired"],
        )
        for days in (20, 364)
    ),
    healthy("a CA has 366 days left", lambda: front_proxy((-400, 366)), "ca-expiring"),
    healthy(
        "an intermediate CA is issued for a year",
        lambda: small().write(
            BOTH, FRONT_PROXY, pki.authority("front-proxy-ca", CA, days=(-1, 364), key=FRONT_PROXY_KEY).certificate
        ),
        "ca-expiring",
    ),
    healthy("kubeadm issues CAs for a year", lambda: front_proxy((-165, 200)).then(period, 8760), "ca-expiring"),
    fault(
        "a CA has expired",
        lambda: front_proxy(EXPIRED),
        error("ca-expired", FRONT_PROXY, BOTH, repairable=True, opt_in=True),
    ),
    fault(
        "a CA has expired under a job that renews it ahead of time",
        lambda: front_proxy(EXPIRED).given(apiwire_also_repair=["ca-expiring"]),
        error("ca-expired", FRONT_PROXY, BOTH, repairable=True, opt_in=False),
    ),
    fault(
        "a CA has expired, and so has what it signed",
        lambda: front_proxy(EXPIRED).write_pair(
            "cp2", f"{PKI}/front-proxy-client", pki.issue("front-proxy-client", FRONT_PROXY_CA, days=EXPIRED)
        ),
        error("ca-expired", FRONT_PROXY, BOTH, repairable=True),
        error("certificate-expired", f"{PKI}/front-proxy-client.crt", "cp2"),
    ),
    fault(
        "a CA is due, and an API server could not start again",
        lambda: front_proxy(EXPIRING).write_pair(
            "cp2", f"{PKI}/apiserver-etcd-client", pki.issue("kube-apiserver-etcd-client", ETCD_CA, days=EXPIRED)
        ),
        warning("ca-expiring", FRONT_PROXY, BOTH),
        error("certificate-expired", f"{PKI}/apiserver-etcd-client.crt", "cp2", repairable=True),
    ),
    fault(
        "a CA is due, and a worker is left out",
        lambda: front_proxy(EXPIRING).limit(BOTH),
        warning("ca-expiring", FRONT_PROXY, BOTH),
    ),
    fault(
        "a CA is due, and no node has its key",
        lambda: front_proxy(EXPIRING).remove(BOTH, f"{PKI}/front-proxy-ca.key"),
        warning("ca-expiring", FRONT_PROXY, BOTH),
    ),
    fault(
        "a CA is due, and only the second node has its key",
        lambda: front_proxy(EXPIRING).remove("cp1", f"{PKI}/front-proxy-ca.key"),
        warning("ca-expiring", FRONT_PROXY, BOTH, repairable=True),
    ),
    fault(
        "a CA is due on nodes that kops owns",
        lambda: front_proxy(EXPIRING, cluster=kops(workers=0)),
        warning("ca-expiring", FRONT_PROXY, BOTH),
    ),
    healthy(
        "old copies of a CA lie beside the present one",
        lambda: front_proxy(EXPIRED, EXPIRING, (-400, 3250)),
        "ca-expired",
        "ca-expiring",
    ),
]

OLD_COPIES = [
    fault(
        "etcd's CA has expired on one node",
        lambda: small().write_pair("cp2", f"{PKI}/etcd/ca", copy(EXPIRED, "etcd-ca")),
        error("ca-expired", ETCD, "cp2", repairable=True, opt_in=False),
    ),
    fault(
        "a kubelet has an old copy, with 20 days left",
        lambda: small().then(put, copy(EXPIRING), "w1"),
        warning("ca-expiring", KUBELET_CONF, "w1", repairable=True),
        resembles=["kubeconfig-ca", "several-clusters"],
    ),
    fault(
        "cluster-info has an expired copy",
        lambda: small().then(in_cluster_info, copy(EXPIRED)),
        error("ca-expired", CLUSTER_INFO, repairable=True, opt_in=False),
        resembles=["cluster-info-ca"],
    ),
    healthy("a kubelet has an old copy, with years left", lambda: small().then(put, copy((-400, 900)), "w1")),
]

READERS = [
    fault(
        "the CA is younger than the processes",
        lambda: small().then(put, copy(TODAY), changed=EDITED).then(give_pods, copy(TODAY)),
        error("ca-not-loaded", CA_FILE, ALL, repairable=True),
    ),
    healthy("the CA's files were only touched", lambda: small().then(put, CA, changed=EDITED), "ca-not-loaded"),
    healthy("the front proxy's CA is loaded with no restart", lambda: front_proxy(TODAY), "ca-not-loaded"),
    fault(
        "the files are younger than the processes, and pods are given an expired copy",
        lambda: small().then(put, CA, changed=EDITED).then(give_pods, copy(EXPIRED)),
        error("ca-not-loaded", CA_FILE, ALL, repairable=True),
        error("pod-ca-stale", ROOT_CA, repairable=True),
    ),
    fault(
        "a run has replaced a copy that is still valid",
        lambda: small().then(replaced_by_a_run, ETCD, copy(EXPIRING, "etcd-ca")),
        warning("ca-not-loaded", ETCD, "cp2", repairable=True),
    ),
    fault(
        "a run has replaced a copy that is still valid, and is resumed",
        lambda: (
            small().then(replaced_by_a_run, ETCD, copy(EXPIRING, "etcd-ca")).given(apiwire_also_repair=["ca-expiring"])
        ),
        error("ca-not-loaded", ETCD, "cp2", repairable=True, opt_in=False),
    ),
    healthy(
        "a run has replaced a copy, and restarted its reader",
        lambda: small().then(replaced_by_a_run, ETCD, copy(EXPIRING, "etcd-ca")).restart("cp2", "apiserver"),
        "ca-not-loaded",
    ),
    fault(
        "the CA's files cannot be listed",
        lambda: small().answer("authorities", {"error": "timed out"}),
        unknown("ca-not-loaded", "CA", ALL),
    ),
]

PODS = [
    fault(
        "pods are given a copy with 20 days left",
        lambda: small().then(give_pods, copy(EXPIRING)),
        warning("pod-ca-stale", ROOT_CA, repairable=True),
    ),
    fault(
        "pods are given another CA",
        lambda: small().then(give_pods, OTHER_CA),
        error("pod-ca-stale", ROOT_CA),
    ),
    fault(
        "one controller manager would give pods another CA",
        lambda: small().flags("cp2", "controller-manager", root_ca_file=FRONT_PROXY),
        error("pod-ca-stale", FRONT_PROXY, "cp2"),
    ),
    healthy("pods are given several CAs", lambda: small().then(give_pods, OTHER_CA, copy(EXPIRED), CA), "pod-ca-stale"),
    fault(
        "a Deployment is from before the renewal",
        lambda: small().then(earlier, "Deployment", "coredns", copy(EXPIRING)),
        warning("workload-ca-stale", ROOT_CA, found="Deployment/kube-system/coredns"),
    ),
    fault(
        "a kube-proxy is from before the renewal of a CA that has expired since",
        lambda: small().then(earlier, "DaemonSet", "kube-proxy", copy(EXPIRED)),
        error("ca-not-loaded", PROXY, "w1", repairable=True),
        resembles=["workload-ca-stale"],
    ),
    healthy(
        "kube-root-ca.crt has changed, and the CA has not",
        lambda: small().then(earlier, "Deployment", "coredns", CA),
        "workload-ca-stale",
    ),
]

ROWS = [*ENDS, *OLD_COPIES, *READERS, *PODS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def test_what_follows_from_a_ca_is_shown_under_it():
    (row,) = (row for row in ROWS if "pods are given an expired copy" in row.name)
    (cause,) = row.build().verify()["causes"]
    assert (cause["rule"], len(cause["consequences"])) == ("ca-not-loaded", 1)
