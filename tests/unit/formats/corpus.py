"""Sample files, and the ways in which people and tools save them. Every secret in them is one that SECRETS finds."""

import base64
import datetime
import json
import random
import re
from functools import cache
from pathlib import Path

import yaml
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask, mask_proxy_config
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.kubeadm import read_kubeadm
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.kubeconfig import read_kubeconfig
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.manifest import read_manifest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._formats.proxy_config import read_proxy_config
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

KUBECONFIGS = ["admin.conf", "several.conf", "kube-proxy.conf", "cluster-info.conf"]
KUBEADM = ["kubeadm-v1beta3.yaml", "kubeadm-v1beta4.yaml", "kubeadm-join.yaml", "kubeadm-defaults.yaml"]
MANIFESTS = ["kube-apiserver.yaml", "kube-vip.yaml"]
PROXIES = ["nginx.conf", "haproxy.cfg"]
YAML = KUBECONFIGS + KUBEADM + MANIFESTS
PLACE = "w1:/etc/file"

_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
KEY = _KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
).decode()


def b64(text):
    return base64.b64encode(text.encode()).decode()


def certificate(name):
    subject, start = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.datetime(2025, 1, 1)
    builder = x509.CertificateBuilder(subject, subject, _KEY.public_key(), 1, start, start.replace(year=2045))
    return builder.sign(_KEY, None).public_bytes(serialization.Encoding.PEM).decode()


CA, CERT = certificate("kubernetes"), certificate("kubernetes-admin")
SECRETS = re.compile("|".join(map(re.escape, ["PLANTED", "6789abcdef", "e6a2eb85", b64(KEY)[72:84], KEY[56:68]])))


@cache
def sample(name):
    text = (Path(__file__).parent / "samples" / name).read_text()
    return text.replace("CA_DATA", b64(CA)).replace("CERT_DATA", b64(CERT)).replace("KEY_DATA", b64(KEY))


def masked(name, text):
    return mask_proxy_config(text) if name in PROXIES else mask(text)


def read(name, text):
    if name in PROXIES:
        return read_proxy_config(text, PLACE)
    reader = read_kubeconfig if name in KUBECONFIGS else read_kubeadm if name in KUBEADM else read_manifest
    return reader(text, PLACE)


def load(text):
    """PyYAML's reading, as a second opinion."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for document in yaml.load_all(text, loader) if document is not None]


def _dumped(**options):
    return lambda text: yaml.safe_dump_all(load(text), sort_keys=False, **options)


def _json(**options):
    return lambda text: "\n---\n".join(json.dumps(document, **options) for document in load(text))


def _commented(text):
    return "".join(line + ("\n" if line == "---" else " # PLANTED: 'é🔑\n\n# - [\n") for line in text.splitlines())


def _merged(text):
    def merge(value):
        if isinstance(value, list):
            return list(map(merge, value))
        if not isinstance(value, dict) or len(value) < 2:
            return {key: merge(item) for key, item in value.items()} if isinstance(value, dict) else value
        first, *rest = [(key, merge(item)) for key, item in value.items()]
        return {"MERGE": dict([first]), **dict(rest)}

    return yaml.safe_dump_all(map(merge, load(text)), sort_keys=False).replace("MERGE:", "<<:")


FORMS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "comments": _commented,
    "notepad": lambda text: "\ufeff" + _commented(text).replace("\n", "\r\n"),
    "trailing-spaces": lambda text: text.replace("\n", "  \n"),
    "no-last-line-end": str.rstrip,
    "markers": lambda text: f"---\n{text}...\n",
    "tab-after-colon": lambda text: text.replace(": ", ":\t"),
    "wide-indent": _dumped(indent=4),
    "flow": _dumped(default_flow_style=True),
    "flow-leaves": _dumped(default_flow_style=None),
    "json": _json(indent=2),
    "json-tabs": _json(indent="\t"),
    "json-one-line": _json(separators=(",", ":")),
    "anchors": lambda text: re.sub(r"(?m)^[ -]*\w+:(?=\s)", lambda key: f"{key[0]} &a{key.start()}", text),
    "merges": _merged,
}


def restyled(text, seed):
    """The same values, with each node's quotes and layout drawn at random."""
    chance = random.Random(seed)
    documents = list(yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    pending = list(documents)
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            if node.tag.endswith(":str"):
                node.style = chance.choice([None, None, None, "'", '"', "|", ">"])
            continue
        node.flow_style = chance.random() < 0.2
        pending += node.value if isinstance(node, yaml.SequenceNode) else [value for _, value in node.value]
        if isinstance(node, yaml.MappingNode):
            chance.shuffle(node.value)
            for key, _ in node.value:
                key.style = chance.choice([None, None, None, "'", '"'])
    text = yaml.serialize_all(documents, indent=chance.choice([2, 3, 4]), width=chance.choice([30, 80, 999]))
    return FORMS[chance.choice(["clean", "crlf", "bom"])](text)


@cache
def forms(name, random_ones=3):
    text = sample(name)
    found = {form: write(text) for form, write in FORMS.items()}
    return found | {f"seed-{seed}": restyled(text, seed) for seed in range(random_ones)}


PROXY_FORMS = {
    "clean": lambda text: text,
    "crlf": FORMS["crlf"],
    "trailing-spaces": FORMS["trailing-spaces"],
    "comments": lambda text: text.replace("\n", " # PLANTED; server 192.0.2.9:1; } 'é\n\n"),
    "latin-1-comment": lambda text: "# caf\udce9\n" + text,
    "tabs": lambda text: re.sub(" +", "\t", text),
    "no-indent": lambda text: re.sub("(?m)^ +", "", text),
    "quotes": lambda text: re.sub(r"192\.0\.2\.1\d:6443", r'"\g<0>"', text),
}


def proxy_forms(name):
    text = sample(name)
    found = {form: write(text) for form, write in PROXY_FORMS.items()}
    if name == "nginx.conf":
        found["one-line"] = " ".join(re.sub("#.*", "", text).split())
        found["brace-below"] = text.replace(" {", "\n{")
    return found


def every_form(name):
    return proxy_forms(name) if name in PROXIES else forms(name)
