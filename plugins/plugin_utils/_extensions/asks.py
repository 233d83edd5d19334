"""What is asked about one extension, and the answer. The observer and the rules both name a question by these."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from .._cluster.cluster import Cluster
from .._cluster.owners import OWNER_FIELDS
from .._cluster.wants import Want, query
from .._rounds import API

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


def answer(cluster: Cluster, want: Want) -> dict[str, Any]:
    """Empty until it has been asked."""
    if want.place == API:
        return cluster.snapshot.objects.get(want.name, {})
    return cluster.reading(want.place, want.name) or {}


def path_of(api: str, namespace: str, resource: str, name: str = "") -> str:
    return f"/{api}/namespaces/{quote(namespace, safe='')}/{resource}/{quote(name, safe='')}".rstrip("/")


def _ask(path: str, keep: list[Any], suffix: str = "", **more: Any) -> Want:
    return query(path + suffix, path, keep, public=True, own_errors=True, **more)


def _selecting(path: str, labels: Mapping[str, str]) -> str:
    return f"{path}?{urlencode({'labelSelector': show_labels(labels)})}"


def show_labels(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def service(namespace: str, name: str) -> Want:
    return _ask(path_of("api/v1", namespace, "services", name), [*_SERVICE, *OWNER_FIELDS])


def slices(namespace: str, name: str, again: bool = False) -> Want:
    path = path_of("apis/discovery.k8s.io/v1", namespace, "endpointslices")
    return _ask(_selecting(path, {"kubernetes.io/service-name": name}), _SLICE, " again" * again, list=True)


def pods(namespace: str, selector: Mapping[str, str]) -> Want:
    return _ask(_selecting(path_of("api/v1", namespace, "pods"), selector), _POD, list=True)


def secret(namespace: str, name: str) -> Want:
    keep = [["data", "tls.crt"], ["data", "ca.crt"], *OWNER_FIELDS]
    return _ask(path_of("api/v1", namespace, "secrets", name), keep, shape="secret")


def workload(namespace: str, kind: str, name: str) -> Want:
    return _ask(path_of("apis/apps/v1", namespace, f"{kind.lower()}s", name), [*_WORKLOAD, *OWNER_FIELDS])


def discovery(path: str) -> Want:
    """A real call through the aggregator, which changes nothing."""
    return _ask(quote(path), ["kind"], show_failure=True)


AUTHENTICATION = query(
    "extension-apiserver-authentication",
    path_of("api/v1", "kube-system", "configmaps", "extension-apiserver-authentication"),
    [["data", f"requestheader-{key}"] for key in ("client-ca-file", "allowed-names", "username-headers")],
    public=True,
    digests=True,
)
