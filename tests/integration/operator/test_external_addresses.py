"""A cluster behind NAT, with split name resolution and a proxy, as its operator meets it from outside."""

import json
import os
import stat
from pathlib import Path

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.plugin_utils._client.client import open_api
from lab.base import CLUSTER_INFO, KUBE_PROXY
from lab.proxies import PASSWORD
from lab.sites import INSIDE_NAME, PUBLIC_ADDRESS, PUBLIC_NAME, behind_nat
from lab.system import LabError
from lab.workstation import Operator

NO_NODES = {"all": {"children": {}}}


@pytest.fixture(scope="module")
def sites():
    with behind_nat() as made:
        yield made


@pytest.fixture
def operator(sites, tmp_path):
    return Operator(sites.lab, tmp_path)


def play(operator, job, variables, env=None, **options):
    named = {f"apiwire_{name}": value for name, value in {"timeout": 20, **variables}.items()}
    return operator.lab.playbook(job, named, env={"KUBECONFIG": os.devnull, **(env or {})}, **options)


def external_paths(run):
    return {path["server"]: path["status"] for path in run.report["paths"] if path["client"] == "outside"}


def test_a_private_cluster_through_a_proxy(sites, operator):
    public = f"{PUBLIC_NAME}:{sites.lab.lb_port}"
    assert operator.whoami(operator.kubeconfig(), prefix=sites.outside.prefix) is None
    assert "no such host" in operator.complaint
    kubeconfig = Path(operator.kubeconfig(operator.user(seconds=3600), proxy_url=sites.proxy.url()))
    before = kubeconfig.read_bytes()
    assert operator.whoami(str(kubeconfig), prefix=sites.outside.prefix)

    # Each way of changing the file is offered an address that would work too.
    wishes = {"access_address": public, "access_proxy_url": "none", "access_minutes": 90}
    run = play(operator, "access", {**wishes, "access_mend": True}, {"KUBECONFIG": str(kubeconfig)}, inventory=NO_NODES)
    assert (run.rc, run.changed) == (0, 0), run.output
    assert [finding["rule"] for finding in run.findings()] == ["operator-credential-expiry", "operator-python-client"]
    assert f"Route:    through http://{sites.proxy.address}, from proxy-url" in run.output
    assert run.report["access"]["user"] == "alice"
    exported = play(
        operator, "access", {**wishes, "kubeconfig": kubeconfig, "access_export": kubeconfig}, inventory=NO_NODES
    )
    assert (exported.rc, exported.changed) == (0, 0), exported.output
    assert kubeconfig.read_bytes() == before
    assert PASSWORD not in run.output + json.dumps(run.report)


def test_a_run_outlives_its_token(sites, operator):
    lab = sites.lab
    lab.kubectl("create", "clusterrolebinding", "op", "--clusterrole=cluster-admin", "--group=system:bootstrappers")
    lasting, brief = operator.token("later1"), operator.token("brief1", 5)
    # The plugin does not say when a token ends, so only a 401 can reveal it.
    kubeconfig = Path(
        operator.kubeconfig(operator.plugin({"token": brief}, {"token": lasting}), proxy_url=sites.proxy.url())
    )
    api = open_api(str(kubeconfig), None, 20)

    def has_renewed():
        assert api.request("GET", "/api/v1/namespaces/default")["kind"] == "Namespace"
        return len(operator.plugin_calls()) == 2

    sites.outside.call(lab.wait_for, "the first token to run out", has_renewed, 120, 1)

    operator.plugin({"token": brief}, {"token": lasting})
    before, tunnels = kubeconfig.read_bytes(), sites.proxy.tunnels()
    run = play(operator, "verify", {"kubeconfig": kubeconfig, "external_endpoints": [lab.endpoint]}, inventory=NO_NODES)
    assert run.rc == 0, run.output
    assert run.report["api"]["server"] == f"https://{lab.endpoint}"
    assert external_paths(run) == {f"https://{lab.endpoint}": "ok"}
    assert len(operator.plugin_calls()) >= 2 and sites.proxy.tunnels() > tunnels
    assert kubeconfig.read_bytes() == before
    assert lasting not in run.output + json.dumps(run.report)


def test_proxy_variables_serve_too(sites, operator):
    variables = {"HTTPS_PROXY": sites.proxy.url(), "NO_PROXY": PUBLIC_NAME}
    assert operator.whoami(operator.kubeconfig(), env=variables, prefix=sites.outside.prefix)
    run = play(operator, "access", {"kubeconfig": operator.kubeconfig()}, variables, inventory=NO_NODES)
    assert (run.rc, run.report["access"]["proxy_source"]) == (0, "HTTPS_PROXY"), run.output
    assert ["drops the login" in finding["cause"] for finding in run.findings()] == [True]


def test_a_public_name_for_a_cluster_behind_nat(sites, operator):
    lab, public = sites.lab, [f"{host}:{sites.lab.lb_port}" for host in (PUBLIC_NAME, PUBLIC_ADDRESS)]
    with pytest.raises(LabError):
        sites.inside.run("getent", "hosts", PUBLIC_NAME)
    kubeconfig = operator.kubeconfig(server=f"https://{public[0]}")
    assert operator.whoami(kubeconfig, prefix=sites.outside.prefix) is None
    assert "x509: certificate is valid for" in operator.complaint

    def copies():
        files = {path: path.read_text() for node in lab.nodes for path in lab.path(node).rglob("*.conf")}
        return files, [lab.configmap(*where[:2])["data"][where[2]] for where in (KUBE_PROXY, CLUSTER_INFO)]

    before = copies()
    run = play(operator, "repair", {"external_endpoints": public})
    assert (run.rc, run.findings(severity="error")) == (0, []), run.output
    assert external_paths(run) == {f"https://{address}": "ok" for address in public}
    for address in public:
        assert operator.whoami(kubeconfig, f"--server=https://{address}", prefix=sites.outside.prefix)
    assert copies() == before and all(INSIDE_NAME in text for text in before[1])

    path = operator.home / "new/config"
    variables = {"external_endpoints": public, "access_from": "cp1", "access_export": path}
    run = play(operator, "access", variables, diff=True, args=["-vvvv"])
    assert (run.rc, run.findings()) == (0, []), run.output
    written = yaml.safe_load(path.read_text())
    assert set(written["clusters"][0]["cluster"]) == {"server", "certificate-authority-data"}
    assert operator.whoami(str(path), prefix=sites.outside.prefix)["username"] == "kubernetes-admin"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert written["users"][0]["user"]["client-key-data"][100:160] not in run.output
    assert '"content"' not in run.output  # slurp's result
