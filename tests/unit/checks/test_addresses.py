"""Nodes whose address changes: which address is the new one, what is refused, and the order of a move."""

import re
import subprocess

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.module_utils._addresses import addresses_in, replace_addresses
from snapshots import pki, texts
from snapshots.etcd import as_a_service, client_url, stacked
from snapshots.readings import survey
from snapshots.shapes import ADDRESSES, CLOSED, CLUSTER_INFO, CP1, CP2, ENDPOINT, KUBE_PROXY, NOWHERE, kubeadm
from snapshots.table import error, fault, healthy, warning
from snapshots.wire import REFUSED
from unit.repair.nodes import Nodes

RULE = "node-address-changed"
NEW = {name: address.replace("192.0.2.", "192.0.2.1") for name, address in ADDRESSES.items()}
ELSEWHERE = "198.51.100.7"
DEVICES = {"192.0.2.0/24": "eth0", "198.51.100.0/24": "eth1", "203.0.113.0/24": "docker0"}
KINDS = {
    texts.KUBELET_CONF: "kubeconfig",
    texts.manifest_path("apiserver"): "apiserver",
    texts.manifest_path("etcd"): "etcd",
}


def find_addresses(_, host, spec):
    holding = {path: addresses_in(host.text(path), spec["moves"]) for path in KINDS}
    files = {path: {"kind": KINDS[path], "digest": "", "holds": held} for path, held in holding.items() if held}
    return {"files": files, "outdated": ["kubelet"]}


def describe_network(_, host, spec):
    networks = {address.rpartition(".")[0] + ".0/24" for address in host.interfaces if "." in address}
    return {"routes": [{"network": network, "device": DEVICES[network], "direct": True} for network in networks]}


def moved(cluster, hosts, *more):
    for host in hosts.split():
        cluster.set(host, interfaces=[NEW[host], *more])
        if "etcd" in cluster[host].processes:
            cluster.stop(host, "etcd", "apiserver")
    return cluster.answer("network", describe_network).answer("addresses", find_addresses)


def declared(cluster, host, address):
    return cluster.set(host, node_address=address)


def planned(cluster, host):
    cluster.set(host, interfaces=[ADDRESSES[host], NEW[host]]).answer("addresses", find_addresses)
    return declared(cluster, host, NEW[host])


def stopped_kubelet(cluster, host):
    def with_node_ips(cluster, node, request):
        return {**survey(cluster, node, request), "node_ips": [node.address] if node.name == host else []}

    return cluster.stop(host, "kubelet").answer("survey", with_node_ips)


def lost(host, new=None, **fields):
    return error(RULE, ADDRESSES[host], host, **{"found": new or NEW[host], "repairable": True, **fields})


ROWS = [
    fault(
        "a worker has one address on its old network, and one elsewhere",
        lambda: moved(kubeadm(), "w1", ELSEWHERE),
        lost("w1"),
    ),
    fault(
        "a worker has moved to another network, and has a bridge for containers",
        lambda: moved(kubeadm(), "w1").set("w1", interfaces=[ELSEWHERE, "203.0.113.1"]),
        lost("w1", ELSEWHERE),
    ),
    fault(
        "a worker has two addresses on its old network",
        lambda: moved(kubeadm(), "w1", "192.0.2.200"),
        error(RULE, ADDRESSES["w1"], "w1", steps=[]),
    ),
    fault(
        "a worker has only the address that NAT gives every VM",
        lambda: (
            moved(kubeadm(), "w1").set("w1", interfaces=[ELSEWHERE]).set("w2", interfaces=[ELSEWHERE, ADDRESSES["w2"]])
        ),
        error(RULE, ADDRESSES["w1"], "w1"),
    ),
    fault(
        "the inventory chooses among a worker's addresses",
        lambda: declared(moved(kubeadm(), "w1", ELSEWHERE), "w1", ELSEWHERE),
        lost("w1", ELSEWHERE),
    ),
    fault(
        "the inventory still has the old address",
        lambda: declared(moved(kubeadm(), "w1"), "w1", ADDRESSES["w1"]),
        lost("w1"),
    ),
    fault(
        "the inventory has an address that the worker lacks too",
        lambda: declared(moved(kubeadm(), "w1"), "w1", ELSEWHERE),
        error(RULE, ADDRESSES["w1"], "w1"),
    ),
    fault(
        "a kubelet has exited for want of its address",
        lambda: stopped_kubelet(moved(kubeadm(), "w1"), "w1"),
        lost("w1"),
        resembles=["process-not-running"],
    ),
    fault(
        "a worker has both addresses, and the inventory has the new",
        lambda: planned(kubeadm(), "w1"),
        warning(RULE, ADDRESSES["w1"], "w1", expected=NEW["w1"], repairable=True),
    ),
    healthy("a node has a second address", lambda: declared(planned(kubeadm(), "cp1"), "cp1", ADDRESSES["cp1"]), RULE),
    healthy("the inventory has a node's address behind NAT", lambda: declared(kubeadm(), "cp1", ELSEWHERE), RULE),
    healthy(
        "a node's kubelet is on one network, and its API server on the inventory's",
        lambda: declared(planned(kubeadm(), "cp1"), "cp1", ADDRESSES["cp1"]).running(
            "cp1", "kubelet", flags={"node-ip": NEW["cp1"]}
        ),
        RULE,
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def ipv6():
    cluster = kubeadm().running("w1", "kubelet", flags={"node-ip": "2001:db8::21"})
    return cluster.set("w1", interfaces=[ADDRESSES["w1"], "2001:db8::121"])


def every_node():
    return moved(stacked(), "cp1 cp2 cp3")


def sharing():
    """Every API server uses every member."""
    return stacked().flags("cp1 cp2 cp3", "apiserver", etcd_servers=",".join(map(client_url, ("cp1", "cp2", "cp3"))))


REFUSALS = {
    "only IPv4": ipv6,
    "could mean either": lambda: moved(kubeadm(), "w1 w2").set("w2", interfaces=[ADDRESSES["w1"]]),
    "cut it off from its original": lambda: moved(stacked(), "cp3").serve(f"{ADDRESSES['cp3']}:6443", CP2),
    "another machine may have that address": lambda: every_node().serve(CP1, REFUSED),
    "cp3 could not be checked": lambda: every_node().set("cp3", unreachable="No route to host"),
    "cp3 must move too": lambda: every_node().set("cp3", interfaces=[NEW["cp3"], "192.0.2.200"]),
    "down for another reason": lambda: moved(stacked(), "cp3").stop("cp2", "etcd"),
    "has the key of the CA": lambda: moved(stacked(), "cp3").remove("cp1 cp2 cp3", f"{texts.PKI}/etcd/ca.key"),
    "--bind-address": lambda: moved(stacked().flags("cp3", "apiserver", bind_address=ADDRESSES["cp3"]), "cp3"),
    "is the only one": lambda: planned(stacked(1), "cp1"),
    "three or more": lambda: planned(stacked(2), "cp1"),
    "an API server is down": lambda: planned(stacked(), "cp1").stop("cp2", "apiserver"),
    "is the endpoint": lambda: planned(as_a_service(), "cp1"),
    "that on cp1 goes first": lambda: planned(planned(sharing(), "cp1"), "cp2"),
    "no other etcd member": lambda: planned(sharing().flags("cp2", "apiserver", etcd_servers=client_url("cp1")), "cp1"),
    "go first": lambda: planned(moved(stacked(), "w1"), "cp1"),
}


def preview(cluster, directory):
    return Nodes(cluster, directory).run("repair", check=True, apiwire_also_repair=RULE).report


@pytest.mark.parametrize(("obstacle", "build"), REFUSALS.items(), ids=REFUSALS)
def test_what_is_not_safe_is_refused(obstacle, build, tmp_path):
    report = preview(build(), tmp_path)
    refused = [finding for finding in report["findings"] if obstacle in finding["fix"] and not finding["repairable"]]
    assert refused, report["findings"]
    hosts = {host for finding in refused for host in finding["hosts"]}
    own = {NEW[host] for host in hosts}
    assert [change for change in report["changes"] if addresses_in(change["after"] or "", own)] == []


def test_etcds_data_is_saved_on_every_member_before_the_first_write(tmp_path):
    changes = preview(every_node(), tmp_path)["changes"]
    first = next(number for number, change in enumerate(changes) if change["before"])
    assert [change["host"] for change in changes[:first] if "Save" in change["title"]] == ["cp1", "cp2", "cp3"]


def test_a_planned_change_finishes_one_node_before_the_next(tmp_path):
    changes = preview(planned(planned(stacked(), "cp1"), "cp3"), tmp_path)["changes"]
    restarts = [(change["host"], change["restarts"]) for change in changes if change["restarts"]]
    order = ("apiserver", "etcd", "controller-manager, scheduler", "kubelet")
    assert restarts[:8] == [(host, name) for host in ("cp1", "cp3") for name in order]


def test_every_api_server_leaves_a_member_before_it_restarts(tmp_path):
    changes = preview(planned(sharing(), "cp2"), tmp_path)["changes"]
    restarts = [(change["host"], change["restarts"]) for change in changes if change["restarts"]]
    assert restarts[:4] == [("cp1", "apiserver"), ("cp3", "apiserver"), ("cp2", "apiserver"), ("cp2", "etcd")]


def test_nothing_moves_unless_it_is_asked_for(tmp_path):
    assert Nodes(every_node(), tmp_path).run("repair").calls == []


def test_all_that_fails_with_every_node_has_one_cause_and_one_procedure():
    report = every_node().verify()
    assert [cause["rule"] for cause in report["causes"]] == [RULE]
    balancer, move, _ = report["findings"][0]["steps"]
    assert all(f"{ADDRESSES[host]}:6443 with {NEW[host]}:6443" in balancer["text"] for host in ("cp1", "cp2", "cp3"))
    assert move["command"].endswith(f"apiwire.k8s.repair -e apiwire_also_repair={RULE}")


def test_another_fault_keeps_its_own_cause():
    report = moved(stacked(), "cp3").point("w1", "kubelet", CLOSED).verify()
    assert [cause["rule"] for cause in report["causes"]] == [RULE, "kubeconfig-server"]


def moved_by_hand():
    """The only control-plane node works at its new address. All else still has the old one as the endpoint."""
    old, new = ADDRESSES["cp1"], NEW["cp1"]
    cluster = kubeadm(1, 1, endpoint=CP1).set("cp1", address=new, interfaces=[new]).publish(new)
    for path, file in cluster["cp1"].files.items():
        cluster.write("cp1", path, file.text.replace(old, new), file.changed)
    cluster.objects["/api/v1/nodes/cp1"]["status"]["addresses"][0]["address"] = new
    names = ("cp1", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "10.96.0.1", new)
    pair = pki.issue("kube-apiserver", pki.CA, sans=(*names, "kubernetes.default.svc.cluster.local"), usage=pki.SERVER)
    cluster.write_pair("cp1", f"{texts.PKI}/apiserver", pair)
    for process in ("apiserver", "etcd", "kubelet", "controller-manager", "scheduler"):
        cluster.restart("cp1", process)
    return cluster


def test_after_a_move_by_hand_the_clients_follow_and_the_dead_address_is_not_certified():
    findings = moved_by_hand().verify()["findings"]
    assert {finding["expected"].removeprefix("https://") for finding in findings} == {f"{NEW['cp1']}:6443"}
    assert {KUBE_PROXY, CLUSTER_INFO, texts.KUBELET_CONF} <= {one["subject"] for one in findings if one["repairable"]}


def test_a_dead_virtual_address_is_not_taken_for_the_only_nodes_old_one():
    report = kubeadm(1, 1, endpoint=CLOSED).verify()
    assert report["findings"] and not any(finding["repairable"] for finding in report["findings"])


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("--node-ip=192.0.2.1,2001:db8::1", True),
        ("cp1=https://192.0.2.1:2380", True),
        ("IPAddressAllow=192.0.2.1/32", True),
        ("192.0.2.1 cp1", True),
        ("192.0.2.11 192.0.2.1.example.test ip-192.0.2.1", False),
        ("NO_PROXY=192.0.2.1/24", False),
        ("host: cp1 # was 192.0.2.1", False),
        ("- --service-account-issuer=https://192.0.2.1:6443", False),
        ('- name: service-account-issuer\n  value: "https://192.0.2.1:6443"', False),
        ("api-audiences: https://192.0.2.1:6443", False),
    ],
)
def test_only_the_address_itself_is_replaced(text, changes):
    expected = text.replace("192.0.2.1", ELSEWHERE) if changes else text
    assert replace_addresses(text, {"192.0.2.1": ELSEWHERE}) == expected


def run_on(text, command, path, directory):
    """A step's command, on a file with this text in place of the node's."""
    file = directory / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    subprocess.run(["sh", "-ec", re.sub(" /(?=etc/|var/)", f" {directory}/", command)], check=True)
    return file.read_text()


@pytest.mark.parametrize(
    ("pinned", "left"),
    [
        ({"advertise-address": NOWHERE, "v": "2"}, {"v": "2"}),
        ([{"name": "advertise-address", "value": NOWHERE}, {"name": "v", "value": "2"}], [{"name": "v", "value": "2"}]),
    ],
    ids=["v1beta3", "v1beta4"],
)
def test_the_steps_for_an_advertised_address_edit_the_entry_and_the_flag(pinned, left, tmp_path):
    config, manifest = texts.kubeadm_config(ENDPOINT, apiServer={"extraArgs": pinned}), texts.manifest_path("apiserver")
    config = config.replace("v1beta4", "v1beta3") if isinstance(pinned, dict) else config
    cluster = kubeadm().flags("cp2", "apiserver", advertise_address=NOWHERE).write("cp2", texts.KUBEADM_FILE, config)
    (finding,) = cluster.publish(ADDRESSES["cp1"], NOWHERE).verify()["findings"]
    unpin, advertise = (step["command"] for step in finding["steps"])
    assert yaml.safe_load(run_on(config, unpin, texts.KUBEADM_FILE, tmp_path))["apiServer"] == {"extraArgs": left}
    edited = run_on(cluster["cp2"].text(manifest), advertise, manifest, tmp_path)
    assert texts.manifest_flags(edited)["advertise-address"] == ADDRESSES["cp2"]
