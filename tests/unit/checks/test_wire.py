"""A right address that does not work from where its clients are."""

import pytest
from snapshots.pki import CA, OTHER_CA, SERVER, issue
from snapshots.shapes import (
    ADDRESSES,
    CP1,
    CP2,
    ENDPOINT,
    LB_IP,
    LB_NAME,
    NODES,
    NOWHERE,
    client_pair,
    kubeadm,
    kubelet_pair,
    serving_pair,
)
from snapshots.table import error, fault, healthy, unknown
from snapshots.texts import HOSTS, KUBECONFIGS, KUBELET_CONF, KUBELET_PEM, embedded, kubeconfig
from snapshots.wire import DROPPED, EOF, NO_NETWORK, NO_ROUTE, PLAIN_HTTP, REFUSED, SILENT, Answer, serving

OURS = serving_pair("cp1", LB_NAME)
OTHER_CLUSTER = serving(serving_pair("cp1", LB_NAME, by=OTHER_CA), 401)
WEB_SERVER = serving(issue("front.example.test", sans=(LB_NAME,), usage=SERVER))
SECOND_IP = "192.0.2.3"
SECOND = f"{SECOND_IP}:8443"
SCHEDULER_CONF = KUBECONFIGS["scheduler"]
KUBELET_USER = {"client-certificate": KUBELET_PEM, "client-key": KUBELET_PEM}


def balancer(*backends, **options):
    return kubeadm().serve(ENDPOINT, *backends, **options)


def two_addresses(*backends):
    """The endpoint's name has a second address, at which these answer."""
    return kubeadm().serve(SECOND, *backends).resolve(LB_NAME, LB_IP, SECOND_IP)


def unanswered_probes(cluster, host):
    probe = cluster.readings["probe"]
    cluster.answer(
        "probe", lambda cluster, on, spec: {"error": "timed out"} if on.name == host else probe(cluster, on, spec)
    )


EVERY_CONNECTION_FAILS = [
    *(
        fault(f"the load balancer {name}", lambda answer=answer: balancer(answer), error(rule, ENDPOINT, NODES))
        for name, answer, rule in [
            ("is stopped", REFUSED, "endpoint-refused"),
            ("drops connections", DROPPED, "endpoint-timeout"),
            ("accepts connections and says nothing", SILENT, "endpoint-timeout"),
            ("has an address that no host holds", NO_ROUTE, "endpoint-no-route"),
            ("has the wrong port for its backends", f"{ADDRESSES['cp1']}:8443", "endpoint-no-tls"),
            ("speaks HTTP", PLAIN_HTTP, "endpoint-no-tls"),
            ("leads to another cluster", OTHER_CLUSTER, "endpoint-other-ca"),
            ("ends TLS with its own certificate", WEB_SERVER, "endpoint-ends-tls"),
            ("ends TLS with the cluster's certificate", serving(OURS, 403, anonymous=True), "endpoint-ends-tls"),
            ("leads to servers that answer 503", serving(OURS, 503), "endpoint-unhealthy"),
            (
                "leads to servers that never finish their answer",
                Answer("http", "other", "the reply is not HTTP", OURS.certificate),
                "endpoint-unhealthy",
            ),
        ]
    ),
    fault(
        "the load balancer ends TLS, and anonymous requests are off",
        lambda: balancer(serving(OURS, 401)),
        error("endpoint-ends-tls", ENDPOINT, NODES),
    ),
    fault("a firewall drops one worker", lambda: balancer(DROPPED, on="w1"), error("endpoint-timeout", ENDPOINT, "w1")),
    fault(
        "a firewall rejects one worker", lambda: balancer(REFUSED, on="w1"), error("endpoint-refused", ENDPOINT, "w1")
    ),
    fault("one worker has no route", lambda: balancer(NO_NETWORK, on="w1"), error("endpoint-no-route", ENDPOINT, "w1")),
    fault(
        "hosts files are right, and the load balancer is stopped",
        lambda: balancer(REFUSED).write("all", HOSTS, f"{LB_IP} {LB_NAME}\n"),
        error("endpoint-refused", ENDPOINT, NODES),
        resembles=["hosts-entry"],
    ),
    # A client moves on to a name's next address if it cannot connect to one.
    *(
        healthy(f"a second address of the name {name}", lambda answer=answer: two_addresses(answer), rule)
        for name, answer, rule in [
            ("refuses", REFUSED, "endpoint-refused"),
            ("drops connections", DROPPED, "endpoint-timeout"),
            ("has no route", NO_ROUTE, "endpoint-no-route"),
        ]
    ),
    healthy(
        "the load balancer passes over a backend that has gone",
        lambda: balancer(CP1, CP2, f"{NOWHERE}:6443"),
        "endpoint-no-tls",
        "endpoint-bad-backend",
    ),
    healthy("API servers that throttle", lambda: balancer(serving(OURS, 429)), "endpoint-unhealthy"),
    healthy(
        "a kubelet that trusts another cluster's CA too",
        lambda: kubeadm().write(
            "w1", KUBELET_CONF, kubeconfig(ENDPOINT, OTHER_CA.certificate + CA.certificate, KUBELET_USER), 0
        ),
        "endpoint-other-ca",
    ),
    healthy(
        "a kubelet with a token, whose probes are anonymous",
        lambda: kubeadm().write("w1", KUBELET_CONF, kubeconfig(ENDPOINT, CA.certificate, {"token": "abcdef"}), 0),
        "endpoint-ends-tls",
        "client-unauthorized",
    ),
]

PORTS = [
    *(
        fault(
            f"the load balancer listens on {port} instead",
            lambda port=port: balancer(REFUSED).serve(f"{LB_NAME}:{port}", CP1, CP2).given(apiwire_endpoint=ENDPOINT),
            error("endpoint-wrong-port", ENDPOINT, NODES, expected=f"https://{LB_NAME}:{port}"),
        )
        for port in (443, 6443)
    ),
    fault(
        "the load balancer is stopped, and another cluster has its port 443",
        lambda: balancer(REFUSED).serve(f"{LB_NAME}:443", OTHER_CLUSTER),
        error("endpoint-refused", ENDPOINT, NODES),
        resembles=["endpoint-wrong-port"],
    ),
    healthy(
        "the load balancer listens on the bind port too",
        lambda: kubeadm().serve(f"{LB_NAME}:6443", CP1, CP2),
        "endpoint-wrong-port",
    ),
]

NAMES = [
    fault("no node resolves the name", lambda: kubeadm().resolve(LB_NAME), error("name-unresolved", ENDPOINT, NODES)),
    fault(
        "one node does not resolve the name",
        lambda: kubeadm().resolve(LB_NAME, on="w1"),
        error("name-unresolved", ENDPOINT, "w1"),
    ),
    healthy(
        "the name is in hosts files alone",
        lambda: kubeadm().resolve(LB_NAME).write("all", HOSTS, f"{LB_IP} {LB_NAME}\n"),
        "name-unresolved",
    ),
    fault(
        "one node gets an old address",
        lambda: kubeadm().resolve(LB_NAME, NOWHERE, on="w2"),
        error("name-resolves-differently", ENDPOINT, "w2", found=NOWHERE, expected=LB_IP),
    ),
    fault(
        "one node gets the address of another cluster",
        lambda: kubeadm().serve(SECOND, OTHER_CLUSTER).resolve(LB_NAME, SECOND_IP, on="w2"),
        error("name-resolves-differently", ENDPOINT, "w2", found=SECOND_IP, expected=LB_IP),
    ),
    healthy(
        "nodes get different addresses that all work",
        lambda: kubeadm().serve(SECOND, CP1, CP2).resolve(LB_NAME, SECOND_IP, on="cp2 w1"),
        "name-resolves-differently",
    ),
]

SOME_CONNECTIONS_FAIL = [
    fault(
        "one backend closes the connection",
        lambda: balancer(CP1, EOF),
        error("endpoint-bad-backend", ENDPOINT, NODES),
    ),
    fault(
        "one backend is another cluster's",
        lambda: balancer(CP1, CP2, OTHER_CLUSTER),
        error("endpoint-bad-backend", ENDPOINT, NODES),
    ),
    fault(
        "one address of the name closes the connection",
        lambda: two_addresses(EOF),
        error("endpoint-bad-backend", ENDPOINT, NODES),
    ),
    fault(
        "packets are lost, and every backend answers",
        lambda: balancer(CP1, CP2, DROPPED),
        error("endpoint-timeout", ENDPOINT, NODES),
        resembles=["endpoint-bad-backend"],
    ),
    fault(
        "the control plane cannot use the load balancer",
        lambda: balancer(DROPPED, on="cp1 cp2"),
        error("endpoint-hairpin", ENDPOINT, "cp1 cp2"),
    ),
    fault(
        "each backend fails to reach only itself",
        lambda: balancer(DROPPED, CP2, on="cp1").serve(ENDPOINT, CP1, DROPPED, on="cp2"),
        error("endpoint-hairpin", ENDPOINT, "cp1 cp2"),
    ),
    fault(
        "a control-plane node and a worker cannot use the load balancer",
        lambda: balancer(DROPPED, on="cp1 w1"),
        error("endpoint-timeout", ENDPOINT, "cp1 w1"),
        resembles=["endpoint-hairpin"],
    ),
    healthy(
        "the name leads each control-plane node to itself",
        lambda: (
            kubeadm(endpoint=f"{LB_NAME}:6443")
            .serve(f"{LB_NAME}:6443", CP1, CP2)
            .serve(f"{LB_NAME}:6443", DROPPED, on="cp1 cp2")
            .write("cp1 cp2", HOSTS, f"127.0.0.1 {LB_NAME}\n")
        ),
        "endpoint-hairpin",
        "hosts-entry",
    ),
    fault(
        "a failover that only the control plane meets",
        lambda: balancer(NO_ROUTE, on="cp1 cp2", passing=True),
        unknown("endpoint-intermittent", ENDPOINT, "cp1 cp2"),
        resembles=["endpoint-hairpin"],
    ),
    fault(
        "a failover that some connections meet",
        lambda: balancer(CP1, REFUSED, passing=True),
        unknown("endpoint-intermittent", ENDPOINT, NODES),
        resembles=["endpoint-bad-backend"],
    ),
    fault(
        "a failure that lasts through the second try on one of two nodes",
        lambda: balancer(REFUSED, on="w1", passing=True).serve(ENDPOINT, REFUSED, on="w2"),
        error("endpoint-refused", ENDPOINT, "w1 w2"),
        resembles=["endpoint-intermittent"],
    ),
    healthy(
        "a virtual address that moves with no gap",
        lambda: balancer(CP2).serve(ENDPOINT, CP1, passing=True),
        "endpoint-intermittent",
    ),
]

CERTIFICATES = [
    fault(
        "workers alone meet a certificate without the name",
        lambda: balancer(serving(serving_pair("cp1"))).limit("w1 w2"),
        error("endpoint-certificate", ENDPOINT, "w1 w2"),
    ),
    fault(
        "workers alone meet an expired certificate",
        lambda: balancer(serving(serving_pair("cp1", LB_NAME, days=(-366, -1)))).limit("w1 w2"),
        error("endpoint-certificate", ENDPOINT, "w1 w2"),
    ),
    healthy(
        "workers alone meet a wildcard",
        lambda: balancer(serving(serving_pair("cp1", "*.example.test"))).limit("w1 w2"),
        "endpoint-certificate",
    ),
    fault(
        "another CA signed the scheduler's certificate",
        lambda: kubeadm().write(
            "cp2", SCHEDULER_CONF, kubeconfig(CP2, CA.certificate, embedded(client_pair("scheduler", OTHER_CA)))
        ),
        error("client-unauthorized", SCHEDULER_CONF, "cp2"),
    ),
    fault(
        "another CA signed a kubelet's certificate",
        lambda: kubeadm().write(
            "w1", KUBELET_CONF, kubeconfig(ENDPOINT, CA.certificate, embedded(kubelet_pair("w1", OTHER_CA)))
        ),
        error("client-unauthorized", KUBELET_CONF, "w1"),
    ),
    fault(
        "a worker alone has no CA to judge by",
        lambda: (
            kubeadm()
            .write("w2", KUBELET_CONF, kubeconfig(ENDPOINT, None, KUBELET_USER, insecure_skip_tls_verify=True))
            .limit("w2")
        ),
        unknown("path-unchecked", ENDPOINT, "w2"),
    ),
    fault(
        "a worker's probes give no result",
        lambda: kubeadm().then(unanswered_probes, "w1"),
        unknown("path-unchecked", ENDPOINT, "w1"),
    ),
    healthy(
        "a worker has no CA, and the others do",
        lambda: kubeadm().write(
            "w2", KUBELET_CONF, kubeconfig(ENDPOINT, None, KUBELET_USER, insecure_skip_tls_verify=True)
        ),
        "path-unchecked",
    ),
]

ROWS = [*EVERY_CONNECTION_FAILS, *PORTS, *NAMES, *SOME_CONNECTIONS_FAIL, *CERTIFICATES]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


@pytest.mark.parametrize(
    ("build", "named"),
    [(lambda: balancer(CP1, EOF), "cp2"), (lambda: two_addresses(EOF), SECOND_IP)],
    ids=["by its node", "by its address"],
)
def test_a_bad_backend_is_named(build, named):
    (finding,) = build().verify()["findings"]
    assert named in finding["found"]
