"""Every form of a file reads as the clean one does: plain, masked, and on its node."""

from dataclasses import replace

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils import _scan
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask, mask_hosts
from ansible_collections.apiwire.k8s.plugins.module_utils._mask_fields import FLAGS
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import Address
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.hosts_file import read_hosts
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.kubeconfig import Kubeconfig, read_kubeconfig
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.proxy_config import Listener
from unit.formats.corpus import (
    CA,
    CERT,
    KUBECONFIGS,
    MANIFESTS,
    PLACE,
    PROXIES,
    PROXY_FORMS,
    YAML,
    b64,
    every_form,
    forms,
    masked,
    read,
    sample,
)

SERVER = "https://lb.example.test:8443"


def seen(name, text):
    """What the controller makes of a node's file. A masked value is as long as its spelling, which varies."""
    found = read(name, masked(name, text))
    if name in MANIFESTS:
        return replace(found, document={}, flags=unmasked(found.flags), env=unmasked(found.env))
    return replace(found, api_server_args=unmasked(found.api_server_args)) if "kubeadm" in name else found


def unmasked(values):
    return {name: None if "^" in value else value for name, value in values.items()}


@pytest.mark.parametrize("name", YAML + PROXIES)
def test_every_form_reads_as_the_clean_one(name):
    plain, hidden = read(name, sample(name)), seen(name, sample(name))
    for form, text in every_form(name).items():
        assert read(name, text) == plain, form
        assert seen(name, text) == hidden, form


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("admin.conf", Kubeconfig(SERVER, ca_pem=CA, cert_pem=CERT)),
        ("cluster-info.conf", Kubeconfig(SERVER, ca_pem=CA)),
        ("kube-proxy.conf", Kubeconfig(SERVER, ca_path="/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")),
        (
            "several.conf",
            Kubeconfig(SERVER, "kubernetes", ca_path="pki/ca.crt", cert_path="pki/admin.crt", key_path="pki/admin.key"),
        ),
    ],
)
def test_kubeconfig(name, expected):
    assert seen(name, sample(name)) == read(name, sample(name)) == expected


def test_another_context_can_be_chosen():
    text = mask(sample("several.conf"))
    assert read_kubeconfig(text, PLACE).server == SERVER
    assert read_kubeconfig(text, PLACE, "ci@staging") == Kubeconfig(
        "https://staging.example.test", proxy_url=f"http://{'^' * 19}@proxy.example.test:3128", insecure=True
    )
    assert _scan.values(text, "server", "ci@staging") == ["https://staging.example.test"]


@pytest.mark.parametrize("name", ["kubeadm-v1beta3.yaml", "kubeadm-v1beta4.yaml"])
def test_kubeadm(name):
    found = seen(name, sample(name))
    assert found.control_plane_endpoint == "lb.example.test:8443"
    assert found.cert_sans == ["lb.example.test", "192.0.2.11", "old.example.test"]
    assert found.bind_port == 6443
    assert found.api_server_args == {"enable-aggregator-routing": "true", "oidc-client-id": None}


def test_join_configuration():
    found = seen("kubeadm-join.yaml", sample("kubeadm-join.yaml"))
    assert (found.has_cluster, found.discovery_endpoint) == (False, "lb.example.test:8443")


def test_of_the_flags_that_kubeadm_writes_the_listed_ones_keep_their_values():
    text = sample("kube-apiserver.yaml")
    plain, hidden = read("kube-apiserver.yaml", text), seen("kube-apiserver.yaml", text)
    assert hidden.flags == {
        name: value if name in FLAGS or value == "true" else None for name, value in plain.flags.items()
    }
    assert hidden.flags["tls-cert-file"] == "/etc/kubernetes/pki/apiserver.crt"


def test_the_main_container_is_the_one_with_the_pods_name():
    found = seen("kube-vip.yaml", sample("kube-vip.yaml"))
    assert found.flags == {"secure-port": "8443", "api-token": None}
    assert found.env == {"address": "192.0.2.100", "bgp_peers": None, "bgp_peerpass": None, "ALERT_URL": None}


def test_a_repeated_flag_adds_up_only_if_it_is_a_list():
    more = "    - --secure_port=7443\n    - --requestheader-allowed-names=other\n    image:"
    text = sample("kube-apiserver.yaml").replace("    image:", more)
    for flags in (seen("kube-apiserver.yaml", text).flags, _scan.flags(text)):
        assert (flags["secure-port"], flags["requestheader-allowed-names"]) == ("7443", "front-proxy-client,other")


def test_a_certificate_in_a_manifest_does_not_hide_the_rest():
    variable = "    - name: CA\n      value: |\n" + "".join(f"        {line}\n" for line in CA.splitlines())
    found = seen("kube-vip.yaml", sample("kube-vip.yaml").replace("    env:\n", "    env:\n" + variable))
    assert (found.env["CA"], found.env["address"]) == (None, "192.0.2.100")


@pytest.mark.parametrize(
    "bundle", [CA + CERT, f"# Issuer: one\n{CA}\nsubject=two\n{CERT}", (CA + CERT).replace("\n", "\r\n")]
)
def test_bundles(bundle):
    assert seen("admin.conf", sample("admin.conf").replace(b64(CA), b64(bundle))).ca_pem == CA + CERT


@pytest.mark.parametrize("name", PROXIES)
def test_proxy(name):
    upstreams = [Address("192.0.2.11", 6443), Address("192.0.2.12", 6443)]
    assert seen(name, sample(name)) == [Listener([Address("127.0.0.1", 6443), Address("::1", 6443)], upstreams)]


@pytest.mark.parametrize("name", KUBECONFIGS)
def test_a_node_finds_the_same_cluster_and_user(name):
    found = read(name, sample(name))
    expected = {
        "server": found.server,
        "certificate-authority": found.ca_path,
        "certificate-authority-data": found.ca_pem and b64(found.ca_pem),
        "client-certificate-data": found.cert_pem and b64(found.cert_pem),
        "client-key": found.key_path,
    }
    for form, text in forms(name).items():
        for version in (text, mask(text)):
            for key, value in expected.items():
                assert _scan.values(version, key) == ([value] if value else []), (form, key)


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_node_finds_the_same_flags(name):
    expected = read(name, sample(name)).flags
    for form, text in forms(name).items():
        assert _scan.flags(text) == expected, form


@pytest.mark.parametrize("form", ["clean", "crlf", "trailing-spaces", "comments", "latin-1-comment", "tabs"])
def test_hosts_file(form):
    text = PROXY_FORMS[form](sample("hosts") + "2001:DB8:0::1 LB.Example.Test\nnonsense lb\n")
    for version in (text, mask_hosts(text)):
        hosts = read_hosts(version)
        assert hosts["lb.example.test"] == ["192.0.2.100", "2001:db8::1"]
        assert (hosts["lb"], hosts["localhost"]) == (["192.0.2.100"], ["127.0.0.1", "::1"])


def test_a_byte_order_mark_hides_a_hosts_files_first_line_as_it_does_from_a_resolver():
    assert read_hosts("\ufeff192.0.2.1 a\n192.0.2.2 b\n") == {"b": ["192.0.2.2"]}
