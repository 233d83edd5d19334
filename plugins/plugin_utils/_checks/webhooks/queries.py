"""The API queries about webhooks and aggregated APIs, and each API server's own route to them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from ....module_utils._errors import InputError
from ....module_utils._mask_fields import MASK
from ..._base.address import Address
from ..._base.rounds import API
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.owners import OWNER_FIELDS
from ..._cluster.requests import Request, query
from ..._formats.proxy_variables import choose_proxy

_SERVICE = [f"spec.{key}" for key in ("type", "clusterIP", "externalName", "ipFamilies", "ports", "selector")]
_SLICE = ["addressType", "ports", *(f"endpoints.{key}" for key in ("addresses", "conditions", "targetRef"))]
_POD = [
    *(f"metadata.{key}" for key in ("name", "labels", "ownerReferences")),
    "spec.containers.ports",
    "spec.volumes.secret.secretName",
    "spec.volumes.projected.sources.secret.name",
]
RESTARTED = "kubectl.kubernetes.io/restartedAt"
_WORKLOAD = [
    *(f"spec.{key}" for key in ("selector", "replicas", "paused", "strategy", "updateStrategy")),
    "spec.template.metadata.labels",
    ["spec", "template", "metadata", "annotations", RESTARTED],
]
# Go tries these in this order.
_SPELLINGS = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")
_TRUE = ("true", "t", "1")
_RELEASE = re.compile(r"(?:kube=|v)?(\d+)\.(\d+)")
_RESOLVING_FROM = 1, 37
# A Kubernetes object from the API, or a part of one.
ApiObject = dict[str, Any]


def answer(cluster: Cluster, request: Request) -> dict[str, Any]:
    """Empty until the request has been made."""
    if request.place == API:
        return cluster.snapshot.objects.get(request.name, {})
    return cluster.reading(request.place, request.name) or {}


def path_of(api: str, namespace: str, resource: str, name: str = "") -> str:
    return f"/{api}/namespaces/{quote(namespace, safe='')}/{resource}/{quote(name, safe='')}".rstrip("/")


def _query(path: str, keep: list[Any], suffix: str = "", **more: Any) -> Request:
    return query(path + suffix, path, keep, public=True, own_errors=True, **more)


def _selecting(path: str, labels: Mapping[str, str]) -> str:
    return f"{path}?{urlencode({'labelSelector': show_labels(labels)})}"


def show_labels(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def service(namespace: str, name: str) -> Request:
    return _query(path_of("api/v1", namespace, "services", name), [*_SERVICE, *OWNER_FIELDS])


def slices(namespace: str, name: str, again: bool = False) -> Request:
    path = path_of("apis/discovery.k8s.io/v1", namespace, "endpointslices")
    suffix = " again" if again else ""
    return _query(_selecting(path, {"kubernetes.io/service-name": name}), _SLICE, suffix, list=True)


def pods(namespace: str, selector: Mapping[str, str]) -> Request:
    return _query(_selecting(path_of("api/v1", namespace, "pods"), selector), _POD, list=True)


def secret(namespace: str, name: str) -> Request:
    keep = [["data", "tls.crt"], ["data", "ca.crt"], *OWNER_FIELDS]
    return _query(path_of("api/v1", namespace, "secrets", name), keep, shape="secret")


def workload(namespace: str, kind: str, name: str) -> Request:
    return _query(path_of("apis/apps/v1", namespace, f"{kind.lower()}s", name), [*_WORKLOAD, *OWNER_FIELDS])


def discovery(path: str) -> Request:
    """A real call through the aggregator, which changes nothing."""
    return _query(quote(path), ["kind"], show_failure=True)


AUTHENTICATION = query(
    "extension-apiserver-authentication",
    path_of("api/v1", "kube-system", "configmaps", "extension-apiserver-authentication"),
    [["data", f"requestheader-{key}"] for key in ("client-ca-file", "allowed-names", "username-headers")],
    public=True,
    digests=True,
)


@derived
def api_server_nodes(cluster: Cluster) -> list[Node]:
    return [node for node in cluster.control_plane if node.api_server_flags]


@derived
def calling_nodes(cluster: Cluster) -> list[Node]:
    """Those whose own route is their API server's. With an egress selector, calls go through a tunnel."""
    return [node for node in api_server_nodes(cluster) if "egress-selector-config-file" not in node.api_server_flags]


def routes_to_endpoints(node: Node) -> bool:
    """Whether its API server picks an endpoint itself, and so does without the cluster IP."""
    return node.api_server_flags.get("enable-aggregator-routing", "false").lower() in _TRUE


def _release(cluster: Cluster, node: Node) -> tuple[int, int]:
    """The one whose behaviour its API server has. During an upgrade, each node's may differ."""
    containers = (
        node.manifests[node.api_server_manifest].document["spec"]["containers"] if node.api_server_manifest else []
    )
    tags = [str(container.get("image", "")).partition("@")[0].rpartition(":")[2] for container in containers[:1]]
    recorded = [cluster.kubeadm.kubernetes_version or ""] if cluster.kubeadm else []
    for text in (node.api_server_flags.get("emulated-version", ""), *tags, *recorded):
        if match := _RELEASE.match(text):
            return int(match[1]), int(match[2])
    return 0, 0


def resolves_webhooks_first(cluster: Cluster, node: Node) -> bool:
    """Whether its API server puts a Service's address in a webhook's URL, so that NO_PROXY no longer sees the name."""
    gates = node.api_server_flags.get("feature-gates", "").replace(" ", "").split(",")
    settings = dict(gate.removeprefix("kube:").partition("=")[::2] for gate in gates)
    setting = settings.get("WebhookRoundTripLoadBalancing") or settings.get("AllBeta", "true")
    return setting.lower() in _TRUE and _release(cluster, node) >= _RESOLVING_FROM


def environment(node: Node) -> dict[str, str]:
    """The API server's proxy variables, as running or else as written."""
    if process := node.process("apiserver"):
        variables = process["env"]
    else:
        variables = node.manifests[node.api_server_manifest].env if node.api_server_manifest else {}
    return {name: variables[name] for name in _SPELLINGS if variables.get(name)}


def proxied(node: Node, address: Address) -> bool | None:
    """Whether its API server sends this address to a proxy. None if a part of NO_PROXY was masked."""
    variables = environment(node)
    try:
        if not choose_proxy(address, "", variables):
            return False
    except InputError:
        pass  # The proxy's own address is masked, or odd, and this address is not exempt from it.
    return None if MASK in (variables.get("NO_PROXY") or variables.get("no_proxy", "")) else True


def is_managed(cluster: Cluster) -> bool:
    """No Node is a control-plane node, as on AKS, EKS and GKE."""
    return not cluster.control_plane and not cluster.api_servers and cluster.items("nodes") is not None
