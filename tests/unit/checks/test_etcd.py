"""The paths to etcd, its members and their certificates."""

from dataclasses import replace

import pytest
from snapshots import pki
from snapshots.api import resource
from snapshots.etcd import (
    CLOSES,
    ETCD_ADDRESSES,
    SERVICE,
    STACKED,
    as_a_service,
    client_url,
    member_pair,
    peer_url,
    stacked,
)
from snapshots.pki import ETCD_CA, OTHER_CA
from snapshots.shapes import ADDRESSES, CP1, CP2, ENDPOINT, LB_IP, NOWHERE, kubeadm
from snapshots.table import error, fault, healthy, unknown, warning
from snapshots.texts import ETC, PKI, manifest_path
from snapshots.wire import DROPPED, REFUSED, SILENT

LOCAL, GONE, BALANCED = "https://127.0.0.1:2379", f"https://{NOWHERE}:2379", f"https://{LB_IP}:2379"
MANIFEST, MEMBER, STATUS = manifest_path("apiserver"), f"{SERVICE}/member.crt", "ComponentStatus/etcd-0"
ALL = "cp1 cp2 cp3"
EXPIRED, SOON = (-400, -1), (-355, 10)
PATHS = ("etcd-unreachable", "etcd-peer-unreachable", "etcd-servers", "etcd-unhealthy")
MEMBERS = ("etcd-member-dead", "etcd-peer-url", "etcd-no-quorum", "etcd-split")
PROXIED = {"HTTPS_PROXY": f"http://{LB_IP}:3128", "NO_PROXY": "192.0.2.0/24"}
UNREAD = unknown("api-unreachable", "API")


def entry(cluster, host, **fields):
    cluster.etcd.entry(host).update(fields)


def listing(cluster, host, **fields):
    cluster.etcd.list(host, **fields)


def member(cluster, hosts, **fields):
    for host in hosts.split():
        vars(cluster.etcd.members[host]).update(fields)


def setting(cluster, host, flag, value):
    cluster.etcd.members[host].settings[flag] = value


def vanish(cluster, host):
    del cluster.hosts[host]


def without_cp3(cluster):
    cluster.serve(ENDPOINT, CP1, CP2).publish(ADDRESSES["cp1"], ADDRESSES["cp2"])
    return cluster.set("cp3", unreachable="No route to host")


def delete_cp3(cluster):
    without_cp3(cluster).delete("/api/v1/nodes/cp3").then(vanish, "cp3")


def servers(cluster, hosts, *urls):
    cluster.flags(hosts, "apiserver", etcd_servers=",".join(urls))


def client(cluster, host, by=ETCD_CA, directory=PKI, **options):
    cluster.write_pair(host, f"{directory}/apiserver-etcd-client", pki.issue("client", by, **options))


def down(hosts):
    return error("api-server-down", "kube-apiserver", hosts)


def dead(name, finding=error, repairable=True):
    return finding("etcd-member-dead", f"etcd member {name}", repairable=repairable, opt_in=True)


def stale():
    return stacked().then(entry, "cp2", peer_urls=[f"https://{NOWHERE}:2380"])


HEALTHY = [
    healthy("stacked", stacked, *PATHS, *MEMBERS),
    healthy("one member", lambda: stacked(1), *PATHS, *MEMBERS),
    healthy("a service on the control plane", lambda: as_a_service("cp1"), *PATHS),
    healthy("hosts of its own", as_a_service, *PATHS, *MEMBERS),
    healthy("its hosts are not in the play", lambda: as_a_service().limit("cp1 cp2 w1"), *PATHS),
    healthy("some members' nodes are not in the play", lambda: stacked().limit("cp1"), *MEMBERS),
    healthy("a learner", lambda: stacked().then(lambda one: one.etcd.add("e1", "etcd", learner=True)), *MEMBERS),
    healthy("no JSON gateway", lambda: stacked().then(member, ALL, has_gateway=False), "etcd-no-quorum"),
    healthy("a peer URL by name", lambda: stacked().then(entry, "cp2", peer_urls=["https://cp2:2380"]), *MEMBERS),
    healthy("plain HTTP", lambda: stacked().then(servers, ALL, "http://127.0.0.1:2379"), *PATHS),
    healthy(
        "a client port for gRPC alone",
        lambda: stacked().then(setting, "cp1", "listen-client-http-urls", "https://127.0.0.1:2382"),
        *PATHS,
    ),
]

MEMBER_LIST = [
    fault("a deleted node's member", lambda: stacked().then(delete_cp3), dead("cp3")),
    fault("a member that never started", lambda: stacked().then(listing, "cp4", name=""), dead("d")),
    fault("a learner that never started", lambda: stacked().then(listing, "cp4", learner=True), dead("cp4", warning)),
    fault("a member whose node is a worker now", lambda: stacked().then(listing, "w1"), dead("w1")),
    fault("a host of its own is out of the inventory", lambda: as_a_service().then(vanish, "e3"), dead("e3")),
    fault(
        "a node is off",
        lambda: without_cp3(stacked()),
        unknown("node-unreachable", "node", "cp3"),
        resembles=MEMBERS,
    ),
    fault(
        "a node is off, as the operator knows",
        lambda: without_cp3(stacked()).given(apiwire_accept_unchecked="all"),
        unknown("node-unreachable", "node", "cp3", accepted=True),
        warning("etcd-peer-unreachable", peer_url("cp3"), "cp1 cp2"),
    ),
    fault(
        "a node is off and out of the inventory, and still has its Node",
        lambda: without_cp3(stacked()).then(vanish, "cp3"),
        error("etcd-peer-unreachable", peer_url("cp3"), "cp1 cp2"),
        error("kubelet-unreachable", "kubelet", "cp3"),
        resembles=MEMBERS,
    ),
    fault(
        "a host of its own is off",
        lambda: as_a_service().set("e3", unreachable="No route to host"),
        unknown("node-unreachable", "node", "e3"),
        resembles=[*MEMBERS, *PATHS],
    ),
    fault(
        "a host of its own is off and left out by --limit",
        lambda: as_a_service().set("e3", unreachable="No route to host").limit("cp1 cp2 w1 e1 e2"),
        error("etcd-peer-unreachable", peer_url("e3"), "e1 e2"),
        resembles=MEMBERS,
    ),
    fault(
        "etcd's manifest was put aside",
        lambda: (
            stacked()
            .stop("cp3", "etcd")
            .remove("cp3", manifest_path("etcd"))
            .then(lambda cluster: cluster.etcd.members.pop("cp3"))
        ),
        error("component-missing", manifest_path("etcd"), "cp3"),
        resembles=["etcd-member-dead", *PATHS],
    ),
    fault(
        "a stale peer URL",
        stale,
        error("etcd-peer-url", "etcd member cp2", "cp2", expected=peer_url("cp2"), repairable=True, opt_in=True),
    ),
    fault(
        "a stale peer URL, and the new one cannot be tried from every member",
        lambda: stale().limit("cp1 cp2"),
        error("etcd-peer-url", "etcd member cp2", "cp2"),
    ),
    fault(
        "a stale peer URL, and a certificate for the old address",
        lambda: stale().write_pair("cp2", f"{STACKED}/peer", member_pair("cp2", sans=(NOWHERE,))),
        error("etcd-peer-url", "etcd member cp2", "cp2"),
        error("etcd-peer-unreachable", peer_url("cp1"), "cp2", repairable=True),
        error("etcd-peer-unreachable", peer_url("cp3"), "cp2", repairable=True),
    ),
    fault(
        "two clusters",
        lambda: stacked().then(lambda cluster: member(cluster, "cp3", entries=[cluster.etcd.entry("cp3")])),
        error("etcd-split", "etcd", "cp3"),
    ),
    fault(
        "a full database",
        lambda: stacked().then(member, ALL, alarms=["NOSPACE"]),
        error("etcd-unhealthy", "etcd", ALL, found="NOSPACE"),
    ),
]

PROCESSES = [
    fault(
        "one service is stopped",
        lambda: as_a_service().then(member, "e2", runs=False),
        error("process-not-running", "etcd", "e2", repairable=True, opt_in=True),
        resembles=[*PATHS, *MEMBERS],
    ),
    fault(
        "two of three are stopped",
        lambda: as_a_service().then(member, "e2 e3", runs=False),
        error("process-not-running", "etcd", "e2 e3", repairable=True),
        error("etcd-no-quorum", "etcd", "e1"),
    ),
    fault(
        "the only service is stopped, and the API servers with it",
        lambda: as_a_service("cp1").then(member, "cp1", runs=False).stop("cp1 cp2", "apiserver"),
        error("process-not-running", "etcd", "cp1", repairable=True),
        down("cp1 cp2"),
        UNREAD,
    ),
    fault(
        "a static pod has stopped",
        lambda: stacked().stop("cp2", "etcd"),
        error("process-not-running", "etcd", "cp2"),
        resembles=PATHS,
    ),
]

SERVERS = [
    fault(
        "a wrong address on an API server that is down",
        lambda: stacked().then(servers, "cp2", GONE).stop("cp2", "apiserver"),
        error("etcd-servers", MANIFEST, "cp2", expected=LOCAL, repairable=True, opt_in=False),
        down("cp2"),
    ),
    fault(
        "the only API server has the peers' port",
        lambda: stacked(1).then(servers, "cp1", peer_url("cp1")).stop("cp1", "apiserver"),
        error("etcd-servers", MANIFEST, "cp1", expected=LOCAL, repairable=True, opt_in=False),
        down("cp1"),
        UNREAD,
    ),
    fault(
        "the only API server may be meant to use an etcd outside the run",
        lambda: stacked(1).then(servers, "cp1", GONE).stop("cp1", "apiserver"),
        error("etcd-servers", MANIFEST, "cp1", repairable=True, opt_in=True),
        down("cp1"),
        UNREAD,
    ),
    fault(
        "a removed member among those that work",
        lambda: as_a_service("e1").then(servers, "cp2", client_url("e1"), GONE),
        error("etcd-servers", MANIFEST, "cp2", expected=client_url("e1"), repairable=True, opt_in=True),
    ),
    fault(
        "an override that leads nowhere",
        lambda: stacked().flags("cp1", "apiserver", etcd_servers_overrides=f"/events#{GONE}"),
        error("etcd-unreachable", GONE, "cp1", found="no-route"),
    ),
    fault(
        "a load balancer whose address is in no member's certificate",
        lambda: as_a_service().serve(BALANCED, client_url("e1")).then(servers, "cp1 cp2", BALANCED),
        error("etcd-unreachable", BALANCED, "cp1 cp2", found="wrong-name"),
        resembles=["etcd-servers"],
    ),
    fault(
        "packets are dropped on the way to one member",
        lambda: as_a_service().serve(client_url("e2"), DROPPED, on="cp2"),
        error("etcd-unreachable", client_url("e2"), "cp2", found="timeout"),
    ),
    fault(
        "a peer's port is closed",
        lambda: stacked().serve(peer_url("cp3"), REFUSED, on="cp1 cp2"),
        error("etcd-peer-unreachable", peer_url("cp3"), "cp1 cp2", found="refused"),
        resembles=MEMBERS,
    ),
    fault(
        "an etcd outside the run closes the connection",
        lambda: (
            as_a_service("e1")
            .limit("cp1 cp2 w1")
            .serve(client_url("e1"), replace(CLOSES, certificate=member_pair("e1").certificate))
        ),
        unknown("etcd-unreachable", client_url("e1"), "cp1 cp2"),
    ),
    fault(
        "HTTPS_PROXY covers etcd",
        lambda: (
            as_a_service("e1")
            .resolve("e1", ETCD_ADDRESSES["e1"])
            .then(servers, "cp1", "https://e1:2379")
            .running("cp1", "apiserver", env=PROXIED)
        ),
        warning("proxy-variable", "https://e1:2379", "cp1"),
    ),
    fault(
        "the reading fails",
        lambda: stacked().answer("etcd", {"error": "timed out"}),
        unknown("etcd-unreachable", "etcd", f"{ALL} w1"),
    ),
]

CERTIFICATES = [
    fault(
        "a service's has expired",
        lambda: as_a_service().write_pair("e2", f"{SERVICE}/member", member_pair("e2", days=EXPIRED)),
        error("certificate-expired", MEMBER, "e2", repairable=True),
        resembles=PATHS,
    ),
    fault(
        "a service's has expired, and no host has the CA's key",
        lambda: (
            as_a_service("e1")
            .write_pair("e1", f"{SERVICE}/member", member_pair("e1", days=EXPIRED))
            .remove("e1", f"{SERVICE}/ca.key")
        ),
        error("certificate-expired", MEMBER, "e1"),
    ),
    fault(
        "a service's ends soon",
        lambda: as_a_service().write_pair("e2", f"{SERVICE}/member", member_pair("e2", days=SOON)),
        warning("certificate-expiring", MEMBER, "e2", repairable=True),
    ),
    fault(
        "a service has another key",
        lambda: as_a_service().write("e2", f"{SERVICE}/member.key", member_pair("e1").key),
        error("certificate-key-mismatch", MEMBER, "e2"),
    ),
    fault(
        "a service's CA file is gone",
        lambda: as_a_service().remove("e2", f"{SERVICE}/ca.crt"),
        unknown("file-unreadable", f"{SERVICE}/ca.crt", "e2"),
    ),
    fault(
        "the API server's has expired, and the CA's key is on etcd's hosts",
        lambda: as_a_service().then(client, "cp2", directory=f"{ETC}/ssl", days=EXPIRED),
        error("certificate-expired", f"{ETC}/ssl/apiserver-etcd-client.crt", "cp2", repairable=True),
        resembles=PATHS,
    ),
    fault(
        "the API server's is from another CA",
        lambda: stacked().then(client, "cp2", OTHER_CA),
        error("etcd-unreachable", LOCAL, "cp2"),
    ),
    fault(
        "a member's is from another CA",
        lambda: stacked().write_pair("cp2", f"{STACKED}/server", member_pair("cp2", OTHER_CA)),
        error("etcd-unreachable", LOCAL, "cp2", found="other-ca"),
    ),
    fault(
        "a member's lacks loopback",
        lambda: stacked().write_pair("cp2", f"{STACKED}/server", member_pair("cp2", sans=("cp2",))),
        error("etcd-unreachable", LOCAL, "cp2", found="wrong-name", repairable=True, opt_in=False),
    ),
]


def api_alone(status="True", ready="True"):
    conditions = [{"type": "Healthy", "status": status, "error": "context deadline exceeded"}]
    labels, state = {"component": "etcd", "tier": "control-plane"}, {"conditions": [{"type": "Ready", "status": ready}]}
    cluster = kubeadm().add(
        resource("v1", "Pod", "kube-system/etcd-cp2", labels, spec={"nodeName": "cp2"}, status=state)
    )
    cluster.objects["/api/v1/componentstatuses/etcd-0"] = {"conditions": conditions}
    return cluster.api_only()


API_ALONE = [
    healthy("the API alone", api_alone, *PATHS),
    healthy("no right to the status", lambda: api_alone().fail("/api/v1/componentstatuses/etcd-0", 403), *PATHS),
    fault("no new connection", lambda: api_alone(status="False"), error("etcd-unreachable", STATUS)),
    fault(
        "no answer about it",
        lambda: api_alone().fail("/api/v1/componentstatuses/etcd-0", 0, "timed out"),
        unknown("etcd-unreachable", STATUS),
    ),
    fault("a pod is not ready", lambda: api_alone(ready="False"), error("etcd-unhealthy", "etcd", "cp2")),
]

ROWS = [*HEALTHY, *MEMBER_LIST, *PROCESSES, *SERVERS, *CERTIFICATES, *API_ALONE]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_row(row):
    row.check()


def causes(cluster):
    return [cause["rule"] for cause in cluster.verify()["causes"]]


def test_api_servers_that_are_down_are_shown_under_what_is_wrong_with_etcd():
    stopped = as_a_service("cp1").then(member, "cp1", runs=False).stop("cp1 cp2", "apiserver")
    assert causes(stopped) == ["process-not-running"]
    assert causes(stacked(1).then(servers, "cp1", GONE).stop("cp1", "apiserver")) == ["etcd-servers"]
    waiting = stacked().then(servers, "cp2", GONE).running("cp2", "apiserver", answers=(SILENT,))
    assert causes(waiting) == ["etcd-servers"]
    assert causes(stacked().stop("cp2", "apiserver")) == ["api-server-down"]


def test_a_peer_url_that_is_stale_after_a_change_of_address_is_left_to_that_repair():
    cluster = stale().running("cp2", "kubelet", flags={"node-ip": NOWHERE})
    (finding,) = (finding for finding in cluster.verify()["findings"] if finding["rule"] == "etcd-peer-url")
    assert (causes(cluster), finding["repairable"], finding["steps"]) == (["node-address-changed"], False, [])


@pytest.mark.parametrize(
    ("build", "statuses"),
    [
        (stacked, ["checked", "checked"]),
        (lambda: stacked().limit("cp1 w1"), ["partly-checked", "partly-checked"]),
        (lambda: as_a_service().limit("cp1 cp2 w1"), ["checked", "not-examined"]),
        (lambda: stacked().then(servers, ALL, "http://127.0.0.1:2379"), ["not-examined", "checked"]),
        (api_alone, ["partly-checked", "not-examined"]),
    ],
)
def test_the_report_accounts_for_both_kinds_of_path(build, statuses):
    assert [entry["status"] for entry in build().verify()["coverage"] if entry["kind"].startswith("etcd")] == statuses
