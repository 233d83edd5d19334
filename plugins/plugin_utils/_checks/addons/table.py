"""Where add-ons keep their own copy of the address, and how each value and its field are found there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from ....module_utils._errors import InputError
from ....module_utils._mask import is_masked
from ....module_utils._mentions import SERVICE_HOST, SERVICE_PORT
from ....module_utils._scan import flag_items
from ..._base.address import Address, canonical_host, parse_port, parse_server
from ..._base.settings import CONFIGMAP, DAEMONSET, DEPLOYMENT, expressions
from ..._formats.kubeconfig import read_kubeconfig

# What an address is: the API server's, the one that kube-vip announces, or the konnectivity server's.
API_SERVER, VIP, TUNNEL = "api server", "vip", "tunnel"
_CILIUM = ["DaemonSet/cilium", "Deployment/cilium-operator"]
_CALICO = [
    "Deployment/tigera-operator",
    "Deployment/calico-typha",
    "DaemonSet/calico-node",
    "DaemonSet/canal",
    "Deployment/calico-kube-controllers",
]
_FLANNEL = ["kube-flannel-ds", "kube-flannel"]
_ROUTER = ["DaemonSet/kube-router"]
_AGENT: dict[str, Any] = {"host": 'flags."proxy-server-host"', "port": 'flags."proxy-server-port"'}
Keys = tuple[str | int, ...]
# A Kubernetes object, or a part of one such as a pod's spec or a container.
Fields = dict[str, Any]


@dataclass(frozen=True)
class Location:
    """The expressions are JMESPath, on a ConfigMap's `data` or on each container of a workload."""

    addon: str
    kind: str
    name: str
    # A workload is found in any namespace if this is empty. A ConfigMap is also looked for beside its readers.
    namespaces: list[str] = field(default_factory=list)
    # One URL or several, or a host and a port, or a whole kubeconfig.
    server: str = ""
    host: str = ""
    port: str = ""
    kubeconfig: str = ""
    # The workloads that read this ConfigMap when they start, as Kind/name.
    restart: list[str] = field(default_factory=list)
    # Those of them that read it only in some manifests, where their `envFrom` says so.
    may_not_read: list[str] = field(default_factory=list)
    # The chart's values, with {host}, {port} and {url} to fill in.
    helm: str = ""
    holds: str = API_SERVER
    default_port: int = 443
    is_extra: bool = False
    # Set for a ConfigMap that a workload's variables refer to, of which no other key is read.
    keys: tuple[str, ...] = ()


def variable(name: str) -> str:
    # Of a repeated variable, the last one counts.
    return f"env[?name=='{name}'] | [-1] | value || valueFrom"


def service_variables(address: Address) -> tuple[str, str]:
    return f"{SERVICE_HOST}={address.host}", f"{SERVICE_PORT}={address.port}"


def _in_environment(addon: str, workloads: list[str], helm: str = "") -> list[Location]:
    """client-go reads these two in place of the `kubernetes` Service's address."""
    host, port = variable(SERVICE_HOST), variable(SERVICE_PORT)
    named = (workload.split("/") for workload in workloads)
    return [Location(addon, kind, name, host=host, port=port, helm=helm) for kind, name in named]


KUBE_VIP: dict[str, Any] = {"host": f"({variable('address')}) || ({variable('vip_address')})", "port": variable("port")}

# In the order of repair: a ConfigMap before its readers, and the pod network before what needs it.
BUILT_IN = [
    Location(
        "cilium",
        CONFIGMAP,
        "cilium-config",
        ["kube-system", "cilium"],
        server='"k8s-api-server-urls" || "k8s-api-server"',
        restart=_CILIUM,
        helm="k8s.apiServerURLs={url}",
    ),
    Location("cilium", DAEMONSET, "cilium", server='flags."k8s-api-server-urls"', helm="k8s.apiServerURLs={url}"),
    *_in_environment("cilium", _CILIUM, "k8sServiceHost={host},k8sServicePort={port}"),
    Location(
        "calico",
        CONFIGMAP,
        "kubernetes-services-endpoint",
        ["kube-system", "tigera-operator"],
        host="KUBERNETES_SERVICE_HOST",
        port="KUBERNETES_SERVICE_PORT",
        restart=_CALICO,
        may_not_read=["Deployment/calico-kube-controllers"],
        helm="kubernetesServiceEndpoint.host={host},kubernetesServiceEndpoint.port={port}",
    ),
    *_in_environment("calico", _CALICO),
    *(Location("flannel", DAEMONSET, name, server='flags."kube-api-url"') for name in _FLANNEL),
    *_in_environment("flannel", [f"{DAEMONSET}/{name}" for name in _FLANNEL]),
    Location("kube-router", CONFIGMAP, "kube-router-cfg", ["kube-system"], kubeconfig="kubeconfig", restart=_ROUTER),
    Location("kube-router", DAEMONSET, "kube-router", server="flags.master"),
    *_in_environment("kube-router", _ROUTER),
    *(
        Location("kube-vip", DAEMONSET, name, holds=VIP, default_port=6443, **KUBE_VIP)
        for name in ("kube-vip-ds", "kube-vip")
    ),
    *(
        Location("konnectivity", kind, "konnectivity-agent", holds=TUNNEL, default_port=8091, **_AGENT)
        for kind in (DAEMONSET, DEPLOYMENT)
    ),
]
# By Kind/name, the workloads that may be given the address in client-go's own variables.
IN_ENVIRONMENT = {
    f"{location.kind}/{location.name}": location for location in BUILT_IN if location.host == variable(SERVICE_HOST)
}


def as_location(entry: dict[str, Any]) -> Location:
    fields = {key: value for key, value in entry.items() if key != "namespace"}
    fields["addon"] = entry.get("addon") or entry["name"]
    return Location(**fields, namespaces=[entry["namespace"]] if entry.get("namespace") else [], is_extra=True)


class Text(str):
    """A value that knows its field. `prefix` is what stands before it there, as in --flag=."""

    keys: Keys
    prefix: str


# JMESPath's functions tell a value's type by the name of its class.
Text.__name__ = "str"


class Indirect(InputError):
    """A value that is worked out when the pod starts."""


class Unclear(InputError):
    """A value that could not be seen."""


def _text(value: str, keys: Keys, prefix: str = "") -> Text:
    text = Text(value)
    text.keys, text.prefix = keys, prefix
    return text


def _traced(value: Any, keys: Keys) -> Any:
    if isinstance(value, dict):
        return {key: _traced(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_traced(item, (*keys, index)) for index, item in enumerate(value)]
    return _text(value, keys) if isinstance(value, str) else value


def containers(pod: Fields) -> Iterator[Fields]:
    """Each with `flags` added, since a flag's value may follow an equals sign or be the next word."""
    for group in ("containers", "initContainers"):
        for container in _traced(pod.get(group) or [], ("spec", "template", "spec", group)):
            words = [word for part in ("command", "args") for word in container.get(part) or []]
            words = [word for word in words if isinstance(word, Text)]
            flags = {
                name: _text(value, words[at].keys, words[at].removesuffix(value))
                for name, value, at in flag_items(words)
                if words[at].endswith(value)
            }
            yield {**container, "flags": flags}


def configmap_data(configmap: Fields) -> Fields:
    return dict(_traced(configmap.get("data") or {}, ("data",)))


def search(expression: str, holder: Fields) -> list[Any]:
    jmespath = expressions()
    try:
        result = jmespath.search(expression, holder) if expression else None
    except (ValueError, TypeError) as error:
        raise Unclear(f"the expression `{expression}` fails: {' '.join(str(error).split())}") from None
    return [match for match in (result if isinstance(result, list) else [result]) if match not in (None, "")]


@dataclass(frozen=True)
class Value:
    """One address as it is written in an object."""

    address: Address
    written: str
    # The whole of each field that it was read from: a host and maybe a port, or one text.
    parts: tuple[Any, ...]
    # Whether its field lists several, among which the client picks.
    listed: bool = False
    server_name: str | None = None


def _literal(value: Any) -> str:
    if isinstance(value, dict) or "$(" in str(value):
        raise Indirect("it comes from valueFrom or from another variable")
    if is_masked(value):
        raise Unclear("its value was masked, since it is no plain address or its name suggests a secret")
    return str(value).strip()


def values_in(location: Location, holder: Fields, subject: str) -> Iterator[Value]:
    """Raises InputError for a value that no client could use."""
    for text in search(location.kubeconfig, holder):
        config = read_kubeconfig(str(text), subject)
        yield Value(parse_server(config.server), config.server, (text,), server_name=config.tls_server_name)
    for text in search(location.server, holder):
        urls = re.findall(r"[^\s,]+", _literal(text))
        for url in urls:
            if url.lower().startswith("http://"):
                raise Indirect("it is plain HTTP, which leads to a proxy and not to an API server")
            yield Value(parse_server(url), url, (text,), listed=len(urls) > 1)
    hosts = search(location.host, holder)
    for host, port in zip_longest(hosts, search(location.port, holder)[: len(hosts)]):
        # On a dual-stack cluster, kube-vip announces an address of each family.
        for name in _literal(host).split(",") if location.holds == VIP else [_literal(host)]:
            address = Address(
                canonical_host(name.strip()), parse_port(_literal(port)) if port else location.default_port
            )
            yield Value(address, str(address) if port else name, (host, port) if port else (host,))
