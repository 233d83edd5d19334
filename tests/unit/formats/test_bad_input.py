"""A file that cannot be trusted is refused with its place and the cause, whether or not a node masked it first."""

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils import _scan
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.module_utils._files import apply_edits, decode
from ansible_collections.apiwire.k8s.plugins.module_utils._scan import MAX_SIZE, MAX_VALUES
from unit.formats.corpus import CA, KEY, PLACE, b64, masked, read, sample

ONE_OF_EACH = ["admin.conf", "kubeadm-v1beta4.yaml", "kube-apiserver.yaml", "nginx.conf"]
SERVER = "    server: https://lb.example.test:8443\n"


def assert_refused(name, text, cause):
    for version in (text, masked(name, text)):
        with pytest.raises(InputError, match=f"^{PLACE}.*({cause})"):
            read(name, version)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"\0" * 512, "binary"),
        (b"\x1f\x8b\x08\x1a", "binary"),
        (b"\x1a\x45\xdf\xa3", "binary"),
        ("kind: Config\n".encode("utf-16"), "not saved as UTF-8"),
        (b"<html><body>Bad Gateway</body></html>\n", "of another kind|forwards no TCP port"),
    ],
    ids=["empty", "blank", "zeros", "gzip", "video", "utf-16", "html"],
)
def test_not_a_configuration(name, data, cause):
    assert_refused(name, decode(data), cause)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("admin.conf", SERVER, "\t" + SERVER, "line 5: not valid YAML"),
        ("admin.conf", "clusters:", "\ufeffkind: Config\nclusters:", "line 2: not valid YAML"),
        ("admin.conf", SERVER, SERVER * 2, "line 6: duplicate key 'server'"),
        ("admin.conf", SERVER, SERVER + "    <<: {server: other}\n", "line 6: Kubernetes lets << override"),
        ("admin.conf", SERVER, "", r"clusters\[0\].cluster.server is missing"),
        ("admin.conf", SERVER, "    server: 'https://lb.example.test:8443 '\n", "has a space"),
        ("admin.conf", SERVER, "    server: {{ endpoint }}\n", "a template"),
        ("admin.conf", SERVER, SERVER + "    certificate-authority: /ca.crt\n", "has both"),
        ("admin.conf", SERVER, SERVER + "    insecure-skip-tls-verify: 'true'\n", "without quotes"),
        ("admin.conf", "server:", "Server:", "has Server, which Kubernetes ignores"),
        ("admin.conf", "apiVersion: v1", "apiVersion: v2", "must be v1"),
        ("admin.conf", "apiVersion: v1", "---\n---\napiVersion: v1", "starts with an empty document"),
        ("admin.conf", "current-context: ", "current-context: no-", "no context named"),
        ("admin.conf", b64(CA), b64(CA)[:-9], "authority-data (is not base64|was masked, since it is broken)"),
        ("admin.conf", b64(CA), b64(CA[:200]), "no whole PEM|it is broken"),
        ("admin.conf", b64(CA), f"{b64(CA)[:64]} {b64(CA)[64:]}", "spaces in it"),
        ("admin.conf", f"    client-key-data: {b64(KEY)}\n", "", "no key"),
        ("several.conf", "name: sso", "name: basic", "second user named 'basic'"),
        ("several.conf", "name: sso", "name: 1", "put it in quotes"),
        ("kubeadm-v1beta3.yaml", "v1beta3", "v1beta2", "kubeadm config migrate"),
        ("kubeadm-v1beta3.yaml", "v1beta3", "v1beta4", "a list of names and values in v1beta4"),
        ("kubeadm-v1beta3.yaml", "certSANs", "certSans", "spell it certSANs"),
        ("kubeadm-v1beta3.yaml", "InitConfiguration", "ClusterConfiguration", "twice"),
        ("kubeadm-v1beta3.yaml", "- old.example.test", "- [2001:db8::1]", "needs quotes"),
        ("kubeadm-v1beta3.yaml", "lb.example.test:8443", "' lb.example.test:8443'", "has a space"),
        ("kubeadm-v1beta3.yaml", "bindPort: 6443", "bindPort: 99999", "not a port"),
        ("kube-vip.yaml", "kind: Pod", "kind: DaemonSet", "not a pod's manifest"),
        ("nginx.conf", "10m;", "10m", "line 20: a ; or brace is missing"),
        ("nginx.conf", "proxy_pass    kube_apiserver", "proxy_pass other", "line 18: proxy_pass names no upstream"),
        ("nginx.conf", "error_log", "\ufefferror_log", "byte-order mark"),
        ("haproxy.cfg", "\nbackend kube_api_backend", "\nbackend other", "line 20: this backend is not defined"),
        ("haproxy.cfg", "192.0.2.12:6443", "192.0.2.12:99999", "line 28: '99999' is not a port"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named(name, old, new, cause):
    assert old in sample(name)
    assert_refused(name, sample(name).replace(old, new), cause)


@pytest.mark.parametrize(
    ("name", "up_to"),
    [
        ("admin.conf", "client-key-data:"),
        ("kube-vip.yaml", "  - name: kubeconfig"),
        ("nginx.conf", "10m;\n  }\n"),
        ("haproxy.cfg", "server cp1 192.0.2.11:6443 check check-ssl"),
    ],
)
def test_a_file_that_is_cut_short_does_not_read_as_sound(name, up_to):
    text = sample(name)
    whole = read(name, masked(name, text))
    first = text.index("volumeMounts:\n") + 30 if name == "kube-vip.yaml" else 0
    for end in range(first, text.index(up_to), 7):
        with pytest.raises(InputError, match=PLACE):
            assert read(name, masked(name, text[:end])) == whole


def doubling(start, link):
    return f"a0: &a0 {start}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(28))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("admin.conf", "#" * (MAX_SIZE + 1), "the limit is 4 MiB"),
        ("nginx.conf", "#" * (MAX_SIZE + 1), "the limit is 4 MiB"),
        ("admin.conf", "[" * 100_000, "the limit is 64 levels"),
        ("admin.conf", "- " * 100_000, "the limit is 64 levels"),
        ("admin.conf", doubling("x", "[[[*]]]"), "the limit is 64 levels"),
        ("admin.conf", doubling("x", "[*, *]"), f"the limit is {MAX_VALUES}"),
        ("admin.conf", doubling("{k: v}", "{<<: [*, *]}"), f"the limit is {MAX_VALUES}"),
        ("admin.conf", "[" + "a," * 1_000_000 + "]", f"the limit is {MAX_VALUES}"),
        ("nginx.conf", "a;" * 1_000_000, f"the limit is {MAX_VALUES}"),
        ("admin.conf", "a: &a [*a]", "line 1: (an alias names no anchor|not valid YAML)"),
    ],
    ids=["size", "proxy-size", "flow", "block", "alias-depth", "aliases", "merges", "values", "words", "cycle"],
)
def test_limits(name, text, cause):
    assert_refused(name, text, cause)


def test_a_node_follows_each_merge_once():
    assert _scan.values(doubling("{k: v}", "{<<: [*, *]}") + "clusters: [{cluster: *a28}]", "server") == []


def test_a_node_takes_no_path_that_cannot_be_opened():
    assert _scan.values(sample("several.conf").replace("pki/ca.crt", r'"a\0b"'), "certificate-authority") == []


@pytest.mark.parametrize("edits", [[(0, 2, ""), (1, 3, "")], [(2, 9, "")], [(-1, 0, "")], [(2, 1, "")]])
def test_edits_that_do_not_fit(edits):
    with pytest.raises(InputError, match="overlap, or one lies outside"):
        apply_edits("text", edits)
