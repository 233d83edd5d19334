"""The add-ons as a kubelet sees them. It may not read a workload, but its own pods repeat their templates."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from .._cluster.cluster import Cluster
from .._cluster.wants import Want, query
from .objects import POD_FIELDS, query_name, workload_names
from .table import DAEMONSET, DEPLOYMENT

_PODS = "addons: Pod"
_KEPT = ["metadata.namespace", "metadata.ownerReferences", *(f"spec.{name}" for name in POD_FIELDS)]


def on_node(cluster: Cluster, node_name: str) -> Want:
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
