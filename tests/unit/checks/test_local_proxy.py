"""What lies on a node between its clients and the API servers: a local proxy, and /etc/hosts."""

import addons
import pytest
from snapshots import texts
from snapshots.shapes import CLOSED, CP1, CP2, ENDPOINT, LB_IP, LB_NAME, LOOPBACK, NODES, NOWHERE, kubeadm, kubespray
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import HAPROXY, HOSTS, MANIFESTS, NGINX, haproxy, nginx
from snapshots.wire import EOF, SILENT

BOTH = f"{CP1}, {CP2}"
FILES = {"nginx": (NGINX, nginx), "haproxy": (HAPROXY, haproxy)}
# Up to this release, kubespray writes the address into every hosts file.
KUBESPRAY_BALANCER = {
    "apiwire_installer_version": "2.28",
    "apiserver_loadbalancer_domain_name": LB_NAME,
    "loadbalancer_apiserver": {"address": LB_IP, "port": 8443},
}


def configure(cluster, proxy, *upstreams, hosts="w1"):
    path, text = FILES[proxy]
    return cluster.write(hosts, path, text(*upstreams))


def forwarding(*upstreams, proxy="nginx", hosts="w1"):
    return configure(kubespray(proxy=proxy), proxy, *upstreams, hosts=hosts).restart(hosts, proxy)


def configured_elsewhere():
    return kubespray(proxy="haproxy").remove("w1", HAPROXY).write("w1", NGINX, nginx(CLOSED))


def no_listener(hosts):
    return error("loopback-no-listener", "localhost:6443", hosts), error("loopback-no-listener", LOOPBACK, hosts)


def rows_for(proxy, other):
    """`other` is the proxy that kubespray used before, and whose file it has left."""
    path, other_path = FILES[proxy][0], FILES[other][0]
    return [
        fault(
            f"{proxy} forwards to a node that has gone",
            lambda: forwarding(CLOSED, proxy=proxy),
            error("local-proxy-upstreams", path, "w1", found=CLOSED, expected=BOTH, repairable=True),
        ),
        fault(
            f"{proxy} leaves an API server out",
            lambda: forwarding(CP1, proxy=proxy),
            warning("local-proxy-upstreams", path, "w1", found=CP1, expected=BOTH, repairable=True, opt_in=True),
        ),
        fault(
            f"{proxy} is stale, and the file that {other} left is right",
            lambda: forwarding(CLOSED, proxy=proxy).then(configure, other, CP1, CP2),
            error("local-proxy-upstreams", path, "w1", found=CLOSED, expected=BOTH, repairable=True),
        ),
        healthy(
            f"{proxy} is right, and the file that {other} left is stale",
            lambda: kubespray(proxy=proxy).then(configure, other, CLOSED),
            "local-proxy-upstreams",
        ),
        healthy(
            f"{proxy} is right, and the file that {other} left is cut short",
            lambda: kubespray(proxy=proxy).write("w1", other_path, "trunc"),
            "file-unreadable",
        ),
        fault(
            f"{proxy} has not loaded its upstreams",
            lambda: kubespray(proxy=proxy).running("w1", proxy, upstreams=[CLOSED]).then(configure, proxy, CP1, CP2),
            error("not-loaded", path, "w1", expected=BOTH, repairable=True),
        ),
        fault(
            f"{proxy} is stopped, and the file that {other} left is stale",
            lambda: kubespray(proxy=proxy).stop("w1", proxy).then(configure, other, CLOSED),
            *no_listener("w1"),
            resembles=["local-proxy-upstreams"],
        ),
        fault(
            f"{proxy} is stopped, and its file is empty",
            lambda: kubespray(proxy=proxy).stop("w1", proxy).write("w1", path, "").then(configure, other, CLOSED),
            unknown("file-unreadable", path, "w1"),
            *no_listener("w1"),
            resembles=["local-proxy-upstreams"],
        ),
    ]


PROXIES = [
    *rows_for("nginx", "haproxy"),
    *rows_for("haproxy", "nginx"),
    fault(
        "every worker keeps a node that has gone beside those that work",
        lambda: forwarding(CP1, CLOSED, CP2, hosts="w1 w2"),
        error("local-proxy-upstreams", NGINX, "w1 w2", expected=BOTH, repairable=True),
    ),
    healthy("upstreams in another order", lambda: forwarding(CP2, CP1), "local-proxy-upstreams"),
    healthy("upstreams by their nodes' names", lambda: forwarding("cp1:6443", "cp2:6443"), "local-proxy-upstreams"),
    healthy(
        "a load balancer as the only upstream",
        lambda: forwarding(ENDPOINT).serve(ENDPOINT, CP1, CP2),
        "local-proxy-upstreams",
    ),
    healthy(
        "a proxy that no client of the cluster uses",
        lambda: kubeadm().write("w2", NGINX, nginx(f"{NOWHERE}:80", listen="127.0.0.1:8080")).restart("w2", "nginx"),
        "local-proxy-upstreams",
    ),
    healthy(
        "a file that was left when a worker joined the control plane",
        lambda: kubespray().write("cp2", NGINX, nginx(CLOSED)),
        "local-proxy-upstreams",
    ),
    healthy(
        "a stale file, while a proxy with its file elsewhere has the port",
        configured_elsewhere,
        "local-proxy-upstreams",
    ),
    healthy(
        "a file that was written again with the same upstreams",
        lambda: kubespray().then(configure, "nginx", CP1, CP2),
        "not-loaded",
    ),
    fault("every proxy is stopped", lambda: kubespray().stop("w1 w2", "nginx"), *no_listener("w1 w2")),
    fault(
        "one worker was never given its proxy",
        lambda: kubespray().stop("w2", "nginx").remove("w2", NGINX, f"{MANIFESTS}/nginx-proxy.yml"),
        *no_listener("w2"),
    ),
    healthy("the control plane has no proxy, since its API servers have the port", kubespray, "loopback-no-listener"),
]


def pinned(hosts, address):
    return kubeadm().write("all", HOSTS, f"{LB_IP} {LB_NAME}\n").replace(hosts, HOSTS, LB_IP, address)


HOSTS_FILES = [
    fault(
        "one hosts file has an old address",
        lambda: pinned("w1", NOWHERE),
        error("hosts-entry", HOSTS, "w1", found=NOWHERE, expected=LB_IP, repairable=True),
    ),
    fault(
        "a hosts file overrides DNS with an old address",
        lambda: kubeadm().write("w1", HOSTS, f"{NOWHERE} lb {LB_NAME}  # the API\n"),
        error("hosts-entry", HOSTS, "w1", found=NOWHERE, expected=LB_IP, repairable=True),
    ),
    fault(
        "every hosts file has another address than kubespray's variables",
        lambda: pinned("all", NOWHERE).given(**KUBESPRAY_BALANCER),
        error("hosts-entry", HOSTS, NODES, found=NOWHERE, expected=LB_IP, repairable=True),
    ),
    fault(
        "a hosts file has an old address, and two others work",
        lambda: pinned("w1", NOWHERE).serve("192.0.2.3:8443", CP1, CP2).replace("w2", HOSTS, LB_IP, "192.0.2.3"),
        error("hosts-entry", HOSTS, "w1", found=NOWHERE, expected=None),
    ),
    fault(
        "every hosts file has an old address, and nothing tells the new one",
        lambda: pinned("all", NOWHERE),
        error("endpoint-no-route", ENDPOINT, NODES),
        resembles=["hosts-entry"],
    ),
    healthy(
        "a hosts file has another address that works",
        lambda: pinned("w1", "192.0.2.3").serve("192.0.2.3:8443", CP1, CP2),
        "hosts-entry",
    ),
    healthy(
        "an old address in a comment",
        lambda: kubeadm().write("w1", HOSTS, f"# {NOWHERE} {LB_NAME}\n"),
        "hosts-entry",
    ),
]


def on_both_names(severity, rule, **fields):
    return severity(rule, "localhost:6443", "w1", **fields), severity(rule, LOOPBACK, "w1", **fields)


FAILING = [
    fault(
        "a busy proxy closes some connections, and recovers",
        lambda: kubespray().serve(LOOPBACK, CP1, EOF, on="w1", passing=True),
        *on_both_names(unknown, "endpoint-intermittent"),
        resembles=["endpoint-bad-backend"],
    ),
    fault(
        "it goes on closing some, while each upstream answers",
        lambda: kubespray().serve(LOOPBACK, CP1, EOF, on="w1"),
        *on_both_names(error, "endpoint-no-tls"),
        resembles=["endpoint-bad-backend"],
    ),
    fault(
        "one upstream says nothing to this node",
        lambda: kubespray().serve(CP2, SILENT, on="w1"),
        *on_both_names(error, "endpoint-bad-backend", found=CP2),
    ),
]

UNUSED, POD = "local-proxy-unused", f"{MANIFESTS}/api-proxy.yaml"


def pod(containers=1):
    container = {"image": "nginx", "volumeMounts": [{"name": "etc", "mountPath": "/etc/nginx"}]}
    spec = {
        "containers": [{"name": f"proxy-{number}", **container} for number in range(containers)],
        "volumes": [{"name": "etc", "hostPath": {"path": "/etc/nginx/"}}],
    }
    return texts.dump({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "api-proxy"}, "spec": spec})


def left_behind(*clients, config=None, manifest=None):
    """w1 has a proxy, and everything goes through the load balancer."""
    cluster = kubeadm().write("w1", NGINX, config or nginx(CP1, CP2)).write("w1", POD, manifest or pod(), 0)
    connections = [{"process": name, "pid": 7, "count": 1} for name in clients]
    cluster.restart("w1", "nginx").answer("connections", {"connections": connections})
    return cluster.given(apiwire_also_repair=UNUSED)


def unused(**fields):
    return warning(UNUSED, NGINX, "w1", **fields)


RETIRING = [
    fault("nothing uses a proxy", left_behind, unused(repairable=True)),
    fault(
        "only its file is left",
        lambda: left_behind().stop("w1", "nginx").remove("w1", POD),
        unused(repairable=True, fix=f"Set {NGINX} aside."),
    ),
    fault("it is a service", lambda: left_behind().remove("w1", POD), unused()),
    fault("its pod has another container", lambda: left_behind(manifest=pod(2)), unused()),
    fault(
        "it forwards another port too",
        lambda: left_behind(config=nginx(CP1, CP2).replace("listen", "listen 443;\n    listen")),
        unused(),
    ),
    fault(
        "it serves pages too",
        lambda: left_behind().running("w1", "nginx", listens=[["127.0.0.1", 6443], ["0.0.0.0", 80]]),
        unused(),
    ),
    healthy("nobody asked to retire it", lambda: left_behind().given(apiwire_also_repair=[]), UNUSED),
    healthy("kubespray's nodes use their proxies", lambda: kubespray().given(apiwire_also_repair=UNUSED), UNUSED),
    healthy(
        "the endpoint's name leads to it",
        lambda: (
            kubeadm(endpoint=f"{LB_NAME}:6443")
            .serve(f"{LB_IP}:6443", CP1, CP2)
            .resolve(LB_NAME, "127.0.0.1", on="w1")
            .write("w1", NGINX, nginx(CP1, CP2))
            .restart("w1", "nginx")
            .given(apiwire_also_repair=UNUSED)
        ),
        UNUSED,
    ),
]

ROWS = [*PROXIES, *HOSTS_FILES, *FAILING, *RETIRING]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def test_upstreams_that_were_not_read_are_listed_as_not_examined():
    entries = configured_elsewhere().verify()["out_of_scope"]
    assert [entry["hosts"] for entry in entries if LOOPBACK in entry["subject"]] == [["w1"]]


@pytest.mark.parametrize(("proxy", "other"), [("nginx", "haproxy"), ("haproxy", "nginx")])
def test_a_stopped_proxy_is_known_by_the_file_that_its_pod_mounts(proxy, other):
    findings = kubespray(proxy=proxy).stop("w1", proxy).then(configure, other, CLOSED).verify()["findings"]
    assert {FILES[proxy][0] in finding["cause"] for finding in findings} == {True}


def test_a_proxy_that_stays_is_listed_with_what_uses_it():
    entries = kubespray().given(apiwire_also_repair=UNUSED).verify()["out_of_scope"]
    assert [entry["hosts"] for entry in entries if "kube-proxy is meant to connect" in entry["reason"]] == [
        ["w1", "w2"]
    ]


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: left_behind("cilium-agent"), "open connections from cilium-agent (pid 7)"),
        (lambda: left_behind().answer("connections", {"error": "timed out"}), "could not be listed: timed out"),
        (
            lambda: left_behind().add(
                addons.of_kind("CronJob", "job", addons.container("main", f"--server={LOOPBACK}"))
            ),
            "still named in CronJob/kube-system/job",
        ),
        (lambda: left_behind().limit("w1"), "the cluster's objects could not all be read"),
        (lambda: left_behind().write("w1", texts.KUBELET_CONF, "{"), "kubelet.conf could not be read"),
        (lambda: left_behind().given(**KUBESPRAY_BALANCER, loadbalancer_apiserver_localhost=True), "still asks for"),
    ],
)
def test_a_proxy_that_may_be_needed_is_not_retired(build, why):
    (finding,) = (finding for finding in build().verify()["findings"] if finding["rule"] == UNUSED)
    assert not finding["repairable"] and why in str(finding)


def test_a_stopped_proxy_is_one_cause_under_both_its_names():
    assert [cause["findings"] for cause in kubespray().stop("w1", "nginx").verify()["causes"]] == [[0, 1]]
