"""Nodes whose address has changed: which address is the new one, the steps to it, and what follows from it."""

import re
import subprocess

import pytest
import yaml
from snapshots import pki, texts
from snapshots.etcd import as_a_service, stacked
from snapshots.readings import survey
from snapshots.shapes import ADDRESSES, CLOSED, CLUSTER_INFO, CP1, ENDPOINT, KUBE_PROXY, NOWHERE, kubeadm, kubespray
from snapshots.table import error, fault

RULE = "node-address-changed"
NEW = {name: address.replace("192.0.2.", "192.0.2.1") for name, address in ADDRESSES.items()}
ELSEWHERE = "198.51.100.7"
DEVICES = {"192.0.2.0/24": "eth0", "198.51.100.0/24": "eth1", "203.0.113.0/24": "docker0"}


def describe_network(_, host, spec):
    networks = {address.rpartition(".")[0] + ".0/24" for address in host.interfaces if "." in address}
    return {"routes": [{"network": network, "device": DEVICES[network], "direct": True} for network in networks]}


def moved(cluster, hosts, *more):
    for host in hosts.split():
        cluster.set(host, interfaces=[NEW[host], *more])
        if "etcd" in cluster[host].processes:
            cluster.stop(host, "etcd", "apiserver")
    return cluster.answer("network", describe_network)


def stopped_kubelet(cluster, host):
    def with_node_ips(cluster, node, request):
        return {**survey(cluster, node, request), "node_ips": [node.address] if node.name == host else []}

    return cluster.stop(host, "kubelet").answer("survey", with_node_ips)


def lost(host, new=None):
    return error(RULE, ADDRESSES[host], host, found=new or NEW[host])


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
        "a kubelet has exited for want of its address",
        lambda: stopped_kubelet(moved(kubeadm(), "w1"), "w1"),
        lost("w1"),
        resembles=["process-not-running"],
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


def finding_of(cluster):
    return next(finding for finding in cluster.verify()["findings"] if finding["rule"] == RULE)


def outline(cluster):
    return [step["text"].partition(".")[0] for step in finding_of(cluster)["steps"]]


IN_PLACE = (
    "stop the control plane and copy its files",
    "write the new address",
    "issue the certificates that name its address",
)


def test_one_of_several_has_its_member_changed_by_another_before_it_starts():
    assert outline(moved(stacked(), "cp3"))[:5] == [
        *(f"On cp3, {text}" for text in IN_PLACE),
        "On cp1, give etcd's member cp3 its new peer URL",
        "On cp3, start the kubelet",
    ]


def test_the_only_one_changes_its_own_member_and_takes_the_endpoint_along():
    cluster = stacked(1)
    for host, client in (("cp1", "admin"), ("w1", "kubelet")):
        cluster.point(host, client, CP1)
    assert outline(moved(cluster, "cp1"))[3:5] == [
        "On cp1, start the kubelet",
        "On cp1, give etcd's member cp1 its new peer URL",
    ]
    assert finding_of(cluster)["steps"][-1]["command"].endswith(f"repair -e apiwire_endpoint={NEW['cp1']}:6443")


def test_kubesprays_inventory_is_told_too():
    assert "in the inventory" in finding_of(moved(kubespray(), "w1"))["steps"][-1]["text"]


WITHOUT_STEPS = {
    "only with a quorum": every_node,
    "this run's hosts": lambda: moved(stacked(), "cp3").limit("cp3"),
    "with kubespray": lambda: moved(as_a_service("cp1 e2 e3"), "cp1"),
    "have your CA issue": lambda: moved(stacked(), "cp3").remove("cp3", f"{texts.PKI}/etcd/ca.key"),
    "--node-ip to 2001:db8::121": ipv6,
}


@pytest.mark.parametrize(("fix", "build"), WITHOUT_STEPS.items(), ids=WITHOUT_STEPS)
def test_no_steps_are_given_that_would_not_work(fix, build):
    finding = finding_of(build())
    assert (fix in finding["fix"], finding["steps"]) == (True, []), finding


def test_all_that_fails_with_every_node_has_one_cause():
    report = every_node().verify()
    assert [(cause["rule"], bool(cause["consequences"])) for cause in report["causes"]] == [(RULE, True)]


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


def run_on(text, command, path, directory):
    """A step's command, on a file with this text in place of the node's."""
    file = directory / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    subprocess.run(["sh", "-ec", re.sub(" /(?=etc/|var/)", f" {directory}/", command)], check=True)
    return file.read_text()


def test_only_the_address_itself_is_replaced(tmp_path):
    command = finding_of(moved(kubeadm(), "w1"))["steps"][0]["command"].partition(" && ")[0]
    text = "--node-ip={0} NO_PROXY=192.0.2.210,{0}\n--service-account-issuer=https://192.0.2.21:6443\n"
    path = "/var/lib/kubelet/kubeadm-flags.env"
    assert run_on(text.format(ADDRESSES["w1"]), command, path, tmp_path) == text.format(NEW["w1"])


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
