"""A pod is deleted only if another can take its place. Otherwise the node restarts it in place, or refuses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from .._cluster.cluster import Cluster
from .._cluster.leases import LEADERS, stale_leases
from .model import Action
from .schedule import Scheduled, Wave


def _daemonset(action: Action) -> str | None:
    if action["op"] != "restart_own_pod":
        return None
    return f"/apis/apps/v1/namespaces/{action['namespace']}/daemonsets/{action['daemonset']}"


def daemonsets(waves: list[Wave]) -> list[str]:
    """The API paths of those whose pods these waves delete."""
    paths = (_daemonset(action) for wave in waves for one in wave for action in one.request["reload"])
    return list(dict.fromkeys(filter(None, paths)))


def why_no_new_pod(cluster: Cluster) -> str | None:
    """What the snapshot says against any."""
    if "via" not in cluster.snapshot.api:
        return "without the API, nothing shows that a new pod would be admitted"
    if not {"kube-controller-manager", "kube-scheduler"}.isdisjoint(stale_leases(cluster).get(LEADERS, ())):
        return "the controller manager or the scheduler has no leader"
    return None


def keeping_pods(waves: list[Wave], refused: Mapping[str, str]) -> list[Wave]:
    """`refused` gives, by DaemonSet, why it could make no new pod."""

    def keep(one: Scheduled) -> Scheduled:
        reload = [
            {**action, "in_place": why} if (why := refused.get(_daemonset(action) or "")) else action
            for action in one.request["reload"]
        ]
        return replace(one, request={**one.request, "reload": reload})

    return [[keep(one) for one in wave] for wave in waves]
