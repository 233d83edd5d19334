"""Nodes whose addresses change, judged by the cluster: its Nodes, etcd's members, its data, and a node that joins."""

import contextlib
import json
import os
import re

import manual
import pytest
import yaml
from direct import job, job_until
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from lab.full import renumbering as reshape
from lab.full.renumbering import etcd_members, join_control_plane, renumbering
from lab.full.spray import KubesprayLab
from lab.system import LabError, write
from lab.traffic import traffic
from support import contents, server_of, shared

RULE = "node-address-changed"
MOVE = {"apiwire_also_repair": RULE}
# For a first look at a cluster that is down, where many a probe waits in vain.
BRISK = {"apiwire_timeout": 6}
CONTROL_PLANE = ("cp1", "cp2", "cp3")
BY_HAND = """
systemctl stop kubelet
cd /etc/kubernetes
sed -i 's/{old}/{new}/g; s/{endpoint}/{new}:6443/' *.conf manifests/* /var/lib/kubelet/*.env /etc/lab/kubeadm.yaml
rm pki/apiserver.* pki/etcd/server.* pki/etcd/peer.*
for name in apiserver etcd-server etcd-peer; do kubeadm init phase certs $name --config /etc/lab/kubeadm.yaml; done
"""


class Scene:
    """A lab whose nodes can be renumbered, and what must outlast that."""

    def __init__(self, lab, addresses, etcd_pair):
        self.lab, self.addresses, self._etcd_pair = lab, addresses, etcd_pair
        lab.kubectl("create", "configmap", "earlier", "--from-literal=a=b")
        self.written = lab.kubectl("get", "configmap", "earlier", "-o", "json")
        self.members = set(etcd_members(lab, *etcd_pair))
        self.uids = self._nodes(lambda node: node["metadata"]["uid"])

    def _nodes(self, field):
        nodes = json.loads(self.lab.kubectl("get", "nodes", "-o", "json"))["items"]
        return {node["metadata"]["name"]: field(node) for node in nodes}

    def check(self, expected=None):
        """The same cluster works at the addresses that its nodes have now, with nothing temporary left."""
        lab = self.lab
        expected = {node: lab.address(node) for node in lab.nodes} | (expected or {})
        lab.wait_until_healthy()
        assert self._nodes(lambda node: node["metadata"]["uid"]) == self.uids
        assert self._nodes(lambda node: node["status"]["addresses"][0]["address"]) == expected
        members = etcd_members(lab, *self._etcd_pair)
        assert set(members) == self.members
        for member in members.values():
            address = expected[member["name"].replace("etcd", "cp")]
            assert (member["peerURLs"], member["clientURLs"]) == (
                [f"https://{address}:2380"],
                [f"https://{address}:2379"],
            )
        assert lab.kubectl("get", "configmap", "earlier", "-o", "json") == self.written
        for node in lab.nodes:
            assert re.findall(r"inet (\S+)", lab.run(node, "ip", "-4", "address", "show", "lo")) == ["127.0.0.1/8"]
            assert lab.run(node, "sh", "-c", "busybox pidof python3; true").split() == []

    def check_settled(self, inventory=None):
        run = job(self.lab, "repair", MOVE, inventory=inventory)
        assert (run.rc, run.changed, run.findings(severity="error")) == (0, 0, []), run.output

    def check_join(self, endpoint):
        node = join_control_plane(self.lab, endpoint)
        joined = [member for member in etcd_members(self.lab).values() if member["name"] == node]
        assert [member.get("isLearner", False) for member in joined] == [False]


@pytest.fixture
def scene():
    with contextlib.ExitStack() as stack:
        yield lambda lab, *etcd_pair: Scene(lab, stack.enter_context(renumbering(lab)), etcd_pair)


def move(lab, **options):
    run = job(lab, "repair", MOVE, **options)
    assert (run.rc, run.report["error"]) == (0, None), run.output
    return run


def roll_back(lab, **options):
    run = job(lab, "rollback", **options)
    assert (run.rc, run.report["error"]) == (0, None), run.output


def causes(run):
    return [cause["rule"] for cause in run.report["causes"] if cause["severity"] != "warning"]


def with_addresses(lab, addresses):
    inventory = lab.inventory()
    for group in ("kube_control_plane", "kube_node"):
        for node, variables in inventory["all"]["children"][group]["hosts"].items():
            variables.update({"apiwire_node_address": addresses[node]} if node in addresses else {})
    return inventory


def backups(lab):
    return {node: len(list(lab.path(node).glob("var/lib/apiwire/etcd/*/*"))) for node in lab.control_plane}


@pytest.mark.long
def test_every_control_plane_node_boots_with_a_new_address(full, scene):
    cluster = scene(full)
    cluster.addresses.reboot(*CONTROL_PLANE)
    full.open_port(full.lb_port)
    with pytest.raises(LabError):
        full.kubectl("get", "--raw=/readyz", "--request-timeout=2s")

    run = move(full)
    cluster.check()
    assert backups(full) == dict.fromkeys(CONTROL_PLANE, 1)
    assert f"replace {cluster.addresses.first['cp1']}:6443 with {full.api_server('cp1')}" in " ".join(
        run.output.split()
    )
    cluster.check_settled()
    cluster.check_join(full.endpoint)


@pytest.mark.long
def test_a_move_of_every_node_survives_a_kill_at_every_step_and_one_rollback_undoes_it(full, scene):
    cluster, before, reached = scene(full), contents(full), []
    cluster.addresses.switch(*full.nodes)
    full.open_port(full.lb_port)

    def at_a_new_step(title):
        """From the lock on, each run gets one round further than the last."""
        steps, _, hosts = title.partition(", on ")
        step = hosts if hosts in full.workers else steps.split(";")[0]
        if step not in reached and (hosts or title in ("Examine the nodes again", "Release the lock")):
            reached.append(step)
            return True
        return False

    run = None
    while not run:
        run = job_until(at_a_new_step, full, "repair", {**MOVE, **BRISK})
    assert (run.rc, len(reached) > 7) == (0, True), (reached, run.output)
    cluster.check()

    run = job(full, "rollback", {"apiwire_force": True})
    assert (run.rc, run.changed, "Give it that address first" in run.report["error"]) == (2, 0, True), run.output
    cluster.addresses.switch(*full.nodes)
    full.open_port(full.lb_port)
    roll_back(full, variables=BRISK)
    cluster.check()
    assert contents(full) == before


@pytest.mark.long
def test_the_manual_moves_one_control_plane_node_and_a_worker_and_back(full, scene):
    drop_in = "/etc/systemd/system/kubelet.service.d/proxy.conf"
    write(full.path("w2", drop_in), f"[Service]\nEnvironment=NO_PROXY={full.address('cp3')}\n")
    cluster, before = scene(full), contents(full)
    servers = [full.pids(node, "kube-apiserver") for node in ("cp1", "cp2")]
    verify, preview, repair, rollback = manual.commands("address-change.md")
    cluster.addresses.switch("cp3", "w1")

    run = manual.play(full, verify, BRISK)
    assert causes(run) == [RULE], run.output
    balancer, command, _ = run.findings(RULE)[0]["steps"]
    assert full.api_server("cp3") in balancer["text"] and command["command"].endswith(repair.split()[-1])
    full.open_port(full.lb_port)
    run = manual.play(full, preview, BRISK)
    assert f"+{full.address('cp3')}" in run.output and contents(full) == before, run.output
    run = manual.play(full, repair)
    assert run.rc == 0, run.output
    assert sum(backups(full).values()) == 1
    cluster.check()
    assert [full.pids(node, "kube-apiserver") for node in ("cp1", "cp2")] == servers
    assert f"NO_PROXY={full.address('cp3')}" in full.run("w2", "systemctl", "show", "-p", "Environment", "kubelet")
    cluster.check_settled()

    cluster.addresses.switch("cp3", "w1")
    full.open_port(full.lb_port)
    run = manual.play(full, rollback)
    assert run.rc == 0, run.output
    cluster.check()
    assert contents(full) == before

    cluster.addresses.reboot("cp1")
    full.open_port(full.lb_port)
    move(full)
    cluster.check()
    cluster.check_join(full.endpoint)


@pytest.mark.long
def test_a_planned_change_fails_no_request_and_can_be_rolled_back(full, scene):
    cluster, before, nodes = scene(full), contents(full), ("cp1", "cp2", "cp3", "w1")
    planned = {node: cluster.addresses.other(node) for node in nodes}
    cluster.addresses.add(*nodes)
    move(full, inventory=with_addresses(full, {"cp2": planned["cp2"]}))
    cluster.check({"cp2": planned["cp2"]})
    roll_back(full)
    cluster.check()
    assert contents(full) == before

    with traffic(full) as requests:
        move(full, inventory=with_addresses(full, planned))
    assert requests["failures"] == [] and sum(requests["staying"].values()) > 100
    cluster.addresses.switch(*nodes)
    full.open_port(full.lb_port)
    cluster.check()
    full.wait_for("connections to the old addresses to end", lambda: job(full, "verify").rc == 0, 120)
    cluster.check_settled(with_addresses(full, planned))
    cluster.check_join(full.endpoint)


@pytest.mark.long
@pytest.mark.parametrize("by_name", [False, True], ids=["address", "name"])
def test_the_only_control_plane_node_moves_with_its_endpoint(full, scene, by_name):
    reshape.keep_only_cp1_and_w1(full, full.lb_host if by_name else full.address("cp1"))
    cluster, before = scene(full), contents(full)
    if by_name:
        full.reload_clients(["w1"])
        full.wait_until_healthy()
        cluster.addresses.switch("cp1")
    else:
        full.power_off("w1")
        cluster.addresses.reboot("cp1")
        full.power_on("w1")
    endpoint = f"{full.lb_host if by_name else full.address('cp1')}:{full.bind_port}"
    run = job(full, "repair", BRISK)
    assert (causes(run), run.changed) == ([RULE], 0), run.output

    move(full)
    cluster.check()
    assert server_of(full, "w1") == server_of(full, "cp1", "admin.conf") == f"https://{endpoint}"
    assert all(endpoint in shared(full, place) for place in (KUBEADM_CONFIG, KUBE_PROXY, CLUSTER_INFO))
    cluster.check_settled()
    run = job(full, "rollback", {"apiwire_force": True})
    assert (run.rc, run.changed, "moved the endpoint" in run.report["error"]) == (2, 0, True), run.output

    cluster.addresses.add("cp1")
    roll_back(full)
    assert contents(full) == before
    cluster.addresses.switch("cp1")
    if by_name:
        full.reload_clients()
    cluster.check()
    if not by_name:
        cluster.addresses.reboot("cp1")
        move(full)
        cluster.check_join(endpoint)


@pytest.mark.long
def test_repair_finishes_a_move_of_the_only_control_plane_node_that_was_begun_by_hand(full, scene):
    old = full.address("cp1")
    reshape.keep_only_cp1_and_w1(full, old)
    full.restart_kubelet("w1")
    cluster = scene(full)
    cluster.addresses.switch("cp1")
    new = full.address("cp1")
    full.run("cp1", "sh", "-ec", BY_HAND.format(old=old, new=new, endpoint=full.endpoint))
    full.power_off("cp1")
    full.power_on("cp1")
    full.wait_for("the API", lambda: full.kubectl("get", "--raw=/readyz"), 180, 1)

    run = job(full, "repair", {"apiwire_also_repair": "etcd-peer-url"})
    assert run.rc == 0, run.output
    assert not [change for change in run.report["changes"] if change["subject"].endswith(".crt")]
    cluster.check()
    assert server_of(full, "w1") == f"https://{new}:6443"


@pytest.mark.long
def test_members_that_are_services_move_two_at_once_and_then_one_alone(full, scene):
    cluster = scene(full)
    reshape.run_etcd_as_a_service(full)
    full.cold_boot(wait=False)
    full.wait_for("the API", lambda: full.kubectl("get", "--raw=/readyz"), 180, 1)
    for nodes in (["cp1", "cp2"], ["cp3"]):
        cluster.addresses.switch(*nodes)
        full.open_port(full.lb_port)
        move(full)
        cluster.check()
    manifest = yaml.safe_load(full.path("cp3", f"{reshape.MANIFESTS}/kube-apiserver.yaml").read_text())
    servers = ",".join(f"https://{full.address(node)}:2379" for node in CONTROL_PLANE)
    assert f"--etcd-servers={servers}" in manifest["spec"]["containers"][0]["command"]
    cluster.check_settled()


@pytest.mark.long
def test_a_planned_change_of_members_that_every_api_server_uses_fails_no_request(full, scene):
    cluster, nodes = scene(full), ("cp1", "cp3")
    reshape.run_etcd_as_a_service(full)
    full.cold_boot()
    planned = {node: cluster.addresses.other(node) for node in nodes}
    cluster.addresses.add(*nodes)
    with traffic(full) as requests:
        run = move(full, inventory=with_addresses(full, planned))
    assert requests["failures"] == [] and sum(requests["staying"].values()) > 100
    assert run.findings(RULE) == []
    cluster.addresses.switch(*nodes)
    full.open_port(full.lb_port)
    cluster.check()


@pytest.mark.long
@pytest.mark.lab_shape("kubespray")
@pytest.mark.skipif(not os.environ.get("APIWIRE_LAB_KUBESPRAY"), reason="set APIWIRE_LAB_KUBESPRAY to a checkout")
def test_kubesprays_first_node_and_its_worker_boot_with_new_addresses(full_lab, scene):
    lab = full_lab(cp=2, workers=1, spare=0, kind=KubesprayLab)
    cluster = scene(lab, "cp1", "/etc/ssl/etcd/ssl/admin-cp1.pem")
    cluster.addresses.reboot("cp1", "w1")
    inventory = lab.inventory_file.read_text()
    for node in ("cp1", "w1"):
        address = lab.address(node)
        inventory = inventory.replace(f"={cluster.addresses.first[node]}\n", f"={address} ip={address}\n")
    lab.inventory_file.write_text(inventory)

    run = lab.playbook("repair", {**MOVE, "apiwire_timeout": 10})
    assert run.rc == 0, run.output
    cluster.check()
    lab.check_service()
    run = lab.playbook("repair", {**MOVE, "apiwire_timeout": 10})
    assert (run.rc, run.changed) == (0, 0), run.output
    old = "|".join(re.escape(cluster.addresses.first[node]) for node in ("cp1", "w1"))
    # kubespray's backups, and the file with which it lists images, are read by nothing that runs.
    places = "/etc/kubernetes /etc/etcd.env /etc/nginx/nginx.conf /etc/hosts /root/.kube/config"
    search = f"grep -rIlwE --exclude='*~' --exclude=kubeadm-images.yaml '{old}' {places}; true"
    assert {node: lab.run(node, "sh", "-c", search) for node in lab.nodes} == dict.fromkeys(lab.nodes, "")
