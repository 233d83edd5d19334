"""What the processes have loaded and do, which can differ from what their files say."""

import pytest
from snapshots.pki import NOW
from snapshots.shapes import CLOSED, CP1, CP2, ENDPOINT, KUBE_PROXY, LB_NAME, NODES, OTHER_PORT, kubeadm
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import KUBECONFIGS, KUBELET_CONF, MANIFESTS, PKI, manifest, manifest_path

URL = f"https://{ENDPOINT}"
API_SERVER, SCHEDULER = manifest_path("apiserver"), manifest_path("scheduler")
NODE_LEASES = "Namespace/kube-node-lease"
PROXY = "http://proxy.example.test:3128"
TO_THE_PROXY = [["192.0.2.80", 3128]]


def edited(hosts, client, loaded):
    """The kubeconfig was corrected after the process had started on another server."""
    cluster = kubeadm().serve(OTHER_PORT, CP1, CP2).point(hosts, client, ENDPOINT, restart=False)
    return cluster.running(hosts, client, server=f"https://{loaded}")


def kube_proxy(**fields):
    return kubeadm().running("w1", "kube-proxy", **fields)


def proxied(client="kubelet", connections=(), **env):
    return kubeadm().running("w1", client, env=env, connections=list(connections))


def exempt(no_proxy):
    return kubeadm().running("w1", "kubelet", env={"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy})


LOADED = [
    *(
        fault(
            f"the {client} is still on an earlier endpoint",
            lambda client=client: edited("cp1", client, OTHER_PORT),
            error("not-loaded", KUBECONFIGS[client], "cp1", expected=URL, repairable=True),
        )
        for client in ("kubelet", "scheduler", "controller-manager")
    ),
    fault(
        "kubelets are still on a closed endpoint",
        lambda: edited("w1 w2", "kubelet", CLOSED),
        error("not-loaded", KUBELET_CONF, "w1 w2", expected=URL, repairable=True),
    ),
    fault(
        "one kube-proxy is still on a closed endpoint",
        lambda: kube_proxy(server=f"https://{CLOSED}"),
        error("not-loaded", KUBE_PROXY, "w1", expected=URL, found=f"https://{CLOSED}", repairable=True),
    ),
    fault(
        "a kube-proxy has no metrics and no connection",
        lambda: kube_proxy(has_metrics=False, listens=[], connections=[]),
        error("not-loaded", KUBE_PROXY, "w1", expected=URL, repairable=True),
    ),
    fault(
        "a kube-proxy has only just started, and has not connected",
        lambda: kube_proxy(has_metrics=False, listens=[], connections=[], started=NOW - 3),
        unknown("not-loaded", KUBE_PROXY, "w1"),
    ),
    healthy(
        "a kubeconfig was written again with the same server", lambda: edited("w1", "kubelet", ENDPOINT), "not-loaded"
    ),
    healthy(
        "a kubelet is newer than its file, and between two connections",
        lambda: kubeadm().running("w1", "kubelet", connections=[]),
        "not-loaded",
    ),
    healthy("a kube-proxy shows no metrics, and is connected", lambda: kube_proxy(has_metrics=False), "not-loaded"),
]

MANIFEST_ROWS = [
    fault(
        "the API server has another port than its manifest",
        lambda: kubeadm().flags("cp2", "apiserver", restart=False, secure_port="7443"),
        error("manifest-not-loaded", API_SERVER, "cp2", expected="--secure-port=7443", found="--secure-port=6443"),
    ),
    fault(
        "the scheduler lacks the --master of its manifest",
        lambda: kubeadm().flags("cp1", "scheduler", restart=False, master=URL),
        error("manifest-not-loaded", SCHEDULER, "cp1", expected=f"--master={URL}", found=None),
    ),
    fault(
        "a manifest has just been edited",
        lambda: kubeadm().flags("cp2", "apiserver", restart=False, changed=NOW - 20, secure_port="7443"),
        unknown("manifest-not-loaded", API_SERVER, "cp2"),
    ),
    healthy(
        "a flag that does not bear on a path is not loaded",
        lambda: kubeadm().flags("cp2", "apiserver", restart=False, profiling="false"),
        "manifest-not-loaded",
    ),
    healthy(
        "the kubelet fills a flag in from the environment",
        lambda: kubeadm().flags("cp2", "apiserver", restart=False, advertise_address="$(HOST_IP)"),
        "manifest-not-loaded",
    ),
    fault(
        "a backup that differs among the manifests",
        lambda: kubeadm().copy("cp1", API_SERVER, f"{API_SERVER}.bak").flags("cp1", "apiserver", profiling="false"),
        error("manifest-duplicate", f"{API_SERVER}.bak", "cp1"),
    ),
    fault(
        "identical backups among the manifests",
        lambda: kubeadm().copy("cp1 cp2", SCHEDULER, f"{SCHEDULER}~"),
        warning("manifest-duplicate", f"{SCHEDULER}~", "cp1 cp2"),
    ),
    fault(
        "a backup whose name is the shorter",
        lambda: kubeadm().copy("cp1", SCHEDULER, f"{MANIFESTS}/old.yaml"),
        warning("manifest-duplicate", f"{MANIFESTS}/old.yaml", "cp1"),
    ),
    healthy(
        "a backup outside the manifests",
        lambda: kubeadm().copy("cp1", API_SERVER, "/etc/kubernetes/kube-apiserver.yaml"),
        "manifest-duplicate",
    ),
    healthy(
        "two pods of one name in different namespaces",
        lambda: (
            kubeadm()
            .write("w1", f"{MANIFESTS}/exporter.yaml", manifest("exporter", {}))
            .write("w1", f"{MANIFESTS}/other.yaml", manifest("exporter", {}).replace("kube-system", "monitoring"))
        ),
        "manifest-duplicate",
    ),
]

RUNNING = [
    fault(
        "a kubelet is stopped",
        lambda: kubeadm().stop("w1", "kubelet"),
        error("process-not-running", "kubelet", "w1", repairable=True, opt_in=True),
    ),
    fault(
        "a kubelet is stopped, and so is the pod that it would start",
        lambda: kubeadm().stop("w1", "kubelet", "kube-proxy").lease("w1", 900, stalled=True),
        error("process-not-running", "kubelet", "w1", repairable=True, opt_in=True),
        resembles=["node-lease-stale"],
    ),
    *(
        fault(
            f"one {process} has exited",
            lambda process=process: kubeadm().stop("cp2", process),
            error("process-not-running", process, "cp2"),
        )
        for process in ("scheduler", "controller-manager", "kube-proxy", "etcd")
    ),
    fault(
        "a kubelet has exited on a closed endpoint",
        lambda: kubeadm().point("w1", "kubelet", CLOSED).stop("w1", "kubelet"),
        error("kubeconfig-server", KUBELET_CONF, "w1", repairable=True),
        resembles=["process-not-running"],
    ),
    healthy(
        "a node is not meant to run a scheduler",
        lambda: kubeadm().stop("cp2", "scheduler").set("cp2", not_running=["scheduler"]),
        "process-not-running",
    ),
    healthy(
        "a node has no kube-proxy pod",
        lambda: kubeadm().stop("w1", "kube-proxy").delete("/api/v1/namespaces/kube-system/pods/kube-proxy-w1"),
        "process-not-running",
    ),
    healthy(
        "etcd is external",
        lambda: kubeadm().stop("cp1 cp2", "etcd").remove("cp1 cp2", manifest_path("etcd"), f"{PKI}/etcd/peer.crt"),
        "process-not-running",
    ),
]

SYNCED = [
    fault(
        "kube-proxy is forbidden to list Services",
        lambda: kube_proxy(synced=False, codes=["403"]),
        error("kube-proxy-not-synced", "kube-proxy", "w1", repairable=True, opt_in=True),
    ),
    fault(
        "kube-proxy is connected and has opened no port",
        lambda: kube_proxy(has_metrics=False, listens=[]),
        error("kube-proxy-not-synced", "kube-proxy", "w1", repairable=True, opt_in=True),
    ),
    fault(
        "kube-proxy has only just started, and has not synced",
        lambda: kube_proxy(synced=False, started=NOW - 20),
        unknown("kube-proxy-not-synced", "kube-proxy", "w1"),
    ),
    fault(
        "kube-proxy cannot sync because its server is wrong",
        lambda: kubeadm().point_configmap("kube-proxy", CLOSED).running("all", "kube-proxy", synced=False),
        error("kube-proxy-server", KUBE_PROXY, NODES, repairable=True),
        resembles=["kube-proxy-not-synced"],
    ),
    healthy(
        "kube-proxy was once refused, and has synced",
        lambda: kube_proxy(codes=["200", "401", "<error>"]),
        "kube-proxy-not-synced",
    ),
]

LEASES = [
    fault(
        "a kubelet has stalled",
        lambda: kubeadm().lease("w1", 900, stalled=True),
        error("node-lease-stale", NODE_LEASES, "w1", repairable=True, opt_in=True),
    ),
    fault(
        "a kubelet has stalled, as the API alone shows",
        lambda: kubeadm().lease("w1", 900, stalled=True).api_only(),
        error("node-lease-stale", NODE_LEASES, "w1"),
    ),
    fault(
        "leases have run out, and cannot be watched",
        lambda: kubeadm().lease("w1", 900).lease("kube-scheduler", 900).answer("leases", {"error": "timed out"}),
        unknown("node-lease-stale", "Lease"),
        unknown("leader-lease-stale", "Lease"),
    ),
    fault(
        "a kubelet does not renew its lease because its server is wrong",
        lambda: kubeadm().point("w1", "kubelet", CLOSED).lease("w1", 900, stalled=True),
        error("kubeconfig-server", KUBELET_CONF, "w1", repairable=True),
        resembles=["node-lease-stale"],
    ),
    healthy("a node's lease only looks old", lambda: kubeadm().lease("w1", 900), "node-lease-stale"),
    healthy(
        "a kubelet has stalled on a node that is not in the run",
        lambda: kubeadm().lease("w2", 900, stalled=True).limit("cp1 cp2 w1"),
        "node-lease-stale",
    ),
    *(
        fault(
            f"no {name} leads",
            lambda name=name: kubeadm().lease(name, 900, stalled=True),
            error("leader-lease-stale", f"Lease/kube-system/{name}", "cp1 cp2"),
        )
        for name in ("kube-scheduler", "kube-controller-manager")
    ),
    healthy("a leader's lease only looks old", lambda: kubeadm().lease("kube-scheduler", 900), "leader-lease-stale"),
    healthy(
        "a lease was left when leader election was turned off",
        lambda: kubeadm(1).flags("cp1", "scheduler", leader_elect="false").lease("kube-scheduler", 900, stalled=True),
        "leader-lease-stale",
    ),
    healthy(
        "another program's lease has run out",
        lambda: kubeadm().lease("cloud-controller-manager", 900, stalled=True),
        "leader-lease-stale",
    ),
]

PROXY_VARIABLES = [
    fault(
        "HTTPS_PROXY captures a kubelet",
        lambda: proxied(HTTPS_PROXY=PROXY),
        error("proxy-variable", "kubelet", "w1", expected=URL, found=PROXY),
    ),
    fault(
        "https_proxy captures kube-proxy",
        lambda: proxied("kube-proxy", https_proxy=PROXY),
        error("proxy-variable", "kube-proxy", "w1", expected=URL, found=PROXY),
    ),
    *(
        fault(
            f"NO_PROXY has only {name}",
            lambda no_proxy=no_proxy: proxied(HTTPS_PROXY=PROXY, NO_PROXY=no_proxy),
            error("proxy-variable", "kubelet", "w1"),
        )
        for name, no_proxy in {
            "the names below the endpoint's": f".{LB_NAME}",
            "the network that the name resolves to": "192.0.2.0/24",
            "another port": f"{LB_NAME}:6443",
        }.items()
    ),
    fault(
        "a kubelet works through a proxy",
        lambda: proxied(connections=TO_THE_PROXY, HTTPS_PROXY=PROXY),
        warning("proxy-variable", "kubelet", "w1", expected=URL, found=PROXY),
    ),
    *(
        healthy(f"NO_PROXY is {no_proxy}", lambda no_proxy=no_proxy: exempt(no_proxy), "proxy-variable")
        for no_proxy in (f"localhost,{LB_NAME}", ".example.test", "example.test", ENDPOINT, "*")
    ),
    healthy(
        "HTTP_PROXY alone",
        lambda: kubeadm().running("w1", "kubelet", env={"HTTP_PROXY": PROXY}),
        "proxy-variable",
    ),
]

ROWS = [*LOADED, *MANIFEST_ROWS, *RUNNING, *SYNCED, *LEASES, *PROXY_VARIABLES]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()
