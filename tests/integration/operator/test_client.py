"""The controller's client and the real kubectl, given the same files, against a real API server."""

import json
import os
import tempfile
import time
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import ApiwireError
from ansible_collections.apiwire.k8s.plugins.plugin_utils._client.client import authority, open_api
from lab.proxies import PASSWORD, tls_front
from lab.workstation import document, embedded


def whoami(api):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]["userInfo"]


def both_accept(operator, kubeconfig, context=None):
    theirs = operator.whoami(kubeconfig, *(["--context", context] if context else []))
    assert whoami(open_api(kubeconfig, context, 20)) == theirs, operator.complaint
    return theirs["username"]


def both_refuse(operator, kubeconfig, cause):
    assert operator.whoami(kubeconfig) is None
    with pytest.raises(ApiwireError, match=cause) as caught:
        whoami(open_api(kubeconfig, None, 20))
    assert PASSWORD not in str(caught.value)


def test_the_first_file_to_set_a_value_wins(operator, monkeypatch):
    first = document(operator.cluster(), operator.user("first"), "a")
    del first["clusters"]
    second = document(operator.cluster(), operator.user("second"), "b")
    shadowed = document(operator.cluster(), {"as": "nobody", **operator.user("shadowed")}, "a")
    paths = [
        operator.save(name, content) for name, content in [("0", ""), ("1", first), ("2", second), ("3", shadowed)]
    ]
    listed = os.pathsep.join([str(operator.home / "absent"), "", os.devnull, *paths])
    assert both_accept(operator, listed) == "first"
    assert both_accept(operator, listed, "b") == "second"
    operator.save(".kube/config", second)
    assert whoami(open_api(None, None, 20))["username"] == "second"
    monkeypatch.setenv("KUBECONFIG", listed)
    assert whoami(open_api(None, None, 20))["username"] == "first"
    assert authority(None, None) == operator.ca


def test_paths_are_relative_to_the_file_that_holds_them(operator):
    certificate, key = operator.pair()
    for name, text in [("a/ca.crt", operator.ca), ("b/pki/me.crt", certificate), ("me.key", key)]:
        operator.save(name, text)
    cluster = operator.cluster(certificate_authority_data=None, certificate_authority="ca.crt")
    whole = document(cluster, {"client-certificate": "pki/me.crt", "client-key": "../me.key"})
    users = operator.save("elsewhere/users", json.dumps({"users": whole.pop("users")}))
    (operator.home / "b/link").symlink_to(users)
    assert both_accept(operator, f"{operator.save('a/config', whole)}:{operator.home / 'b/link'}") == "alice"


def test_credentials_take_the_same_precedence(operator):
    inline, filed, plugged = (operator.token(name) for name in ("inline", "infile", "plugin"))
    operator.save("token", f"{filed}\n")
    certificate, key = operator.pair("bob")
    oidc = {"name": "oidc", "config": {"id-token": inline, "idp-issuer-url": "https://127.0.0.1:1", "client-id": "x"}}
    for user, expected in [
        ({"token": inline}, "system:bootstrap:inline"),
        ({"tokenFile": "token"}, "system:bootstrap:infile"),
        ({"token": inline, "tokenFile": "token"}, "system:bootstrap:infile"),
        ({"token": inline, **operator.user()}, "alice"),
        (operator.plugin({"token": plugged}), "system:bootstrap:plugin"),
        ({"token": inline, **operator.plugin({"token": plugged})}, "system:bootstrap:inline"),
        ({**operator.user(), **operator.plugin({"token": plugged})}, "alice"),
        ({**operator.user(), "as": "zoë", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["1", "2"]}}, "zoë"),
    ]:
        assert both_accept(operator, operator.kubeconfig(user)) == expected
    user = operator.plugin({"clientCertificateData": certificate, "clientKeyData": key}, provideClusterInfo=True)
    assert both_accept(operator, operator.kubeconfig(user, tls_server_name="kubernetes")) == "bob"
    theirs, ours = operator.plugin_calls()
    assert ours == theirs
    assert whoami(open_api(operator.kubeconfig({"auth-provider": oidc}), None, 20))["username"].endswith("inline")


def test_the_name_and_the_ca_are_verified(operator):
    lab = operator.lab
    unnamed = f"https://{lab.other_lb_host}:{lab.lb_port}"
    both_refuse(operator, operator.kubeconfig(server=unnamed), "mismatch")
    assert both_accept(operator, operator.kubeconfig(server=unnamed, tls_server_name="kubernetes")) == "alice"
    # This is the certificate's CN, and kubeadm puts it in no SAN.
    both_refuse(operator, operator.kubeconfig(tls_server_name="kube-apiserver"), "mismatch")
    other = lab.path("cp1", "/etc/kubernetes/pki/front-proxy-ca.crt").read_text()
    both_refuse(operator, operator.kubeconfig(certificate_authority_data=embedded(other)), "certificate is refused")
    both_refuse(operator, operator.kubeconfig(certificate_authority_data=None), "certificate is refused")
    assert both_accept(operator, operator.kubeconfig(certificate_authority_data=embedded(other + operator.ca)))


def test_a_token_never_goes_to_an_unverified_server(operator):
    insecure = {"certificate_authority_data": None, "insecure_skip_tls_verify": True}
    assert both_accept(operator, operator.kubeconfig(**insecure)) == "alice"
    assert authority(operator.kubeconfig(**insecure), None) is None
    with pytest.raises(ApiwireError, match="never sent to a server that is not verified"):
        whoami(open_api(operator.kubeconfig({"token": "secret"}, **insecure), None, 20))
    assert open_api(operator.kubeconfig({"token": "secret"}, server="http://127.0.0.1:1"), None, 20).headers() == {}


def test_what_kubectl_refuses_is_refused_with_the_cause(operator):
    user, whole = operator.user(), document(operator.cluster(), operator.user())
    for settings, cause in [
        ({"certificate_authority": operator.save("ca.crt", operator.ca)}, "both certificate-authority and"),
        ({"insecure_skip_tls_verify": True}, "both a CA and insecure"),
        ({"certificate_authority_data": "AAAA"}, "not a PEM certificate"),
        ({"certificate_authority_data": None, "certificate_authority": "gone.crt"}, "gone.crt, which cannot be read"),
        ({"proxy_url": f"socks4://u:{PASSWORD}@127.0.0.1:1"}, "one of these schemes"),
        ({"proxy_url": f"http://u:1/{PASSWORD}@127.0.0.1:1"}, "percent-encoded"),
        ({"server": operator.lab.endpoint}, "HTTP 400|dropping"),
        ({"user": {**user, "client-key-data": operator.user()["client-key-data"]}}, "not that of its certificate"),
        ({"user": {"client-certificate-data": user["client-certificate-data"]}}, "no client-key"),
        ({"user": operator.user(seconds=-60)}, "HTTP 401"),
        ({"user": {"token": f"{PASSWORD}\nx"}}, "line break"),
        ({"user": operator.plugin({}, command="no-such-plugin", installHint="Ask IT.")}, "cannot run.*Ask IT"),
        ({"user": operator.plugin({}, interactiveMode="Always")}, "needs a terminal"),
        ({"user": operator.plugin({}, interactiveMode="")}, "interactiveMode must be"),
        ({"user": operator.plugin({}, args=["v2"])}, "did not print an ExecCredential"),
        ({"user": operator.plugin({})}, "neither a token nor"),
    ]:
        both_refuse(operator, operator.kubeconfig(**settings), cause)
    both_refuse(operator, operator.save("config", {**whole, "users": whole["users"] * 2}), "a second user named")
    both_refuse(operator, operator.save("config", {**whole, "current-context": "gone"}), "no context named 'gone'")
    both_refuse(operator, operator.save("config", f"users: [{{token: '{PASSWORD}"), "not valid YAML")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_proxy_url(operator, http_proxy, socks_proxy, monkeypatch, scheme):
    proxy = http_proxy if scheme == "http" else socks_proxy
    monkeypatch.setenv("NO_PROXY", "*")
    before = proxy.tunnels()
    kubeconfig = operator.kubeconfig(proxy_url=proxy.url(scheme, PASSWORD.replace("-", "%2D")))
    assert operator.whoami(kubeconfig, env={"NO_PROXY": "*"}) == whoami(open_api(kubeconfig, None, 20))
    assert proxy.tunnels() == before + 2
    both_refuse(operator, operator.kubeconfig(proxy_url=proxy.url(scheme, "wrong")), "refused the user name")
    both_refuse(operator, operator.kubeconfig(proxy_url=proxy.url(scheme, None)), "needs a user name")
    closed = f"127.0.0.1:{operator.lab.reserve_port()}"
    both_refuse(operator, operator.kubeconfig(proxy_url=proxy.url(scheme), server=f"https://{closed}"), "did not conn")
    both_refuse(operator, operator.kubeconfig(proxy_url=f"{scheme}://{closed}"), "cannot connect to the proxy")


def test_an_https_proxy(operator, http_proxy):
    lab = operator.lab
    pem = "".join(lab.path("cp1", f"/etc/kubernetes/pki/apiserver.{part}").read_text() for part in ("crt", "key"))
    before = http_proxy.tunnels()
    with tls_front(operator.home, f"{lab.lb_host}:{lab.reserve_port()}", pem, http_proxy.address) as front:
        kubeconfig = operator.kubeconfig(proxy_url=front.url("https"))
        assert both_accept(operator, kubeconfig) == "alice"
        assert len(open_api(kubeconfig, None, 20).request("GET", "/openapi/v3/api/v1")["paths"]) > 50
    assert http_proxy.tunnels() == before + 3


def test_a_path_in_the_server_comes_before_the_request(operator):
    kubeconfig = operator.kubeconfig(server=f"https://{operator.lab.endpoint}/api/v1/")
    assert open_api(kubeconfig, None, 20).request("GET", "/namespaces/default")["kind"] == "Namespace"


def test_a_refused_token_is_replaced_once(operator):
    good = operator.token("second")
    api = open_api(operator.kubeconfig(operator.plugin({"token": "revoked"}, {"token": good})), None, 20)
    assert [whoami(api)["username"] for _ in range(3)] == ["system:bootstrap:second"] * 3
    assert len(operator.plugin_calls()) == 2

    operator.save("token", "revoked")
    api = open_api(operator.kubeconfig({"tokenFile": "token"}), None, 20)
    with pytest.raises(ApiwireError, match="HTTP 401"):
        whoami(api)
    operator.save("token", good)
    assert whoami(api)["username"] == "system:bootstrap:second"


def test_a_certificate_is_renewed_when_it_ends_and_no_key_is_written(operator, tmp_path_factory, monkeypatch):
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    pairs = [operator.pair("early", 3), operator.pair("late")]
    user = operator.plugin(*({"clientCertificateData": crt, "clientKeyData": key} for crt, key in pairs))
    api = open_api(operator.kubeconfig(user), None, 20)
    api.headers()
    time.sleep(3)
    api.headers()
    assert len(operator.plugin_calls()) >= 2  # before any request was refused
    assert whoami(api)["username"] == "late"
    assert not list(temporary.iterdir())


def test_a_plugin_that_fails_or_hangs_stops_the_request(operator):
    script = f"echo 'Run: sso login. token={PASSWORD}' >&2; exit 3"
    with pytest.raises(ApiwireError, match=r"exited with 3: Run: sso login. \[hidden\]$"):
        whoami(open_api(operator.kubeconfig(operator.plugin(command="sh", args=["-c", script])), None, 20))
    script = f"sleep 600 & echo $! >{operator.home}/child; wait"
    with pytest.raises(ApiwireError, match="no answer within 3 s"):
        whoami(open_api(operator.kubeconfig(operator.plugin(command="sh", args=["-c", script])), None, 0.5))
    child = Path(f"/proc/{(operator.home / 'child').read_text().strip()}/cwd")
    operator.lab.wait_for("the plugin's child to end", lambda: not child.exists())
