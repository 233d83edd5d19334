"""The fields whose values may leave a node, and their types. A field is listed only because a check reads it.

Each `keep_` function keeps what is of its type, and masks the rest without changing its length. A mapping of fields
applies to each item of a list too.
"""

from __future__ import annotations

import base64
import ipaddress
import re
from functools import lru_cache
from typing import Any

# Not one of YAML's indicators, so a masked scalar is still a scalar, quoted or not.
MASK = "^"
_SECRET_NAME = re.compile(
    r"token|secret|(?<!by)pass(?!through)|credential|private|bearer|cookie|signature|apikey|accesskey|license"
    r"|(?:^|-)(?:keys?|pwd?|pin|psk|otp|auth|salt|jwt|jws|dsn|exec)(?:-|$)"
)
_ADDRESS_NAME = re.compile(
    r"(?:.*-)?(?:(?:api)?servers?|hosts?|hostnames?|address(?:es)?|addr|endpoints?|urls?|masters?|ips?|vip|domain)"
)
_PATH = re.compile(r"(?!.*:.*@)(?!.*://)[\w./@+~:\\ ()$-]{1,1024}")
_WORD = re.compile(r"[\w./@:,=+*'()\[\] -]{1,512}")
_IMAGE = re.compile(r"[\w.-]+(?::\d+)?(?:/[\w.-]+)*(?::[\w.-]+)?(?:@sha\d+:[0-9a-f]+)?")
_NUMBER = re.compile(r"-?\d{1,10}|\$\(\w+\)")
_SWITCH = re.compile(r"[01tf]|yes|no|on|off|strict|partial|disabled|probe|\$\(\w+\)", re.IGNORECASE)
_DURATION = re.compile(r"(?:[\d.]{1,20}(?:[nuµm]?s|[hm])){1,6}")
_BOOTSTRAP_TOKEN = re.compile(r"(?<![a-z0-9.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9.-])")
_BLOB = re.compile(r"[A-Za-z0-9+]{65}|eyJ[\w-]{8}|PRIVATE KEY")
# A slip such as `token:abc` makes one value of a key and its secret.
_RUN_TOGETHER = re.compile(r"(?<![\w/.:@-])(?:token|password|client-key-data|certificateKey)[:=\s]")
# Chat and alerting services put the credential in a URL's path.
_RANDOM_PATH = re.compile(r"[A-Z]|\d[a-z]+\d+[a-z]|\d{6}|[0-9a-f]{8}|[a-z0-9]{32}")
_CONSTANT = re.compile(r"true|false|null|~|", re.IGNORECASE)
_ADDRESS = re.compile(
    r"(?:[\w.-]{1,63}=)?(?:[a-z][a-z0-9]{1,9}://)?(?:\^*@)?"
    r"(?:\[[\w:.%]{2,64}\](?::\d*)?|[0-9a-f.]*:[0-9a-f]*:[0-9a-f:.]*|[\w.*-]*(?::\d*)?|\$\(\w+\)(?::\d+|:\$\(\w+\))?)"
    r"(?:/[\w./:~%-]*)?\^*",
    re.IGNORECASE,
)
_URL = re.compile(r"https?://(?:\[[0-9a-f:.]+\]|[\w.-]+)(?::\d{1,5})?/?", re.IGNORECASE)
_HOST = re.compile(r"localhost|(?:[\w-]{1,63}\.)+[a-z]{2,15}\.?(?::\d{1,5})?|[a-z0-9-]{1,63}:\d{2,5}", re.IGNORECASE)
_CERTIFICATE = re.compile(r"(-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----)")
_LINE = re.compile(r"[^ \t\r\n](?:[^\r\n]*[^ \t\r\n])?")
# A list of words with FLAGS in it; a text that is masked as a FILE; and a part of an API object that is kept as it is.
COMMAND_LINE, DOCUMENT, WHOLE = object(), object(), object()
_OWNERS = ("meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "argocd.argoproj.io/tracking-id")
# The ConfigMaps and workloads whose fields are listed above. Any other is read for apiwire_extra_locations.
KNOWN_OBJECTS = frozenset(
    {"kubeadm-config", "cluster-info", "kube-proxy", "cilium", "cilium-operator", "cilium-config", "canal"}
    | {"calico-node", "calico-typha", "calico-kube-controllers", "tigera-operator", "kubernetes-services-endpoint"}
    | {"kube-flannel", "kube-flannel-ds", "kube-router", "kube-router-cfg", "kube-vip", "kube-vip-ds"}
    | {"konnectivity-agent"}
)


def blank(text: str) -> str:
    """Mask all but the line ends and the spaces around each line, which carry a document's structure."""
    return _LINE.sub(lambda match: MASK * len(match.group()), text)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """One spelling for certSANs, CERT_SANS and --cert-sans."""
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name).lower()).strip("-")


@lru_cache(maxsize=4096)
def suggests_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"private-(?:address|ip)", "", plain_name(name))))


def looks_secret(value: str) -> bool:
    return bool(_BOOTSTRAP_TOKEN.search(value) or _BLOB.search(value) or _RUN_TOGETHER.search(value))


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return b""


def _is_certificate(block: str) -> bool:
    # A certificate is one long sequence that opens with another. A key under the wrong label is not.
    der = _decoded(block.split("-----")[2])
    header = 2 + der[1] - 0x80 if der[:2] in (b"\x30\x81", b"\x30\x82") else 0
    whole = header and int.from_bytes(der[2:header], "big") == len(der) - header
    return bool(whole) and der[header : header + 2] in (b"\x30\x81", b"\x30\x82")


def only_certificates(pem: str) -> str | None:
    """PEM with any remarks masked, or None unless all its blocks are whole certificates."""
    parts = _CERTIFICATE.split(pem)
    if len(parts) == 1 or any("-----" in part for part in parts[::2]) or not all(map(_is_certificate, parts[1::2])):
        return None
    parts[::2] = map(blank, parts[::2])
    return "".join(parts)


def _certificate_data(value: str) -> str | None:
    if "-----" in value:
        return only_certificates(value)
    pem = _decoded(value).decode("latin-1")
    kept = only_certificates(pem)
    if kept is None or kept == pem:
        return kept and value
    encoded = base64.b64encode(kept.encode("latin-1")).decode()
    return encoded if len(encoded) == len(value) else None


def _address(word: str, public_path: bool) -> str:
    if len(word) >= 1024 or not _ADDRESS.fullmatch(word) or looks_secret(word):
        return blank(word)
    path = word.split("://", 1)[-1].partition("/")[2]
    return word if public_path or not _RANDOM_PATH.search(path) else word[: -len(path)] + blank(path)


def _addresses(value: str, public_path: bool = False) -> str:
    """A list of hosts and URLs, without credentials or a query."""
    if "@" in value:
        # A password may hold any character, so it runs to the last @.
        scheme = re.match(r"\s*[A-Za-z0-9]{2,10}://", value)
        start, end = scheme.end() if scheme else 0, value.rindex("@")
        value = value[:start] + MASK * (end - start) + value[end:]
    head = re.split(r"[?#]", value, maxsplit=1)[0]
    parts = re.split(r"([,;\s]+)", head + MASK * (len(value) - len(head)))
    if "," not in value and len([part for part in parts[::2] if part]) > 1:
        plain = all(_is_ip(part) or _HOST.fullmatch(part) or _URL.fullmatch(part) for part in value.split())
        return value if plain else blank(value)
    parts[::2] = [_address(part, public_path) for part in parts[::2]]
    return "".join(parts)


def _is_ip(value: str) -> bool:
    match = re.fullmatch(r"\[([^\]]+)\](?::\d{1,5})?|([\d.]+):\d{1,5}", value)
    try:
        ipaddress.ip_interface((match.group(1) or match.group(2)) if match else value)
    except ValueError:
        return False
    return True


def keep_constant(value: str) -> str:
    """The type of every field that is not listed. A boolean or an empty value tells nothing."""
    return value if _CONSTANT.fullmatch(value.strip()) else blank(value)


def _keep(pattern: re.Pattern[str], value: str) -> str:
    return value if pattern.fullmatch(value.strip()) and not looks_secret(value) else keep_constant(value)


def keep_name(value: str) -> str:
    return _addresses(value) if "://" in value else _keep(_WORD, value)


def keep_path(value: str) -> str:
    return _keep(_PATH, value)


def keep_image(value: str) -> str:
    return _keep(_IMAGE, value)


def keep_number(value: str) -> str:
    return _keep(_NUMBER, value)


def keep_switch(value: str) -> str:
    return _keep(_SWITCH, value)


def keep_duration(value: str) -> str:
    return _keep(_DURATION, value)


def keep_addresses(value: str) -> str:
    return value if _CONSTANT.fullmatch(value.strip()) else _addresses(value)


def keep_urls(value: str) -> str:
    """With their paths, which say which cluster is meant."""
    return value if _CONSTANT.fullmatch(value.strip()) else _addresses(value, public_path=True)


def keep_certificates(value: str) -> str:
    return _certificate_data(value) or keep_constant(value)


def keep_any_address(name: str, value: str) -> str:
    """For an object in apiwire_extra_locations, whose expression may pick any field: a host, a URL or a port."""
    if suggests_secret(name):
        return keep_constant(value)
    bare, key = value.strip(), plain_name(name)
    if _ADDRESS_NAME.fullmatch(key) or _URL.fullmatch(bare) or _HOST.fullmatch(bare) or _is_ip(bare):
        return keep_urls(value) if key == "server" else keep_addresses(value)
    return value if bare.isdecimal() and len(bare) <= 5 else keep_constant(value)


class Settings:
    """Values by name: a mapping, or a list of items that have a `name` and a `value`."""

    def __init__(self, types: dict[str, Any], is_item: bool = False) -> None:
        self.types, self.is_item = types, is_item
        self.item: Settings = self if is_item else Settings(types, is_item=True)


_REFERENCE = {"name": keep_name, "key": keep_name}
_ITEM = {"name": keep_name, "valueFrom": {"configMapKeyRef": _REFERENCE, "fieldRef": {"fieldPath": keep_name}}}


def field_of(fields: Any, key: str, label: str) -> Any:
    """What is listed for one key of a mapping whose `name` is `label`. None if nothing is."""
    if not isinstance(fields, Settings):
        return fields.get(key) if isinstance(fields, dict) else None
    if not fields.is_item:
        return fields.types.get(key)
    return fields.types.get(label) if key == "value" else _ITEM.get(key)


FLAGS: dict[str, Any] = {
    # The API server
    "advertise-address": keep_addresses,
    "bind-address": keep_addresses,
    "secure-port": keep_number,
    "service-cluster-ip-range": keep_addresses,
    "service-account-issuer": keep_urls,
    "api-audiences": keep_urls,
    "enable-aggregator-routing": keep_switch,
    "feature-gates": keep_name,
    "emulated-version": keep_name,
    "egress-selector-config-file": keep_path,
    "encryption-provider-config": keep_path,
    "client-ca-file": keep_path,
    "tls-cert-file": keep_path,
    "tls-sni-cert-key": keep_path,
    "kubelet-client-certificate": keep_path,
    "kubelet-preferred-address-types": keep_name,
    "etcd-servers": keep_addresses,
    "etcd-cafile": keep_path,
    "etcd-certfile": keep_path,
    "proxy-client-cert-file": keep_path,
    "proxy-client-key-file": keep_path,
    "requestheader-allowed-names": keep_name,
    "requestheader-client-ca-file": keep_path,
    "requestheader-username-headers": keep_name,
    # Its clients
    "kubeconfig": keep_path,
    "master": keep_addresses,
    "leader-elect": keep_switch,
    "cluster-cidr": keep_addresses,
    "cloud-provider": keep_name,
    "hostname-override": keep_addresses,
    "node-ip": keep_addresses,
    # etcd
    "cert-file": keep_path,
    "peer-cert-file": keep_path,
    "trusted-ca-file": keep_path,
    "listen-peer-urls": keep_addresses,
    # These show that a certificate's file is in use.
    "oidc-ca-file": keep_path,
    "kubelet-certificate-authority": keep_path,
    "peer-ca-file": keep_path,
    "root-ca-file": keep_path,
    "cluster-signing-cert-file": keep_path,
    "cluster-signing-kubelet-client-cert-file": keep_path,
    "cluster-signing-kubelet-serving-cert-file": keep_path,
    "cluster-signing-kube-apiserver-client-cert-file": keep_path,
    "cluster-signing-legacy-unknown-cert-file": keep_path,
    "peer-trusted-ca-file": keep_path,
    "client-cert-file": keep_path,
    "peer-client-cert-file": keep_path,
    # Add-ons
    "k8s-api-server-urls": keep_addresses,
    "kube-api-url": keep_addresses,
    "proxy-server-host": keep_addresses,
    "proxy-server-port": keep_number,
    "run-service-proxy": keep_switch,
}
PROXY_VARIABLES = dict.fromkeys(("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"), keep_addresses)
_SERVICE = {"KUBERNETES_SERVICE_HOST": keep_addresses, "KUBERNETES_SERVICE_PORT": keep_number}
VARIABLES: dict[str, Any] = {
    **PROXY_VARIABLES,
    **_SERVICE,
    "FELIX_BPFENABLED": keep_switch,
    # kube-vip
    "address": keep_addresses,
    "vip_address": keep_addresses,
    "port": keep_number,
    "kubernetes_addr": keep_addresses,
    "cp_enable": keep_switch,
    "cp_detect": keep_switch,
    "vip_leaderelection": keep_switch,
}
_CONFIGMAP_DATA = {
    **_SERVICE,
    "ClusterConfiguration": DOCUMENT,
    "kubeconfig": DOCUMENT,
    "kubeconfig.conf": DOCUMENT,
    "k8s-api-server": keep_addresses,
    "k8s-api-server-urls": keep_addresses,
    "kube-proxy-replacement": keep_switch,
}

_CONTAINER = {
    "name": keep_name,
    "image": keep_image,
    "command": COMMAND_LINE,
    "args": COMMAND_LINE,
    "env": Settings(VARIABLES),
    "envFrom": {"configMapRef": {"name": keep_name}},
    "volumeMounts": {"name": keep_name, "mountPath": keep_path, "subPath": keep_path},
}
_POD_SPEC = {
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "dnsPolicy": keep_name,
    "hostAliases": {"ip": keep_addresses, "hostnames": keep_addresses},
    "terminationGracePeriodSeconds": keep_number,
    "volumes": {"name": keep_name, "hostPath": {"path": keep_path}, "configMap": {"name": keep_name}},
}
_KUBECONFIG = {
    "current-context": keep_name,
    "contexts": {"name": keep_name, "context": {"cluster": keep_name, "user": keep_name}},
    "clusters": {
        "name": keep_name,
        "cluster": {
            "server": keep_urls,
            "tls-server-name": keep_addresses,
            "proxy-url": keep_addresses,
            "insecure-skip-tls-verify": keep_switch,
            "certificate-authority": keep_path,
            "certificate-authority-data": keep_certificates,
        },
    },
    "users": {
        "name": keep_name,
        "user": {
            "client-certificate": keep_path,
            "client-certificate-data": keep_certificates,
            "client-key": keep_path,
        },
    },
}
_LOCAL_ENDPOINT = {"localAPIEndpoint": {"advertiseAddress": keep_addresses, "bindPort": keep_number}}
_KUBEADM = {
    **_LOCAL_ENDPOINT,
    "controlPlane": _LOCAL_ENDPOINT,
    "controlPlaneEndpoint": keep_addresses,
    "kubernetesVersion": keep_name,
    "certificatesDir": keep_path,
    "certificateValidityPeriod": keep_duration,
    "caCertificateValidityPeriod": keep_duration,
    "networking": {"dnsDomain": keep_addresses, "serviceSubnet": keep_addresses, "podSubnet": keep_addresses},
    "apiServer": {"certSANs": keep_addresses, "extraArgs": Settings(FLAGS)},
    "discovery": {"bootstrapToken": {"apiServerEndpoint": keep_addresses}},
}
_TYPE = {"apiVersion": keep_name, "kind": keep_name}
_IDENTITY = {"name": keep_name, "namespace": keep_name}

FILE = {**_TYPE, **_KUBECONFIG, **_KUBEADM, "metadata": _IDENTITY, "spec": _POD_SPEC}
OBJECT = {
    **_TYPE,
    "metadata": {
        **_IDENTITY,
        "labels": WHOLE,
        "ownerReferences": WHOLE,
        "annotations": dict.fromkeys(_OWNERS, keep_name),
    },
    "spec": {**_POD_SPEC, "template": {"spec": _POD_SPEC}},
    "data": Settings(_CONFIGMAP_DATA),
}
