"""No secret survives masking, whatever state its file is in."""

import json
import random

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.module_utils import _scan
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.module_utils._files import decode, encode
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask, mask_hosts, mask_object, mask_proxy_config
from ansible_collections.apiwire.k8s.plugins.module_utils._mask_fields import KNOWN_OBJECTS
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.addons.table import BUILT_IN
from unit.formats.corpus import CA, KEY, PLACE, PROXIES, SECRETS, YAML, b64, every_form, load, masked, read, sample

WITH_SECRETS = ["admin.conf", "several.conf", "kubeadm-v1beta3.yaml", "kubeadm-join.yaml", "kube-vip.yaml", *PROXIES]


def assert_hidden(text, hidden):
    assert len(hidden) == len(text)
    assert not SECRETS.search(hidden), hidden
    hidden.encode()  # It must survive the trip as JSON.


@pytest.mark.parametrize("name", YAML + PROXIES)
def test_every_form(name):
    assert name not in WITH_SECRETS or SECRETS.search(sample(name))
    for text in every_form(name).values():
        assert_hidden(text, masked(name, text))


def damaged(text, chance):
    at = chance.randrange(len(text))
    lines = text.splitlines(keepends=True)
    line = chance.randrange(len(lines))
    return chance.choice(
        [
            text[:at],
            text[:at] + "\0" * 64,
            text[:at] + text[at + 1 :],
            text[:at] + chance.choice(" \t\n:-#'\"{}[],&*|\udcff") + text[at:],
            "".join(lines[:line] + lines[line + 1 :]),
            "".join(lines[: line + 1] + lines[line:]),
        ]
    )


@pytest.mark.parametrize("name", WITH_SECRETS)
def test_a_damaged_file_leaks_nothing_and_is_read_or_refused_by_name(name):
    chance, texts = random.Random(0), list(every_form(name).values())
    for _ in range(100):
        text = damaged(chance.choice(texts), chance)
        hidden = masked(name, text)
        assert_hidden(text, hidden)
        _scan.values(text, "server"), _scan.flags(text)
        for version in (text, hidden):
            try:
                read(name, version)
            except InputError as error:
                assert str(error).startswith(PLACE)
                assert not SECRETS.search(str(error))


@pytest.mark.parametrize("masker", [mask, mask_proxy_config, mask_hosts])
def test_a_file_of_another_kind(masker):
    for text in [
        KEY,
        CA + KEY,
        b64(KEY),
        "PLANTED,admin,1\n",
        "PASSWORD=PLANTED\n",
        *map(sample, [*WITH_SECRETS, "hosts"]),
    ]:
        assert_hidden(text, masker(text))


@pytest.mark.parametrize("masker", [mask, mask_proxy_config, mask_hosts])
def test_binary_and_utf16(masker):
    for data in (random.Random(0).randbytes(4096), sample("several.conf").encode("utf-16")):
        assert encode(decode(data)) == data
        assert not any(map(str.isalnum, masker(decode(data))))


@pytest.mark.parametrize(
    "text",
    [
        "user:\n  token:PLANTED\n",
        "user:\n  password PLANTED\n",
        "user: {token:PLANTED}\n",
        "users:\n- user:\n    PLANTED\n",
        "users:\n- user:\n    <<: {env: [{name: HOST, value: PLANTED}]}\n",
        "token: &PLANTED\n",
        "token: !PLANTED\n",
        "token: *PLANTED\n",
        "password: a #PLANTED\n",
        "token: &t PLANTED\nname: *t\n",
        "name: &t PLANTED\ntoken: *t\n",
        "auth-provider: {config: {name: PLANTED}}\n",
        "server: https://admin:PLANTED/x@lb.example.test\n",
        "server: https://lb.example.test/?token=PLANTED\n",
        "proxy-url: http://PLANTED:1234",
        "url: https://chat.example.test/hooks/PLANTED",
        "env:\n- name: password\n  value: PLANTED\n  name: host\n",
        "unheard-of: PLANTED\n",
        "command: [sh, -c, 'login -p PLANTED']\n",
        "args: [-p, PLANTED]\n",
        "kind: Secret\ndata: {server: PLANTED}\n",
        f"certificate-authority-data: {b64(CA + KEY)}\n",
        f"client-certificate-data: {b64(KEY.replace('PRIVATE KEY', 'CERTIFICATE'))}\n",
        f"client-key: {b64(KEY)}\n",
    ],
    ids=lambda text: text[:40],
)
def test_secrets_in_odd_places(text):
    hidden = mask(text)
    assert_hidden(text, hidden)
    assert not any(word in hidden for word in text.split() if len(word) > 64)


@pytest.mark.parametrize(
    "text",
    [
        "clusters: [{cluster: {server: 'https://rancher.example.test/k8s/clusters/c-m-4x7k2p9q'}}]",
        "current-context: arn:aws:eks:eu-west-1:111122223333:cluster/private-prod",
        "current-context: default/api-example-test:6443/kube:admin",
        "users: [{user: {client-key: /home/ann@example.test/.kube/key.pem}}]",
        "apiServer: {extraArgs: {service-account-issuer: 'https://oidc.example.test/id/0A1B2C3D4E5F60718293A4B5'}}",
        "apiServer: {extraArgs: [{name: advertise-address, value: 192.0.2.1}], certSANs: ['*.example.test', '::1']}",
        "{certificatesDir: /etc/kubernetes/ssl, certificateValidityPeriod: 87600h0m0s}",
        "spec: {containers: [{env: [{name: NO_PROXY, value: '10.96.0.0/12,.svc,.cluster.local,[::1]'}]}]}",
        "spec: {containers: [{args: ['--advertise-address=$(IP)', '--secure-port=$(PORT)']}]}",
        "spec: {hostNetwork: true, dnsPolicy: ClusterFirst, hostAliases: [{ip: 127.0.0.1, hostnames: [kubernetes]}]}",
    ],
    ids=lambda text: text[-40:],
)
def test_what_a_check_reads_is_kept(text):
    assert mask(text) == text


def container_with(name, value):
    words = ["backup", f"--{name}={value}", f"--{name}", value]
    return {"name": "main", "command": words, "env": [{"name": name, "value": value}], "workingDir": value}


def everywhere(name, value):
    """What leaves a node of a manifest, a kubeadm configuration and an add-on's objects that hold this setting."""
    pod = {"containers": [container_with(name, value)], "initContainers": [container_with(name, value)]}
    files = [
        {"kind": "Pod", "metadata": {"annotations": {name: value}}, "spec": pod},
        {"apiServer": {"extraArgs": {name: value}}, "etcd": {"local": {"extraArgs": {name: value}}}},
        {"apiServer": {"extraArgs": [{"name": name, "value": value}], "extraEnvs": [{"name": name, "value": value}]}},
    ]
    objects = [{"spec": {"template": {"spec": pod}}}, {"spec": pod}, {"data": {name: value}}]
    asked = [["data"], ["spec", "containers"], ["spec", "template", "spec", "containers", "env"]]
    return mask(yaml.safe_dump_all(files)) + json.dumps([mask_object(objects), mask_object(objects, asked)])


@pytest.mark.parametrize("name", ["user", "config", "UPLOAD_PATH", "bgp_peerpass", "DB_HOST", "url", "mode", "image"])
def test_a_value_that_no_check_reads_is_masked_whatever_it_looks_like(name):
    for value in [
        "Correct.Horse",
        "admin:2024",
        "48213",
        "/etc/hunter2",
        "192.0.2.77",
        "https://a.test",
        "10m",
        "word",
    ]:
        assert value not in everywhere(name, value)


@pytest.mark.parametrize("name", ["master", "kubeconfig", "secure-port", "address", "HTTPS_PROXY", "k8s-api-server"])
def test_a_login_is_masked_in_a_field_that_a_check_reads(name):
    for value in ["https://u:PLANTED@lb.example.test/x", "u:PLANTED@lb.example.test", "https://lb.test/?t=PLANTED"]:
        assert "PLANTED" not in everywhere(name, value)


def test_a_query_gets_the_fields_that_it_names_and_no_others():
    found = {"metadata": {"annotations": {"a": "PLANTED", "b": "kept"}}, "status": {"replicas": 123456, "c": "PLANTED"}}
    hidden = mask_object(found, [["metadata", "annotations", "b"], ["status", "replicas"]])
    assert hidden == json.loads(json.dumps(found).replace("PLANTED", "^" * 7))


def test_an_extra_location_sees_addresses_under_any_name_that_suggests_no_secret():
    data = {"api": "lb.example.test", "API_PORT": "6443", "config": sample("cluster-info.conf")}
    secrets = {"db_pass": "Correct.Horse", "store": "sftp://u:PLANTED@store.example.test", "greeting": "PLANTED"}
    hidden = mask_object({"data": data | secrets}, [["data"]], any_address=True)["data"]
    assert hidden == data | {name: "^" * len(value) for name, value in secrets.items()}


def test_no_built_in_add_on_is_taken_for_an_extra_location():
    assert {location.name for location in BUILT_IN} <= KNOWN_OBJECTS


def test_two_manifests_mean_the_same_only_if_their_masked_values_are_alike():
    text = sample("kube-vip.yaml")
    other = text.replace("PLANTED-pass", "PLANTED-ssap")
    assert mask(text) == mask(other)
    assert _scan.meaning(other) != _scan.meaning(text) == _scan.meaning("# A copy\n" + yaml.safe_dump(load(text)[0]))


def test_a_lost_quote_does_not_turn_a_secret_into_a_directive():
    text = sample("nginx.conf").replace('"Bearer', "Bearer")
    assert_hidden(text, mask_proxy_config(text))


def test_objects():
    config_map = {
        "kind": "ConfigMap",
        "data": {"kubeconfig": sample("admin.conf"), "ca": CA, "jws-kubeconfig-abcdef": "PLANTED"},
    }
    objects = [config_map, {"kind": "Secret", "data": {"server": "PLANTED"}}, *load(sample("kube-vip.yaml"))]
    hidden = mask_object(objects)
    assert not SECRETS.search(json.dumps(hidden))
    assert read("admin.conf", hidden[0]["data"]["kubeconfig"]) == read("admin.conf", sample("admin.conf"))
    assert hidden[2]["spec"]["containers"][1]["env"][0] == {"name": "address", "value": "192.0.2.100"}
