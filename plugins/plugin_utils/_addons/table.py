"""Where add-ons keep their own copy of the address."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._locations import CONFIGMAP, DAEMONSET, DEPLOYMENT

# What an address is: the API server's, the one that kube-vip announces, or the konnectivity server's.
API_SERVER, VIP, TUNNEL = "api server", "vip", "tunnel"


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


def variable(name: str) -> str:
    # Of a repeated variable, the last one counts.
    return f"env[?name=='{name}'] | [-1] | value || valueFrom"


def _in_environment(addon: str, workloads: list[str], helm: str = "") -> list[Location]:
    """client-go reads these two in place of the `kubernetes` Service's address."""
    host, port = variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT")
    named = (one.split("/") for one in workloads)
    return [Location(addon, kind, name, host=host, port=port, helm=helm) for kind, name in named]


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
KUBE_VIP: dict[str, Any] = {"host": f"({variable('address')}) || ({variable('vip_address')})", "port": variable("port")}
_AGENT: dict[str, Any] = {"host": 'flags."proxy-server-host"', "port": 'flags."proxy-server-port"'}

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


def as_location(entry: dict[str, Any]) -> Location:
    fields = {key: value for key, value in entry.items() if key != "namespace"}
    fields["addon"] = entry.get("addon") or entry["name"]
    return Location(**fields, namespaces=[entry["namespace"]] if entry.get("namespace") else [], is_extra=True)
