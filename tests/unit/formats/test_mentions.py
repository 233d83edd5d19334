"""Addresses in text of any format."""

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._mentions import Known, is_api_setting, join

KNOWN = Known(["10.0.0.1:443", "https://[fd00::1]:6443", "localhost:6443"], ["10.0.0.11:6443"], ["Ext.test"])


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("url: https://10.0.0.1/api", ["10.0.0.1:443"]),
        ("url: http://10.0.0.1/api", []),
        ("url: https://10.0.0.10, https://110.0.0.1, https://10.0.0.1.nip.test, 10.0.0.1:4430", []),
        ("network: 10.0.0.1/24", []),
        ("gateway: 10.0.0.1", ["10.0.0.1"]),
        ("gateway: 10.0.0.1\nport: 53", []),
        ("nfs: 10.0.0.11", []),
        ("targets: [10.0.0.11:2379, 10.0.0.11:6443]", ["10.0.0.11:6443"]),
        ("url: https://[FD00:0::1]:6443", ["[fd00::1]:6443"]),
        ("urls: [fd00::11]:6443 [fd00::1:1]:6443 [1:fd00::1]:6443 [fd00::1]:64430", []),
        ("host: fd00::1\nport: 6443", ["[fd00::1]:6443"]),
        ("host: fd00::1:2\nport: 6443", []),
        ("url: https://127.0.0.1:6443", ["127.0.0.1:6443"]),
        ("apiServer: localhost:8080", []),
        ("apiServerURL: https://ext.test:7443", ["ext.test:7443"]),
        ("KUBERNETES_API_URL: http://10.0.0.11:8001", []),
        ("MASTER_URL: spark://10.0.0.11:7077", []),
        ("homepage: https://ext.test", []),
    ],
)
def test_only_whole_addresses_match(text, addresses):
    assert [join(match.host, match.port) for _, match in KNOWN.find([("settings.yaml", text)])] == addresses


def test_the_names_that_give_an_api_server():
    names = ["kubeAPIServerOverride", "KUBERNETES_SERVICE_HOST", "k8s_api_url", "kube-apiserver-address"]
    others = [
        "server",
        "--master",
        "API_SERVER",
        "REDIS_MASTER",
        "API_URL",
        "K8S_API_TOKEN",
        "kube-dns-host",
        "APISERVER_CA",
    ]
    assert list(filter(is_api_setting, [*names, *others])) == names
