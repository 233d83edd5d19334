"""The add-ons' objects: the queries for them, and their results."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import quote

from ....module_utils._mentions import SERVICE_HOST
from ..._base.settings import CONFIGMAP, DAEMONSET, DEPLOYMENT
from ..._cluster.cluster import Cluster, derived
from ..._cluster.owners import ADDON_MANAGER, OWNER_FIELDS, Owner, owner_of
from ..._cluster.requests import Request, query
from ..._installers.model import CONTROL_PLANE_LABEL
from .search import mentions
from .table import BUILT_IN, IN_ENVIRONMENT, Fields, Location, as_location

SERVICE, KUBE_PROXY = "addons: Service", "kube-proxy"
_ROLES = {CONTROL_PLANE_LABEL, "node-role.kubernetes.io/master"}
_METADATA = ["metadata.name", "metadata.namespace", *OWNER_FIELDS]
_WRITES = [f"metadata.{name}" for name in ("creationTimestamp", "managedFields.time", "managedFields.fieldsV1.f:data")]
_POD_FIELDS = [
    "hostNetwork",
    "dnsPolicy",
    "hostAliases",
    "containers.envFrom.configMapRef.name",
    "containers.envFrom.secretRef.name",
    "volumes.configMap.name",
    *(f"{group}.{name}" for group in ("containers", "initContainers") for name in ("name", "command", "args", "env")),
]
# These pass through the mask as well. No annotation but an owner's is kept: the last applied one repeats every secret.
_WORKLOAD = [
    *_METADATA,
    *(f"spec.{name}" for name in ("replicas", "paused", "selector.matchLabels", "updateStrategy.type")),
    *(f"spec.template.spec.{name}" for name in (*_POD_FIELDS, "nodeSelector", "affinity.nodeAffinity")),
    *(f"status.{name}" for name in ("observedGeneration", "desiredNumberScheduled", "updatedNumberScheduled")),
    *(f"status.{name}" for name in ("numberAvailable", "replicas", "updatedReplicas", "availableReplicas")),
]
_PODS = "addons: Pod"
_KEPT = ["metadata.namespace", "metadata.ownerReferences", *(f"spec.{name}" for name in _POD_FIELDS)]


@dataclass(frozen=True, eq=False)
class Object:
    kind: str
    data: Fields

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
    def pod(self) -> Fields:
        return dict(self.data.get("spec", {}).get("template", {}).get("spec", {}))

    def mounts(self, configmap: str) -> bool:
        return any(volume.get("configMap", {}).get("name") == configmap for volume in self.pod.get("volumes", []))

    def takes_environment_from(self, configmap: str) -> bool:
        sources = (source for container in self.pod.get("containers", []) for source in container.get("envFrom", []))
        return any(source.get("configMapRef", {}).get("name") == configmap for source in sources)


def _path(kind: str, namespace: str, name: str) -> str:
    return f"/{'api' if kind == CONFIGMAP else 'apis/apps'}/v1/namespaces/{namespace}/{kind.lower()}s/{name}"


def _referenced(cluster: Cluster) -> Iterator[Location]:
    """The ConfigMaps from which add-ons take KUBERNETES_SERVICE_HOST, by `valueFrom` or `envFrom`."""
    listed = {(location.name, location.host) for location in BUILT_IN if location.kind == CONFIGMAP}
    for mention in mentions(cluster):
        _, namespace, name = mention["subject"].split("/", 2)
        users = [f"{kind}/{user}" for kind, _, user in (entry.split("/", 2) for entry in mention.get("overrides", []))]
        known = [user for user in users if user in IN_ENVIRONMENT]
        if "key" in mention and mention["port"] and known and (name, mention["key"]) not in listed:
            host, port = mention["key"], mention.get("port_key")
            yield replace(
                IN_ENVIRONMENT[known[0]],
                kind=CONFIGMAP,
                name=name,
                namespaces=[namespace],
                host=f'"{host}"',
                port=f'"{port}"' if port else "",
                default_port=mention["port"],
                restart=known,
                helm="",
                keys=(host, port) if port else (host,),
            )


def secret_environments(cluster: Cluster) -> Iterator[tuple[str, str]]:
    """The add-ons that may take KUBERNETES_SERVICE_HOST from a whole Secret, each with that Secret's name."""
    for location in IN_ENVIRONMENT.values():
        for workload in workloads(cluster, location.kind, location.name):
            for container in workload.pod.get("containers", []):
                if all(entry.get("name") != SERVICE_HOST for entry in container.get("env", [])):
                    secrets = (source.get("secretRef") for source in container.get("envFrom", []))
                    yield from ((workload.subject, secret.get("name", "")) for secret in secrets if secret)


@derived
def locations(cluster: Cluster) -> list[Location]:
    extra = sorted(map(as_location, cluster.settings.extra_locations), key=lambda location: location.kind != CONFIGMAP)
    return [*_referenced(cluster), *BUILT_IN, *extra]


def workload_names(cluster: Cluster, kind: str) -> list[str]:
    named = (name for place in locations(cluster) for name in (f"{place.kind}/{place.name}", *place.restart))
    return list(dict.fromkeys(name.partition("/")[2] for name in named if name.startswith(f"{kind}/")))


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
    return [
        workload
        for reader in location.restart
        for workload in workloads(cluster, *reader.split("/"))
        if namespace in (None, workload.namespace)
        if reader not in location.may_not_read or workload.takes_environment_from(location.name)
    ]


def _namespaces(cluster: Cluster, location: Location) -> list[str]:
    # Tigera's operator copies its ConfigMap's values into the workloads that it owns.
    beside = (user.namespace for user in readers(cluster, location) if not user.data["metadata"].get("ownerReferences"))
    return list(dict.fromkeys([*location.namespaces, *(() if location.is_extra or location.keys else beside)]))


def objects_at(cluster: Cluster, location: Location) -> list[Object]:
    if location.kind != CONFIGMAP:
        named = workloads(cluster, location.kind, location.name)
        return [workload for workload in named if not location.namespaces or workload.namespace in location.namespaces]
    namespaces = _namespaces(cluster, location)
    # One that no known workload reads is left over from an add-on that is gone.
    used = [namespace for namespace in namespaces if location.is_extra or readers(cluster, location, namespace)]
    maps = (cluster.object(query_name(CONFIGMAP, namespace, location.name, *location.keys)) for namespace in used)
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
    maps = [location for location in locations(cluster) if location.kind == CONFIGMAP]
    for location in maps:
        # Only a kubeconfig is edited while masked, and so needs the digest of its real text.
        digests = any(other.kubeconfig for other in maps if other.name == location.name)
        for namespace in _namespaces(cluster, location):
            name = query_name(CONFIGMAP, namespace, location.name, *location.keys)
            path, about = _path(CONFIGMAP, namespace, location.name), [*_METADATA, *_WRITES]
            if location.keys:
                yield query(name, path, [*about, *(["data", key] for key in location.keys)], public=True)
            else:
                yield query(name, path, [*about, "data"], digests=digests)


def owner(cluster: Cluster, holder: Object) -> Owner | None:
    owned = owner_of(holder.data["metadata"])
    return None if owned and owned.tool == ADDON_MANAGER and cluster.installed_by.has_idle_addon_label else owned


def _needs_control_plane(pod: Fields) -> bool:
    required = pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = [
        any(rule["key"] in _ROLES and rule["operator"] in ("Exists", "In") for rule in term.get("matchExpressions", []))
        for term in required.get("nodeSelectorTerms", [])
    ]
    return not _ROLES.isdisjoint(pod.get("nodeSelector", {})) or (bool(terms) and all(terms))


def hosts_of(cluster: Cluster, users: list[Object]) -> tuple[str, ...]:
    """Where these workloads' pods may run."""
    if users and all(_needs_control_plane(user.pod) for user in users):
        return tuple(node.name for node in cluster.control_plane)
    return tuple(cluster.nodes)


class Rollout(NamedTuple):
    """A workload's pods, counted. Those that are updated have its present template."""

    desired: int = 0
    updated: int = 0
    available: int = 0


def rollout(workload: Object) -> Rollout:
    status = workload.data.get("status", {})
    if "observedGeneration" not in status:
        return Rollout()
    if workload.kind == DAEMONSET:
        keys = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
    else:
        keys = ("replicas", "updatedReplicas", "availableReplicas")
    # The mask hides a count of more than five digits.
    return Rollout(*(count if isinstance(count := status.get(key), int) else 0 for key in keys))


def on_node(cluster: Cluster, node_name: str) -> Request:
    prefixes = [f"{name}-" for kind in (DAEMONSET, DEPLOYMENT) for name in workload_names(cluster, kind)]
    path = f"/api/v1/pods?fieldSelector=spec.nodeName%3D{quote(node_name)}"
    return query(_PODS, path, _KEPT, list=True, prefixes=prefixes)


def as_workloads(cluster: Cluster, results: dict[str, Any]) -> dict[str, Any]:
    """The answer to `on_node`, in the form that the queries for the workloads would have given."""
    by_query: dict[str, Any] = {}
    for pod in results.get(_PODS, {}).get("items", []):
        for reference in pod["metadata"].get("ownerReferences", []):
            kind, name = reference["kind"], reference["name"]
            if kind == "ReplicaSet":
                kind, name = DEPLOYMENT, name.rpartition("-")[0]
            if kind in (DAEMONSET, DEPLOYMENT) and name in workload_names(cluster, kind):
                metadata = {"name": name, "namespace": pod["metadata"]["namespace"]}
                workload = {"metadata": metadata, "spec": {"template": {"spec": pod["spec"]}}}
                by_query.setdefault(query_name(kind, name), {"items": []})["items"].append(workload)
    return by_query
