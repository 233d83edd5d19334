"""The add-ons' objects: what is asked of the API, and what came back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ..._base.settings import CONFIGMAP, DAEMONSET, DEPLOYMENT
from ..._cluster.cluster import Cluster, derived
from ..._cluster.owners import ADDON_MANAGER, OWNER_FIELDS, Owner, owner_of
from ..._cluster.requests import Request, query
from ..._installers.model import CONTROL_PLANE_LABEL
from .table import BUILT_IN, Location, as_location

SERVICE, KUBE_PROXY = "addons: Service", "kube-proxy"
_ROLES = {CONTROL_PLANE_LABEL, "node-role.kubernetes.io/master"}
_METADATA = ["metadata.name", "metadata.namespace", *OWNER_FIELDS]
_WRITES = [f"metadata.{name}" for name in ("creationTimestamp", "managedFields.time", "managedFields.fieldsV1.f:data")]
POD_FIELDS = [
    "hostNetwork",
    "dnsPolicy",
    "hostAliases",
    "containers.envFrom.configMapRef.name",
    "volumes.configMap.name",
    *(f"{group}.{name}" for group in ("containers", "initContainers") for name in ("name", "command", "args", "env")),
]
# These pass through the mask as well. No annotation but an owner's is kept: the last applied one repeats every secret.
_WORKLOAD = [
    *_METADATA,
    *(f"spec.{name}" for name in ("replicas", "paused", "selector.matchLabels", "updateStrategy.type")),
    *(f"spec.template.spec.{name}" for name in (*POD_FIELDS, "nodeSelector", "affinity.nodeAffinity")),
    *(f"status.{name}" for name in ("observedGeneration", "desiredNumberScheduled", "updatedNumberScheduled")),
    *(f"status.{name}" for name in ("numberAvailable", "replicas", "updatedReplicas", "availableReplicas")),
]
_PODS = "addons: Pod"
_KEPT = ["metadata.namespace", "metadata.ownerReferences", *(f"spec.{name}" for name in POD_FIELDS)]


@dataclass(frozen=True, eq=False)
class Object:
    kind: str
    data: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.data["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.data["metadata"]["namespace"])

    @property
    def subject(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return _path(self.kind, self.namespace, self.name)

    @property
    def pod(self) -> dict[str, Any]:
        return dict(self.data.get("spec", {}).get("template", {}).get("spec", {}))

    def mounts(self, configmap: str) -> bool:
        return any(volume.get("configMap", {}).get("name") == configmap for volume in self.pod.get("volumes", []))

    def takes_environment_from(self, configmap: str) -> bool:
        sources = (source for container in self.pod.get("containers", []) for source in container.get("envFrom", []))
        return any(source.get("configMapRef", {}).get("name") == configmap for source in sources)


def _path(kind: str, namespace: str, name: str) -> str:
    return f"/{'api' if kind == CONFIGMAP else 'apis/apps'}/v1/namespaces/{namespace}/{kind.lower()}s/{name}"


@derived
def locations(cluster: Cluster) -> list[Location]:
    extra = sorted(map(as_location, cluster.settings.extra_locations), key=lambda one: one.kind != CONFIGMAP)
    return [*BUILT_IN, *extra]


def workload_names(cluster: Cluster, kind: str) -> list[str]:
    named = (one for place in locations(cluster) for one in (f"{place.kind}/{place.name}", *place.restart))
    return list(dict.fromkeys(one.partition("/")[2] for one in named if one.startswith(f"{kind}/")))


def query_name(kind: str, *name: str) -> str:
    # A cluster has few DaemonSets, which one request lists, and may have thousands of Deployments.
    return f"addons: {kind}" if kind == DAEMONSET else f"addons: {kind} {'/'.join(name)}"


def was_read(cluster: Cluster, location: Location) -> bool:
    if location.kind == CONFIGMAP:
        return "object" in cluster.snapshot.objects.get(query_name(CONFIGMAP, *location.namespaces, location.name), {})
    return cluster.items(query_name(location.kind, location.name)) is not None


@derived
def _workloads(cluster: Cluster) -> dict[tuple[str, str], list[Object]]:
    return {
        (kind, name): [
            Object(kind, item)
            for item in cluster.items(query_name(kind, name)) or []
            if item["metadata"]["name"] == name
        ]
        for kind in (DAEMONSET, DEPLOYMENT)
        for name in (*workload_names(cluster, kind), KUBE_PROXY)
    }


def workloads(cluster: Cluster, kind: str, name: str) -> list[Object]:
    return _workloads(cluster).get((kind, name), [])


def knows_daemonsets(cluster: Cluster) -> bool:
    return cluster.items(query_name(DAEMONSET)) is not None


def readers(cluster: Cluster, location: Location, namespace: str | None = None) -> list[Object]:
    found = (one for reader in location.restart for one in workloads(cluster, *reader.split("/")))
    return [
        one
        for one in found
        if namespace in (None, one.namespace)
        and (f"{one.kind}/{one.name}" not in location.may_not_read or one.takes_environment_from(location.name))
    ]


def _namespaces(cluster: Cluster, location: Location) -> list[str]:
    # Tigera's operator copies its ConfigMap's values into the workloads that it owns.
    beside = (one.namespace for one in readers(cluster, location) if not one.data["metadata"].get("ownerReferences"))
    return list(dict.fromkeys([*location.namespaces, *(() if location.is_extra else beside)]))


def objects_at(cluster: Cluster, location: Location) -> list[Object]:
    if location.kind != CONFIGMAP:
        found = workloads(cluster, location.kind, location.name)
        return [one for one in found if not location.namespaces or one.namespace in location.namespaces]
    # One that no known workload reads is left over from an add-on that is gone.
    used = [one for one in _namespaces(cluster, location) if location.is_extra or readers(cluster, location, one)]
    maps = (cluster.object(query_name(CONFIGMAP, namespace, location.name)) for namespace in used)
    return [Object(CONFIGMAP, data) for data in maps if data]


def service_query() -> Request:
    return query(SERVICE, "/api/v1/namespaces/default/services/kubernetes", ["spec.clusterIPs"], public=True)


def queries(cluster: Cluster) -> Iterator[Request]:
    yield service_query()
    names = [*workload_names(cluster, DAEMONSET), KUBE_PROXY]
    yield query(query_name(DAEMONSET), "/apis/apps/v1/daemonsets", _WORKLOAD, list=True, names=names)
    for name in workload_names(cluster, DEPLOYMENT):
        path = f"/apis/apps/v1/deployments?fieldSelector=metadata.name%3D{name}"
        yield query(query_name(DEPLOYMENT, name), path, _WORKLOAD, list=True)
    yield from configmap_queries(cluster)


def configmap_queries(cluster: Cluster) -> Iterator[Request]:
    maps = [one for one in locations(cluster) if one.kind == CONFIGMAP]
    for location in maps:
        # Only a kubeconfig is edited while masked, and so needs the digest of its real text.
        digests = any(one.kubeconfig for one in maps if one.name == location.name)
        for namespace in _namespaces(cluster, location):
            name, path = query_name(CONFIGMAP, namespace, location.name), _path(CONFIGMAP, namespace, location.name)
            yield query(name, path, [*_METADATA, *_WRITES, "data"], digests=digests)


def owner(cluster: Cluster, found: Object) -> Owner | None:
    owned = owner_of(found.data["metadata"])
    # kubespray's manifests carry this label, but it runs no addon-manager.
    return None if owned and owned.tool == ADDON_MANAGER and cluster.installer == "kubespray" else owned


def _needs_control_plane(pod: dict[str, Any]) -> bool:
    required = pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = [
        any(one["key"] in _ROLES and one["operator"] in ("Exists", "In") for one in term.get("matchExpressions", []))
        for term in required.get("nodeSelectorTerms", [])
    ]
    return not _ROLES.isdisjoint(pod.get("nodeSelector", {})) or (bool(terms) and all(terms))


def hosts_of(cluster: Cluster, users: list[Object]) -> tuple[str, ...]:
    """Where these workloads' pods may stand."""
    if users and all(_needs_control_plane(one.pod) for one in users):
        return tuple(node.name for node in cluster.control_plane)
    return tuple(cluster.nodes)


def rollout(workload: Object) -> tuple[int, int, int] | None:
    """How many pods it wants, how many have its present template, and how many are available."""
    status = workload.data.get("status", {})
    if "observedGeneration" not in status:
        return None
    if workload.kind == DAEMONSET:
        keys = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
    else:
        keys = ("replicas", "updatedReplicas", "availableReplicas")
    # The mask hides a count of more than five digits.
    wanted, updated, available = (count if isinstance(count := status.get(key), int) else 0 for key in keys)
    return wanted, updated, available


def on_node(cluster: Cluster, node_name: str) -> Request:
    prefixes = [f"{name}-" for kind in (DAEMONSET, DEPLOYMENT) for name in workload_names(cluster, kind)]
    path = f"/api/v1/pods?fieldSelector=spec.nodeName%3D{quote(node_name)}"
    return query(_PODS, path, _KEPT, list=True, prefixes=prefixes)


def as_workloads(cluster: Cluster, results: dict[str, Any]) -> dict[str, Any]:
    """The answer to `on_node`, in the form that the queries for the workloads would have given."""
    found: dict[str, Any] = {}
    for pod in results.get(_PODS, {}).get("items", []):
        for owner in pod["metadata"].get("ownerReferences", []):
            kind, name = owner["kind"], owner["name"]
            if kind == "ReplicaSet":
                kind, name = DEPLOYMENT, name.rpartition("-")[0]
            if kind in (DAEMONSET, DEPLOYMENT) and name in workload_names(cluster, kind):
                metadata = {"name": name, "namespace": pod["metadata"]["namespace"]}
                workload = {"metadata": metadata, "spec": {"template": {"spec": pod["spec"]}}}
                found.setdefault(query_name(kind, name), {"items": []})["items"].append(workload)
    return found
