"""An edit that is worked out on masked text changes one value of the real text, and nothing else."""

import json
import random
import re

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.module_utils._files import apply_edits
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask, mask_hosts
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import Address
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats import kubeadm, kubeconfig, manifest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.hosts_file import read_hosts, set_host
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.proxy_config import set_upstreams
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.yaml_text import change_list, set_scalar
from unit.formats.corpus import (
    CA,
    CERT,
    KEY,
    PLACE,
    PROXIES,
    b64,
    forms,
    load,
    masked,
    proxy_forms,
    read,
    restyled,
    sample,
)

URL, ENDPOINT = "https://[2001:db8::1]:443", "[2001:db8::1]:443"
SANS = ["lb.example.test", "192.0.2.11", "::1", "*.example.test"]
MAIN = (0, "spec", "containers")
# The sample, the change, and the one path that takes a new value. A path that ends in None appends.
CHANGES = [
    ("admin.conf", kubeconfig.set_server, [URL], (0, "clusters", 0, "cluster", "server"), URL),
    ("several.conf", kubeconfig.set_server, [URL], (0, "clusters", 1, "cluster", "server"), URL),
    (
        "cluster-info.conf",
        kubeconfig.set_ca,
        [CERT],
        (0, "clusters", 0, "cluster", "certificate-authority-data"),
        b64(CERT),
    ),
    ("kubeadm-v1beta4.yaml", kubeadm.set_endpoint, [ENDPOINT], (1, "controlPlaneEndpoint"), ENDPOINT),
    ("kubeadm-defaults.yaml", kubeadm.set_endpoint, [ENDPOINT], (1, "controlPlaneEndpoint"), ENDPOINT),
    ("kubeadm-v1beta3.yaml", kubeadm.change_sans, [SANS, ["OLD.example.test."]], (1, "apiServer", "certSANs"), SANS),
    ("kubeadm-defaults.yaml", kubeadm.change_sans, [SANS], (1, "apiServer", "certSANs"), SANS),
    (
        "kubeadm-v1beta3.yaml",
        kubeadm.set_api_server_arg,
        ["secure-port", "2"],
        (1, "apiServer", "extraArgs", "secure-port"),
        "2",
    ),
    (
        "kubeadm-v1beta4.yaml",
        kubeadm.set_api_server_arg,
        ["secure-port", "2"],
        (1, "apiServer", "extraArgs", None),
        {"name": "secure-port", "value": "2"},
    ),
    (
        "kubeadm-join.yaml",
        kubeadm.set_discovery_endpoint,
        [ENDPOINT],
        (0, "discovery", "bootstrapToken", "apiServerEndpoint"),
        ENDPOINT,
    ),
    (
        "kube-apiserver.yaml",
        manifest.set_flag,
        ["advertise-address", "::1"],
        (*MAIN, 0, "command", 1),
        "--advertise-address=::1",
    ),
    ("kube-vip.yaml", manifest.set_flag, ["secure-port", "443"], (*MAIN, 1, "args", 2), "443"),
    ("kube-vip.yaml", manifest.set_flag, ["master", "lb"], (*MAIN, 1, "args", None), "--master=lb"),
]


def put(documents, path, value):
    holder = documents
    for step in path[:-1]:
        holder = holder[step]
    if path[-1] is None:
        holder.append(value)
    else:
        holder[path[-1]] = value
    return documents


@pytest.mark.parametrize(
    ("name", "change", "args", "path", "value"), CHANGES, ids=[f"{c[0]}-{c[1].__name__}" for c in CHANGES]
)
def test_a_change_in_every_form(name, change, args, path, value):
    expected = put(load(sample(name)), path, value)
    for form, text in forms(name).items():
        after = apply_edits(text, change(mask(text), PLACE, *args))
        assert load(after) == expected, form
        assert change(mask(after), PLACE, *args) == [], form
        assert after.startswith("\ufeff") == text.startswith("\ufeff"), form
        if "\r\n" in text:
            assert not re.search(r"(?<!\r)\n|\r(?!\n)", after), form
        if form.startswith("json"):
            assert [json.loads(part) for part in after.split("\n---\n")] == expected, form
        if change is not kubeadm.change_sans:
            assert after.count("#") == text.count("#"), form


def test_a_new_server_takes_the_place_of_the_old_and_no_other_character_moves():
    for form, text in forms("several.conf", 0).items():
        after = apply_edits(text, kubeconfig.set_server(mask(text), PLACE, "https://new.example.test:443"))
        assert after == text.replace("lb.example.test:8443", "new.example.test:443"), form


@pytest.mark.parametrize("spelling", ["https://LB.example.test.:443/", "HTTPS://lb.example.test"])
def test_another_spelling_of_the_server_is_left_alone(spelling):
    text = sample("admin.conf").replace("https://lb.example.test:8443", spelling)
    assert kubeconfig.set_server(mask(text), PLACE, "https://lb.example.test:443") == []


@pytest.mark.parametrize(
    "broken", ["", "lb.example.test:8443", "'https://lb.example.test:8443 '", "https://lb.example.test:844x", "null"]
)
def test_a_server_that_cannot_be_read_can_be_repaired(broken):
    text = sample("admin.conf").replace("https://lb.example.test:8443", broken)
    after = apply_edits(text, kubeconfig.set_server(mask(text), PLACE, "https://lb.example.test:8443"))
    assert load(after) == load(sample("admin.conf"))


AWKWARD = [
    *(
        "",
        " ",
        "a",
        "a b",
        "a: b",
        "a #b",
        "-",
        "- a",
        "--a=b,c",
        "*a",
        "&a",
        "!a",
        "%a",
        "@a",
        "[a]",
        "{a}",
        "a,b",
        "a:",
    ),
    *("'", '"', "\\", "a\nb", "a\n", "\t", "é🔑", "~", "null", "no", "On", "1", "1.5", "1e3", "0x1f", "1_0.5_5", "017"),
    *("1:30", "::1", "2001:0:0:0:0:0:0:1", "2026-01-02", "2026-01-02T03:04:05Z", "<<", "=", "---", "|", 7, True),
]


def random_value(chance, depth):
    if depth == 0 or chance.random() < 0.3:
        return chance.choice([*AWKWARD, None])
    items = [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return items if chance.random() < 0.5 else {f"k{index}": item for index, item in enumerate(items)}


def places(value, path=()):
    yield path, value
    steps = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, item in steps:
        yield from places(item, (*path, step))


@pytest.mark.parametrize("seeds", range(0, 400, 200))
def test_random_edits_of_random_documents(seeds):
    for seed in range(seeds, seeds + 200):
        chance = random.Random(seed)
        document = {key: random_value(chance, 3) for key in "ab"}
        text = restyled(json.dumps(document, ensure_ascii=False), seed)
        path, old = chance.choice(list(places(document)))
        if isinstance(old, list):
            add = chance.sample(AWKWARD, chance.randrange(3))
            remove = {index for index in range(len(old)) if chance.random() < 0.4}
            value = [item for index, item in enumerate(old) if index not in remove] + add
            edits = change_list(text, PLACE, path, add, remove)
        else:
            path, value = (*path, "new") if isinstance(old, dict) else path, chance.choice(AWKWARD)
            edits = set_scalar(text, PLACE, path, value)
        assert load(apply_edits(text, edits)) == put([document], (0, *path), value), seed


def test_a_value_that_an_anchor_shares_is_refused_but_an_alias_is_replaced():
    text = "a: &x one\nb: *x\n"
    assert apply_edits(text, set_scalar(text, PLACE, ["b"], "two")) == "a: &x one\nb: two\n"
    with pytest.raises(InputError, match="cannot change a: other values would change too"):
        set_scalar(text, PLACE, ["a"], "two")


def test_a_value_that_is_merged_from_an_anchor_is_overridden():
    text = "a: &x {k: one}\nb:\n  <<: *x\n"
    assert apply_edits(text, set_scalar(text, PLACE, ["b", "k"], "two")) == text + "  k: two\n"


def test_a_masked_value_is_never_written():
    with pytest.raises(InputError, match=f"{PLACE}: cannot change args: that would write a masked value"):
        change_list(mask("a: &x [--token=PLANTED]\nargs: *x\n"), PLACE, ["args"], ["--v=2"])


def test_a_key_is_not_taken_as_a_ca():
    with pytest.raises(InputError, match="certificates and nothing else"):
        kubeconfig.set_ca(sample("admin.conf"), PLACE, CA + KEY)


@pytest.mark.parametrize("name", PROXIES)
def test_random_upstreams(name):
    chance = random.Random(0)
    pool = [
        Address(host, 6443) for host in ("192.0.2.11", "192.0.2.12", "192.0.2.13", "2001:db8::1", "cp.example.test")
    ]

    def rest(text):
        return re.sub(r"server\s+(\S+\s+)?\S+:6443[^;#\n]*;?([ \t]*#.*)?|\s", "", text)

    for form, text in proxy_forms(name).items():
        for _ in range(4):
            upstreams = chance.sample(pool, chance.randint(1, 5))
            after = apply_edits(text, set_upstreams(masked(name, text), PLACE, 6443, upstreams))
            assert sorted(read(name, after)[0].upstreams) == sorted(upstreams), form
            assert rest(after) == rest(text), form
            assert len(re.findall(r"max_fails=2|check-ssl\sverify\snone", after)) == len(upstreams), form
            assert set_upstreams(masked(name, after), PLACE, 6443, upstreams) == [], form


def test_random_hosts_files():
    chance = random.Random(0)
    addresses, names = ["192.0.2.1", "192.0.2.2", "2001:db8::1"], ["lb", "LB", "a", "b"]
    for _ in range(300):
        lines = [
            chance.choice(["", " ", "#", "\ufeff"])
            + chance.choice(" \t").join([chance.choice(addresses), *chance.sample(names, chance.randrange(3))])
            + chance.choice(["", " ", " # note"])
            for _ in range(chance.randrange(5))
        ]
        text = chance.choice(["\n", "\r\n"]).join(lines + chance.choice([[], [""]]))
        after = apply_edits(text, set_host(mask_hosts(text), "lb", "192.0.2.1"))
        assert read_hosts(after) == read_hosts(text) | {"lb": ["192.0.2.1"]}, text
        assert after.count("# note") == text.count("# note"), text
        assert set_host(mask_hosts(after), "lb", "192.0.2.1") == [], text
