"""etcd on hosts of its own beside the light lab, judged by etcdctl."""

import json

import pki
import pytest
from direct import job, job_until
from lab.etcd import EtcdHosts, can_add_a_member
from lab.system import LabError, wait_for
from support import failing

BOTH = {"apiwire_also_repair": "etcd-member-dead,etcd-peer-url"}


@pytest.fixture
def etcd(light, tmp_path):
    with EtcdHosts(tmp_path, light.programs / "etcd", light.programs / "etcdctl", ("a", "b", "c")) as hosts:
        hosts.wait_until_healthy()
        hosts.etcdctl("a", "put", "written", "beforehand")
        yield hosts


def inventory(light, etcd, names):
    inventory = light.inventory()
    inventory["all"]["children"]["etcd"] = {"hosts": {name: {"apiwire_root": str(etcd.root(name))} for name in names}}
    return inventory


def repair_until(light, hosts, title):
    """Kill a repair before the round that has this in its title."""
    run = job_until(lambda now: title in now, light, "repair", BOTH, inventory=hosts)
    assert run is None, run.output


def test_the_member_list_is_corrected_on_request_and_after_any_kill(light, etcd):
    def etcdctl(*arguments):
        return etcd.etcdctl("a", *arguments)

    etcd.move_peer_listener("b")
    etcd.stop("c")
    etcd.wait_until_healthy()
    hosts, stale = inventory(light, etcd, "ab"), etcd.members("a")
    unused = f"https://127.0.0.1:{light.reserve_port()}"
    assert not can_add_a_member(etcdctl, unused)

    unasked = job(light, "repair", inventory=hosts)
    assert sorted(failing(unasked)) == [("etcd-member-dead",), ("etcd-peer-url", "b")], unasked.output
    planned = job(light, "repair", BOTH, inventory=hosts, check=True)
    assert [change["status"] for change in planned.report["changes"]] == ["planned"] * 3, planned.output
    for title in ("verifies in full", "Save etcd's data"):
        repair_until(light, hosts, title)
    assert etcd.members("a") == stale and not list(etcd.directory.rglob("snapshot.db"))

    repair_until(light, hosts, "Examine the nodes again")
    resumed = job(light, "repair", BOTH, inventory=hosts)
    assert (resumed.rc, resumed.changed, resumed.findings()) == (0, 0, []), resumed.output
    right = {name: [etcd.peer_urls[name]] for name in "ab"}
    assert etcd.members("b") == right
    assert etcdctl("get", "written", "--print-value-only") == "beforehand\n"
    (snapshot,) = etcd.directory.rglob("snapshot.db")
    assert json.loads(etcdctl("snapshot", "status", snapshot, "-w", "json"))["totalKey"] > 0

    refused = job(light, "rollback", inventory=hosts)
    assert "Nothing was changed: etcd member" in refused.report["error"]
    assert etcd.members("a") == right
    wait_for("etcd to take a member", lambda: can_add_a_member(etcdctl, unused))


@pytest.mark.long
def test_a_corrected_peer_url_is_rolled_back_by_force_and_nothing_changes_without_a_quorum(light, etcd):
    hosts, stale = inventory(light, etcd, "abc"), etcd.members("a")
    etcd.move_peer_listener("b")
    etcd.wait_until_healthy()
    repaired = job(light, "repair", BOTH, inventory=hosts)
    assert repaired.rc == 0 and etcd.members("a")["b"] == [etcd.peer_urls["b"]], repaired.output
    undone = job(light, "rollback", {"apiwire_force": True}, inventory=hosts)
    assert undone.rc == 0 and etcd.members("a") == stale, undone.output

    etcd.stop("b")
    etcd.stop("c")
    wait_for("the leader to be lost", lambda: "no leader" in etcd.etcdctl("a", "endpoint", "status"))
    stuck = job(light, "repair", BOTH, inventory=inventory(light, etcd, "a"))
    assert ("etcd-no-quorum", "a") in failing(stuck), stuck.output
    assert "etcd has no quorum, so its member list cannot be changed" in stuck.findings("etcd-member-dead")[0]["fix"]
    assert (stuck.changed, etcd.members("a")) == (0, stale)


@pytest.mark.long
def test_the_steps_end_a_full_database_s_alarm(light, etcd):
    hosts, files = inventory(light, etcd, "abc"), etcd.root("a") / "etc/kubernetes/pki/etcd"
    member = json.loads(etcd.etcdctl("a", "endpoint", "status", "-w", "json"))[0]["Status"]["header"]["member_id"]
    alarm = json.dumps({"action": "ACTIVATE", "memberID": str(member), "alarm": "NOSPACE"})
    tls = ["--cacert", files / "ca.crt", "--cert", files / "server.crt", "--key", files / "server.key"]
    light.run("cp1", "curl", "-fsS", *tls, "-d", alarm, f"{etcd.client_urls['a']}/v3/maintenance/alarm")
    with pytest.raises(LabError, match="database space exceeded"):
        etcd.etcdctl("a", "put", "written", "since")

    found = job(light, "verify", inventory=hosts)
    assert failing(found) == [("etcd-unhealthy", "a", "b", "c")], found.output
    for step in found.findings()[0]["steps"]:
        light.run("cp1", "sh", "-c", step["command"])
    etcd.etcdctl("a", "put", "written", "since")
    assert job(light, "verify", inventory=hosts).findings() == []


def with_the_api_alone(light):
    variables = {"apiwire_kubeconfig": str(light.path("cp1", "/etc/kubernetes/admin.conf")), "apiwire_timeout": 60}
    run = job(light, "verify", variables, inventory={"all": {}}, limit=["localhost"])
    return run, [path["status"] for path in run.report["paths"] if path["kind"] == "etcd"]


def test_the_api_alone_shows_a_new_connection_to_etcd(light):
    run, statuses = with_the_api_alone(light)
    assert statuses == ["ok"], run.output


@pytest.mark.long
def test_the_api_alone_shows_that_etcd_s_certificate_has_expired(light):
    pki.expire(light, "cp1", f"{pki.PKI}/etcd/server.crt")
    assert light.kubectl("get", "--raw=/readyz/etcd") == "ok"
    run, statuses = with_the_api_alone(light)
    assert (failing(run), statuses) == ([("etcd-unreachable",)], ["unhealthy"]), run.output
