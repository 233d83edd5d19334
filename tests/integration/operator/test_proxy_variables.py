"""HTTPS_PROXY and NO_PROXY, compared with the real kubectl.

kubectl runs in a network namespace with no interface up, so it reaches nothing, and its error shows where it went.
"""

import subprocess

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import parse_server
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.proxy_variables import choose_proxy
from lab.programs import find_programs

NAME, V4, V6 = "api.k8s.example.test:6443", "192.0.2.10:6443", "[2001:db8::a]:6443"
PROXY = {"HTTPS_PROXY": "http://127.0.0.9:3128"}
EXEMPTIONS = {
    NAME: (
        ["*", "example.test", ".example.test", "*.example.test", "x, EXAMPLE.test:6443 ", "api.k8s.example.test"],
        ["ample.test", "example.test:443", ".api.k8s.example.test", "api.*", "x example.test", "192.0.2.0/24"],
    ),
    V4: (["192.0.2.10", "192.0.2.10:6443", "192.0.2.77/24"], ["192.0.2.10:443", ".10", "192.0.2.*", "192.0.2.0/29"]),
    V6: (["2001:DB8:0::a", "[2001:db8::a]:6443", "2001:db8::/64"], ["[2001:db8::a]", "0.0.0.0/0"]),
}
CASES = [
    *((server, {**PROXY, "NO_PROXY": text}, None) for server, (texts, _) in EXEMPTIONS.items() for text in texts),
    *((server, {**PROXY, "NO_PROXY": text}, 3128) for server, (_, texts) in EXEMPTIONS.items() for text in texts),
    ("localhost:6443", PROXY, None),
    ("127.0.0.2:6443", PROXY, None),
    (NAME, {**PROXY, "https_proxy": "http://127.0.0.9:1"}, 3128),
    (NAME, {"HTTPS_PROXY": "", "https_proxy": "127.0.0.9:8080"}, 8080),
    (NAME, {"HTTPS_PROXY": "socks5h://127.0.0.9"}, 1080),
    (NAME, {"HTTP_PROXY": "http://127.0.0.9:1", "ALL_PROXY": "http://127.0.0.9:1"}, None),
    (NAME, {**PROXY, "no_proxy": "example.test"}, None),
    (NAME, {**PROXY, "NO_PROXY": "other.test", "no_proxy": "example.test"}, 3128),
]


@pytest.mark.parametrize(("server", "variables", "port"), CASES)
def test_the_same_proxy_is_chosen(server, variables, port, tmp_path):
    proxy = choose_proxy(parse_server(server), "", variables)
    assert (proxy and proxy.address.port) == port

    kubectl = [find_programs() / "kubectl", f"--server=https://{server}", "--token=x", "get", "--raw=/api"]
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "GODEBUG": "netdns=go", **variables}
    error = subprocess.run(["unshare", "-rn", *kubectl], env=environment, capture_output=True, text=True).stderr
    assert "dial tcp" in error
    assert f"127.0.0.9:{port}" in error if port else "127.0.0.9" not in error
