"""The readers against the programs that read the same files. None of these commands opens a connection."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils import _scan
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.module_utils._files import apply_edits, encode
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import Address
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats import kubeadm, kubeconfig
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.proxy_config import set_upstreams
from lab.collection import CHECKOUT
from lab.programs import find_programs
from unit.formats.corpus import (
    CA,
    PLACE,
    PROXIES,
    YAML,
    b64,
    every_form,
    forms,
    load,
    masked,
    proxy_forms,
    read,
    sample,
)

SERVER = "    server: https://lb.example.test:8443\n"


@pytest.fixture
def run(tmp_path):
    def run(text, *command):
        (tmp_path / "file").write_bytes(encode(text))
        return subprocess.run([*command, tmp_path / "file"], capture_output=True, text=True, cwd=tmp_path)

    return run


@pytest.fixture
def kubectl_server(run):
    command = [find_programs() / "kubectl", "config", "view", "--minify", "-o", "jsonpath={..server}", "--kubeconfig"]
    return lambda text: run(text, *command).stdout


def test_kubectl_finds_the_new_server_in_every_form(kubectl_server):
    for form, text in forms("admin.conf", 3).items():
        after = apply_edits(text, kubeconfig.set_server(mask(text), PLACE, "https://[2001:db8::1]:443"))
        assert kubectl_server(after) == "https://[2001:db8::1]:443", form


def test_only_a_kubeconfigs_first_document_counts(kubectl_server):
    text = sample("admin.conf") + "---\n" + sample("admin.conf").replace("lb.example", "other.example")
    assert [kubectl_server(text)] == [read("admin.conf", mask(text)).server] == _scan.values(text, "server")


@pytest.mark.parametrize(
    ("old", "new", "kubectl_finds"),
    [
        (SERVER, SERVER + "    <<: {server: other}\n", "other"),
        (SERVER, SERVER + "    server: other\n", "other"),
        (SERVER, "    server: ' lb '\n", " lb "),
        ("server:", "Server:", ""),
        ("apiVersion: v1", "---\n---\napiVersion: v1", ""),
        ("apiVersion: v1", "apiVersion: v2", ""),
        ("users:\n", "users:\n- name: a\n- name: a\n", ""),
        ("users:\n", "users:\n- name: 1\n", ""),
        (b64(CA), f"{b64(CA)[:64]} {b64(CA)[64:]}", ""),
    ],
    ids=["late-merge", "twice", "spaces", "case", "empty-first", "version", "same-name", "number", "folded"],
)
def test_what_kubectl_reads_otherwise_than_it_looks_is_refused(kubectl_server, old, new, kubectl_finds):
    text = sample("admin.conf").replace(old, new)
    assert kubectl_server(text) == kubectl_finds
    with pytest.raises(InputError):
        read("admin.conf", mask(text))


@pytest.mark.parametrize("name", ["kubeadm-v1beta3.yaml", "kubeadm-v1beta4.yaml"])
@pytest.mark.parametrize("form", ["clean", "notepad", "flow-leaves", "json", "anchors", "merges"])
def test_kubeadm_reads_our_changes(run, name, form):
    text = forms(name)[form]
    text = apply_edits(text, kubeadm.set_endpoint(mask(text), PLACE, "[2001:db8::1]:443"))
    text = apply_edits(text, kubeadm.change_sans(mask(text), PLACE, ["::1", "*.example.test"], ["old.example.test"]))
    text = apply_edits(text, kubeadm.set_api_server_arg(mask(text), PLACE, "v", "2"))
    result = run(text, find_programs() / "kubeadm", "config", "migrate", "--old-config")
    assert result.returncode == 0, result.stderr
    cluster = load(result.stdout)[1]
    assert cluster["controlPlaneEndpoint"] == "[2001:db8::1]:443"
    assert cluster["apiServer"]["certSANs"] == ["lb.example.test", "192.0.2.11", "::1", "*.example.test"]
    assert {"name": "v", "value": "2"} in cluster["apiServer"]["extraArgs"]


@pytest.fixture(params=PROXIES)
def proxy(request, run, tmp_path):
    """A sample's name, and its program's verdict on a text."""
    name = request.param
    program = shutil.which(name.split(".")[0], path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        pytest.skip(f"the program for {name} is not installed")
    if name == "haproxy.cfg":
        return name, lambda text: run(text.replace("PLANTED-too", ""), program, "-c", "-f")
    stream = Path("/usr/lib/nginx/modules/ngx_stream_module.so")
    settings = f"pid {tmp_path}/pid;" + (f"load_module {stream};" if stream.exists() else "")

    def check(text):
        # nginx's check binds each listener, and its http block would write to the machine's own log.
        text = text[: text.index("http")].replace("127.0.0.1:6443", "unix:a").replace("[::1]:6443", "unix:b")
        return run(text, program, "-t", "-e", "stderr", "-g", settings, "-c")

    return name, check


def test_the_proxy_accepts_new_upstreams_in_every_form(proxy):
    name, check = proxy
    wanted = [Address(host, 6443) for host in ("192.0.2.12", "192.0.2.13", "2001:db8::1", "192.0.2.14")]
    for form, text in proxy_forms(name).items():
        result = check(apply_edits(text, set_upstreams(masked(name, text), PLACE, 6443, wanted)))
        assert result.returncode == 0, (form, result.stderr)


def test_the_proxy_refuses_what_we_do(proxy):
    name, check = proxy
    assert check("\ufeff" + sample(name)).returncode
    assert name == "nginx.conf" or "Missing LF" in check(sample(name).rstrip()).stderr


ON_A_NODE = """
import json, sys
from plugins.module_utils import _mask, _scan
assert sys.version_info[:2] == (3, 8)
print(json.dumps([
    [_mask.mask_proxy_config(text) if is_proxy else _mask.mask(text), _scan.values(text, "server"), _scan.flags(text)]
    for is_proxy, text in json.load(open(sys.argv[1]))
]))
"""


def test_python_3_8_gives_the_same_results(run):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    python = next(pyenv.glob("versions/3.8*/bin/python"), None) or shutil.which("python3.8")
    if not python:
        pytest.skip("Python 3.8 is not installed")
    files = [(name, text) for name in YAML + PROXIES for text in list(every_form(name).values())[::3]]
    request = json.dumps([(name in PROXIES, text) for name, text in files])
    result = run(request, python, "-ISB", "-c", f"import sys; sys.path.insert(0, {str(CHECKOUT)!r}){ON_A_NODE}")
    assert result.returncode == 0, result.stderr
    expected = [[masked(name, text), _scan.values(text, "server"), _scan.flags(text)] for name, text in files]
    assert json.loads(result.stdout) == expected
