"""`access` warns where the real `kubernetes` package and the real kubectl part ways."""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

import kubernetes
import pytest
import urllib3
from direct import job
from lab.proxies import PASSWORD, USER
from lab.workstation import document

RULE = "operator-python-client"


def access(operator):
    done = job(operator.lab, "access", {"apiwire_timeout": 20}, inventory={"all": {}})
    assert done.rc == 0 and PASSWORD not in json.dumps(done.report), done.output
    return done


def package_user(operator):
    """Whom the API server takes the package for. Variables apply as kubernetes.core applies them."""
    loaded, given = kubernetes.client.Configuration(), os.environ.get
    kubernetes.config.load_kube_config(given("KUBECONFIG"), given("K8S_AUTH_CONTEXT"), loaded, False, operator.home)
    loaded.proxy = given("K8S_AUTH_PROXY", loaded.proxy)
    loaded.no_proxy = given("K8S_AUTH_NO_PROXY", loaded.no_proxy)
    if login := given("K8S_AUTH_PROXY_HEADERS_PROXY_BASIC_AUTH"):
        loaded.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
    pool = kubernetes.client.rest.RESTClientObject(loaded).pool_manager
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    url = f"{loaded.host}/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return pool.request("POST", url, json=review, retries=False, timeout=20).json()["status"]["userInfo"]["username"]


def follow(operator, monkeypatch, words):
    (finding,) = access(operator).findings(RULE, "warning")
    assert words in finding["cause"]
    for step in finding["steps"]:
        for word in shlex.split(step["command"] or "")[1:]:
            monkeypatch.setenv(*word.split("=", 1))
        if "PROXY_BASIC_AUTH" in step["text"]:
            monkeypatch.setenv("K8S_AUTH_PROXY_HEADERS_PROXY_BASIC_AUTH", f"{USER}:{PASSWORD}")
    assert access(operator).findings(RULE) == []


def test_several_files_give_another_context(operator, monkeypatch):
    staging = operator.save("staging", document(operator.cluster(), operator.user("tester"), "staging"))
    prod = document(operator.cluster(), operator.user("admin"), "prod")
    files = os.pathsep.join([staging, operator.save("prod", prod)])
    monkeypatch.setenv("KUBECONFIG", files)
    assert (operator.whoami(files)["username"], package_user(operator)) == ("tester", "admin")
    follow(operator, monkeypatch, "takes the context 'prod'")
    assert package_user(operator) == "tester"

    monkeypatch.delenv("K8S_AUTH_CONTEXT")
    operator.save("prod", {**prod, "current-context": "staging"})
    assert access(operator).findings() == []
    # As `kubectl config unset current-context` leaves it.
    operator.save("prod", {**prod, "current-context": ""})
    with pytest.raises(kubernetes.config.ConfigException):
        package_user(operator)
    follow(operator, monkeypatch, "takes no context")
    assert package_user(operator) == "tester"

    operator.save("prod", "")
    assert "prod file is empty" in access(operator).findings(RULE)[0]["cause"]


def test_no_proxy_overrides_proxy_url(operator, monkeypatch, http_proxy):
    monkeypatch.setenv("KUBECONFIG", operator.kubeconfig(proxy_url=http_proxy.url()))
    monkeypatch.setenv("NO_PROXY", operator.lab.lb_host)
    before = http_proxy.tunnels()
    assert (package_user(operator), http_proxy.tunnels()) == ("alice", before)
    follow(operator, monkeypatch, "connects directly, where kubectl connects through")
    before = http_proxy.tunnels()
    assert (package_user(operator), http_proxy.tunnels()) == ("alice", before + 1)


def test_the_proxys_login_is_dropped_and_loopback_is_proxied(operator, monkeypatch, http_proxy):
    monkeypatch.setenv("KUBECONFIG", operator.kubeconfig(proxy_url=http_proxy.url()))
    with pytest.raises(urllib3.exceptions.ProxyError):
        package_user(operator)
    follow(operator, monkeypatch, "drops the login")
    assert package_user(operator) == "alice"

    operator.kubeconfig()
    monkeypatch.setenv("HTTPS_PROXY", f"http://{operator.lab.lb_host}:{operator.lab.reserve_port()}")
    with pytest.raises(urllib3.exceptions.ProxyError):
        package_user(operator)
    follow(operator, monkeypatch, "where kubectl connects directly")
    assert package_user(operator) == "alice"


def test_asking_runs_no_plugin_and_leaves_no_file(operator, monkeypatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    kubeconfig = Path(operator.kubeconfig(operator.plugin({"token": operator.token("plugin")})))
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    before = kubeconfig.read_text()
    assert access(operator).findings() == []
    assert (len(operator.plugin_calls()), os.listdir(scratch), kubeconfig.read_text()) == (1, [], before)

    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert "where kubernetes.core would connect" in [gap["subject"] for gap in access(operator).report["out_of_scope"]]
