"""Judging, repairing and exporting a kubeconfig. The real kubectl says what works."""

import json
import os
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import ApiwireError
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import parse_server
from ansible_collections.apiwire.k8s.plugins.plugin_utils._client import requests
from ansible_collections.apiwire.k8s.plugins.plugin_utils._client.client import open_client
from ansible_collections.apiwire.k8s.plugins.plugin_utils._client.export import export as export_context
from lab.proxies import PASSWORD
from lab.workstation import document, embedded


def at(kubeconfig):
    return open_client(kubeconfig, None, 20)


def look(kubeconfig, minutes):
    settings = SimpleNamespace(kubeconfig=kubeconfig, context=None, timeout=20, access_minutes=minutes)
    return requests.look_at_kubeconfig(settings)


def repair(kubeconfig, *servers, proxy=None):
    file, _ = requests.repaired(at(kubeconfig), [parse_server(server) for server in servers], proxy)
    if file.fields:
        file.write("run", private=False)
    return file.fields


def export(kubeconfig, path, *servers, name="", proxy=None):
    file, _ = export_context(at(kubeconfig), str(path), name, list(map(parse_server, servers)), proxy, 60)
    if file.fields:
        file.write("run", private=True)
    return file.fields


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def dead(operator):
    return f"https://{operator.lab.lb_host}:{operator.lab.reserve_port()}"


@pytest.fixture
def unnamed(operator):
    return f"https://{operator.lab.other_lb_host}:{operator.lab.lb_port}"


@pytest.fixture
def other_ca(operator):
    return embedded(operator.lab.path("cp1", "/etc/kubernetes/pki/front-proxy-ca.crt").read_text())


def test_the_step_that_fails_is_named(operator, http_proxy, dead, unnamed, other_ca):
    for settings, step in [
        ({}, ""),
        ({"server": None}, "kubeconfig"),
        ({"server": dead}, "connect"),
        ({"server": dead, "user": operator.user(seconds=-9)}, "connect"),
        ({"proxy_url": dead.replace("https", "http")}, "proxy"),
        ({"proxy_url": http_proxy.url(password="wrong")}, "proxy-login"),
        ({"proxy_url": http_proxy.url(), "server": dead}, "tunnel"),
        ({"server": operator.lab.endpoint}, "tls"),
        ({"certificate_authority_data": other_ca}, "certificate"),
        ({"server": unnamed}, "name"),
        ({"user": operator.plugin(command="false")}, "credential"),
        ({"user": operator.user(seconds=-9)}, "authentication"),
        ({"user": {"token": PASSWORD}, "proxy_url": http_proxy.url()}, "authentication"),
        ({"user": {}}, "authentication"),
    ]:
        kubeconfig = operator.kubeconfig(**settings)
        seen = look(kubeconfig, 60)
        assert seen["step"] == step, seen["detail"]
        assert PASSWORD not in json.dumps(seen)
        if settings != {"server": None}:  # kubectl would fall back on localhost:8080, which is not the lab's
            assert (operator.whoami(kubeconfig) or {}).get("username", "") == seen["user"]


def test_a_credential_that_ends_during_the_work_is_noticed(operator):
    operator.lab.kubectl("apply", "--validate=false", "-f", "-", input=json.dumps(ROBOT))
    token = operator.lab.kubectl("create", "token", "robot", "--duration=1h").strip()
    for user, renews in [(operator.user(seconds=3600), False), ({"token": token}, False), (None, True)]:
        kubeconfig = operator.kubeconfig(user or operator.plugin({"token": token}))
        seen = [look(kubeconfig, minutes) for minutes in (30, 90)]
        assert [one["runs_out"] for one in seen] == [False, not renews]
        assert seen[0]["published"]["endpoint"] == operator.lab.endpoint


ROBOT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}


def test_repairing_changes_one_value_in_the_file_that_defines_the_cluster(operator, dead):
    whole = document(operator.cluster(server=dead), operator.user())
    before = "# by hand\n" + yaml.safe_dump({"clusters": whole.pop("clusters")}).replace(dead, f"'{dead}'  # old")
    real, link = Path(operator.save("real", before, 0o640)), operator.home / "link"
    link.symlink_to(real)
    listed = f"{operator.save('config', whole)}:{link}"
    assert operator.whoami(listed) is None
    assert repair(listed, f"127.0.0.1:{operator.lab.reserve_port()}", operator.lab.endpoint)
    assert operator.whoami(listed)
    assert real.read_text() == before.replace(dead, f"https://{operator.lab.endpoint}")
    assert (mode(real), link.is_symlink()) == (0o640, True)
    assert (Path(f"{link}.run.bak").read_text(), mode(f"{link}.run.bak")) == (before, 0o600)


def test_repairing_keeps_each_part_that_works(operator, http_proxy, dead, unnamed):
    endpoint, closed = f"https://{operator.lab.endpoint}", dead.replace("https", "http")
    for settings, proxy, changed in [
        ({"server": unnamed, "tls_server_name": "cp1", "proxy_url": http_proxy.url()}, "", None),
        ({"server": unnamed, "tls_server_name": "kubernetes", "proxy_url": http_proxy.url()}, "", {}),
        ({"server": unnamed}, None, {"tls-server-name": "kubernetes"}),
        ({"tls_server_name": "gone.example.test"}, None, {"tls-server-name": ""}),
        ({"server": operator.lab.endpoint}, None, {"server": endpoint}),
        ({"server": dead, "proxy_url": http_proxy.url(), "tls_server_name": "kubernetes"}, "", {"server": endpoint}),
        ({"proxy_url": closed}, "", {"proxy-url": ""}),
        ({"proxy_url": http_proxy.url(password="old")}, http_proxy.url(), {"proxy-url": http_proxy.url()}),
    ]:
        kubeconfig = operator.kubeconfig(**settings)
        fields = repair(kubeconfig, endpoint, proxy=proxy)
        cluster = yaml.safe_load(Path(kubeconfig).read_text())["clusters"][0]["cluster"]
        assert cluster == {**operator.cluster(**settings), **(changed or {})}
        assert PASSWORD not in json.dumps(fields)
        # Only one of the two backends is named cp1. That is for the cluster to repair, and no reason to move.
        assert changed is None or operator.whoami(kubeconfig), operator.complaint


def test_repairing_refuses_what_it_cannot_prove(operator, dead, other_ca):
    for settings, cause in [
        ({"server": dead, "certificate_authority_data": other_ca}, "certificate is refused"),
        ({"server": dead, "certificate_authority_data": None, "insecure_skip_tls_verify": True}, "nothing can show"),
        ({"proxy_url": dead.replace("https", "http")}, "cannot connect to the proxy"),
    ]:
        with pytest.raises(ApiwireError, match=cause):
            repair(operator.kubeconfig(**settings), operator.lab.endpoint)
    kubeconfig = operator.kubeconfig(server=dead)
    file, _ = requests.repaired(at(kubeconfig), [parse_server(operator.lab.endpoint)], None)
    lock = Path(operator.save("config.lock", ""))
    with pytest.raises(ApiwireError, match=r"config\.lock exists"):
        file.write("run", private=False)
    lock.unlink()
    operator.save("config", "# edited meanwhile")
    with pytest.raises(ApiwireError, match="changed while"):
        file.write("run", private=False)
    assert [(path.name, path.read_text()) for path in operator.home.iterdir()] == [("config", "# edited meanwhile")]


def test_an_export_stands_alone(operator, http_proxy, dead, unnamed, tmp_path_factory):
    certificate, key = operator.pair()
    for name, text in [("ca.crt", operator.ca), ("me.crt", certificate), ("me.key", key)]:
        operator.save(name, text)
    files = {"server": dead, "certificate_authority_data": None, "certificate_authority": "ca.crt"}
    for user in [
        operator.plugin({"token": operator.token("export")}),
        {"client-certificate": "me.crt", "client-key": "me.key"},
    ]:
        path = tmp_path_factory.mktemp("elsewhere") / "new/config"
        source = operator.kubeconfig(user, **files)
        with pytest.raises(ApiwireError, match="No route works"):
            export(source, path, dead)
        assert not path.parent.exists()
        fields = json.dumps(export(source, path, dead, unnamed, proxy=http_proxy.url()))
        assert PASSWORD not in fields and embedded(key)[40:80] not in fields
        before = http_proxy.tunnels()
        assert operator.whoami(str(path)), operator.complaint
        assert (mode(path), http_proxy.tunnels()) == (0o600, before + 1)
        assert export(source, path, unnamed) == {}


def test_a_merge_keeps_a_route_set_by_hand_and_renews_the_credential(operator, http_proxy, unnamed):
    by_hand = operator.cluster(server=unnamed, tls_server_name="kubernetes", proxy_url=http_proxy.url())
    existing = document(by_hand, operator.user("old", seconds=600))
    path = Path(operator.save("existing", "# mine\n" + yaml.safe_dump(existing), 0o644))
    source, before = operator.kubeconfig(operator.user("new")), path.read_text()
    assert list(export(source, path, operator.lab.endpoint)) == ["user lab"]
    assert operator.whoami(str(path))["username"] == "new"
    assert path.read_text().startswith(before.partition("users:")[0])
    assert (mode(path), Path(f"{path}.run.bak").read_text()) == (0o600, before)
    assert export(operator.kubeconfig(operator.user("newer")), path, operator.lab.endpoint) == {}

    export(source, path, operator.lab.endpoint, name="direct")
    assert operator.whoami(str(path), "--context=direct")["username"] == "newer"
    assert operator.whoami(str(path))["username"] == "new"


def test_a_merge_leaves_what_belongs_to_another_cluster(operator, dead, other_ca):
    source, endpoint = operator.kubeconfig(), operator.lab.endpoint
    foreign = document(operator.cluster(server=dead, certificate_authority_data=other_ca), {"token": "x"})
    with pytest.raises(ApiwireError, match="may be another cluster"):
        export(source, operator.save("existing", foreign), endpoint)
    shared = document(operator.cluster(), {"token": "x"})
    shared["contexts"].append({"name": "prod", "context": {"cluster": "prod", "user": "lab"}})
    with pytest.raises(ApiwireError, match="also that of context 'prod'"):
        export(source, operator.save("existing", shared), endpoint)

    rebuilt = operator.save("existing", json.dumps(document(operator.cluster(certificate_authority_data=other_ca), {})))
    export(source, rebuilt, endpoint)
    assert operator.whoami(rebuilt) and json.loads(Path(rebuilt).read_text())


def test_a_command_in_a_nodes_file_is_not_exported(operator):
    plugin = operator.plugin({"token": "x"})
    text = yaml.safe_dump(document(operator.cluster(), {**operator.user(), **plugin, "tokenFile": "token"}))
    assert set(requests.administrator(text, "cp1", 20).selection.user.value) == set(operator.user())
    with pytest.raises(ApiwireError, match="certificates embedded"):
        requests.administrator(yaml.safe_dump(document(operator.cluster(), plugin)), "cp1", 20)
