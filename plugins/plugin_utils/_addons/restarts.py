"""The pods that started before their ConfigMap's address was last written. They read it only as they start."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from .._cluster.cluster import Cluster
from .._cluster.copies import copies
from .._cluster.targets import misplaced
from .._cluster.wants import Want, query
from .found import AddonCopy
from .objects import Object
from .table import CONFIGMAP

_STARTS = ["metadata.creationTimestamp", "metadata.deletionTimestamp", "status.containerStatuses.state.running"]


def _edited(copy: AddonCopy) -> str | None:
    """When the writer of its keys last changed the ConfigMap. Installers may create it a moment after its readers."""
    metadata, keys = copy.holder.data["metadata"], {f"f:{field[-1]}" for field in copy.held.target["fields"]}
    entries = metadata.get("managedFields", [])
    writes = (one for one in entries if not keys.isdisjoint(one.get("fieldsV1", {}).get("f:data", {})))
    latest = max((str(one.get("time", "")) for one in writes), default="")
    return latest if latest > metadata.get("creationTimestamp", latest) else None


def _pods(user: Object) -> Want | None:
    labels = user.data["spec"].get("selector", {}).get("matchLabels") or {}
    selector = urlencode({"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())})
    path = f"/api/v1/namespaces/{user.namespace}/pods?{selector}"
    return query(f"addons: pods of {user.subject}", path, _STARTS, list=True, public=True) if labels else None


def _edits(cluster: Cluster) -> Iterator[tuple[AddonCopy, str, Object, Want]]:
    for copy in copies(cluster):
        if not isinstance(copy, AddonCopy) or copy.holder.kind != CONFIGMAP or copy in misplaced(cluster):
            continue
        if edited := _edited(copy):
            yield from ((copy, edited, user, want) for user in copy.users if (want := _pods(user)))


def wants(cluster: Cluster) -> Iterator[Want]:
    return (want for *_, want in _edits(cluster))


def _is_older(pod: dict[str, Any], edited: str) -> bool:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    starts = [running["startedAt"] for one in statuses if (running := one.get("state", {}).get("running"))]
    # The creation time is by the API's clock, so a node whose own is behind raises no alarm.
    times = [pod["metadata"]["creationTimestamp"], *starts]
    return bool(starts) and "deletionTimestamp" not in pod["metadata"] and max(times) < edited


def not_restarted(cluster: Cluster) -> dict[Object, AddonCopy]:
    """The workloads that have such a pod, each with the copy."""
    return {
        user: copy
        for copy, edited, user, want in _edits(cluster)
        if any(_is_older(pod, edited) for pod in cluster.items(want.name) or [])
    }
