"""The node's side of etcd against real members, judged by etcdctl."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import ApiwireError
from ansible_collections.apiwire.k8s.plugins.module_utils._etcd_actions import ETCD_ACTIONS
from ansible_collections.apiwire.k8s.plugins.module_utils._etcd_backup import save_data
from ansible_collections.apiwire.k8s.plugins.module_utils._etcd_client import Etcd
from ansible_collections.apiwire.k8s.plugins.module_utils._etcd_settings import instance_at
from ansible_collections.apiwire.k8s.plugins.module_utils._etcd_survey import HEALTH, probe_each, survey_etcd
from ansible_collections.apiwire.k8s.plugins.module_utils._layout import Layout
from ansible_collections.apiwire.k8s.plugins.module_utils._probe import run_probe
from lab.etcd import PKI, EtcdHosts
from lab.programs import find_programs
from lab.system import run, wait_for


@pytest.fixture
def hosts(tmp_path):
    """APIWIRE_LAB_ETCD names the program of another release."""
    programs = find_programs()
    program = Path(os.environ.get("APIWIRE_LAB_ETCD", programs / "etcd"))
    with EtcdHosts(tmp_path, program, programs / "etcdctl", ("a", "b", "c")) as hosts:
        hosts.wait_until_healthy()
        hosts.etcdctl("a", "put", "written", "beforehand")
        yield hosts


def layout(hosts, name, seconds=20):
    return Layout({"root": str(hosts.root(name)), "timeout": seconds})


def client(hosts, name):
    return Etcd(instance_at(layout(hosts, name), hosts.data_dir(name)), 20)


def save(hosts, name, label, seconds=20):
    return Path(save_data(client(hosts, name).instance, layout(hosts, name).state_dir, label, seconds))


def check(hosts, name, op, **more):
    ETCD_ACTIONS[op](layout(hosts, name), {"etcd": hosts.data_dir(name), **more})


def test_members_are_read_and_changed(hosts):
    (member,) = survey_etcd(layout(hosts, "a"), {})["members"]
    entries = {entry["name"]: entry for entry in member["membership"]["members"]}
    assert {name: entry["peer_urls"] for name, entry in entries.items()} == hosts.members("a")
    assert f"{entries['a']['id']}, started, a," in hosts.etcdctl("a", "member", "list")
    assert member["status"]["member"] == entries["a"]["id"]
    assert member["status"]["leader"] in {entry["id"] for entry in entries.values()}
    probes = [member["health"], *member["peers"].values()]
    assert [attempt["status"] for probe in probes for attempt in probe["attempts"]] == [200] * 4
    assert "PRIVATE KEY" not in json.dumps(member)
    check(hosts, "a", "etcd_can_spare")

    hosts.move_peer_listener("b")
    wait_for("a leader", lambda: hosts.etcdctl("a", "put", "written", "since"))
    client(hosts, "a").update_member(entries["b"]["id"], [hosts.peer_urls["b"]])
    hosts.wait_until_healthy()
    hosts.stop("c")
    hosts.wait_until_healthy()
    with pytest.raises(ApiwireError, match="Not healthy: c"):
        check(hosts, "a", "etcd_can_spare")
    client(hosts, "a").remove_member(entries["c"]["id"])
    assert hosts.members("a") == {name: [hosts.peer_urls[name]] for name in "ab"}
    check(hosts, "a", "etcd_has_quorum")


def test_the_checks_stop_a_change_that_would_do_harm(hosts):
    urls = [hosts.peer_urls["b"]]
    own, other = ((hosts.root(name) / PKI / "peer.crt").read_text() for name in "bc")
    check(hosts, "a", "etcd_reaches_peer", urls=urls, certificate=own)
    with pytest.raises(ApiwireError, match="leads to another member"):
        check(hosts, "a", "etcd_reaches_peer", urls=urls, certificate=other)
    with pytest.raises(ApiwireError, match="accepts connections again"):
        check(hosts, "a", "etcd_peer_is_gone", urls=urls)

    hosts.stop("b")
    check(hosts, "a", "etcd_peer_is_gone", urls=urls)
    with pytest.raises(ApiwireError, match="cannot be connected to"):
        check(hosts, "a", "etcd_reaches_peer", urls=urls, certificate=own)
    check(hosts, "b", "etcd_has_data")
    shutil.rmtree(hosts.data_dir("b"))
    with pytest.raises(ApiwireError, match="could start as a new and empty cluster"):
        check(hosts, "b", "etcd_has_data")
    manifest = hosts.root("b") / "etc/kubernetes/manifests/etcd.yaml"
    manifest.write_text(manifest.read_text().replace("--unsafe-no-fsync", "--force-new-cluster"))
    with pytest.raises(ApiwireError, match="forces a new cluster"):
        check(hosts, "b", "etcd_has_data")


def test_a_member_that_is_unhealthy_for_a_moment_is_asked_again(hosts):
    hosts.stop("b")
    hosts.stop("c")
    url, pair = hosts.client_urls["a"], [str(hosts.root("a") / PKI / f"server.{part}") for part in ("crt", "key")]
    assert run_probe({"server": url, "pair": pair, "path": HEALTH}, 20)["attempts"][0]["status"] == 503
    with ThreadPoolExecutor() as pool:
        probes = pool.submit(probe_each, [url], pair, HEALTH, 60)
        hosts.start("b")
    assert probes.result()[url]["attempts"][0]["status"] == 200


def test_data_is_saved_with_or_without_a_quorum(hosts, tmp_path):
    def restores(database, *options):
        target = tmp_path / f"restored-{len(list(tmp_path.iterdir()))}"
        run(find_programs() / "etcdctl", "snapshot", "restore", database, f"--data-dir={target}", *options)
        return b"beforehand" in (target / "member/snap/db").read_bytes()

    saved = save(hosts, "a", "with")
    assert restores(saved / "snapshot.db")
    assert stat.S_IMODE(saved.stat().st_mode) == 0o700

    hosts.stop("b")
    hosts.stop("c")
    wait_for("the leader to be lost", lambda: client(hosts, "a").status()["leader"] is None)
    assert restores(save(hosts, "a", "without") / "snapshot.db")

    hosts.stop("a")
    assert restores(save(hosts, "a", "stopped") / "member/snap/db", "--skip-hash-check")

    # Started alone, it serves no client.
    hosts.start("a")
    wait_for("the peer listener", lambda: "membership" in survey_etcd(layout(hosts, "a", 0.5), {})["members"][0])
    assert restores(save(hosts, "a", "waiting", 1) / "member/snap/db", "--skip-hash-check")
    assert sorted(path.name for path in saved.parent.iterdir()) == ["stopped", "waiting", "with", "without"]
