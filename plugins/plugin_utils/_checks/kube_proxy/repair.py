"""Restart kube-proxy's pods, and put its ConfigMap back when one fails on the new value.

Other steps restore themselves on their node. Here the change and its proof are on different nodes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..._base.address import parse_server
from ..._cluster.cluster import Cluster
from ..._repair.model import Action, Phase, Step
from ..._repair.schedule import Scheduled, Wave
from ..processes.collect import LEADERS, stale_leases
from ..processes.repair import restart_proxy


def proxy_back(cluster: Cluster, attempted: list[tuple[Scheduled, str]]) -> list[Step]:
    """Nothing, unless a pod failed and the old value worked."""
    pods = [
        (one, status)
        for one, status in attempted
        if one.step.phase is Phase.PODS and one.step.reload.restarts == "kube-proxy"
    ]
    if not any(status == "failed" for _, status in pods):
        return []
    for one, status in attempted:
        step, remembered = one.step, one.step.remember or {}
        if (
            status == "done"
            and step.restore
            and step.phase is Phase.SHARED
            and remembered.get("client") == "kube-proxy"
        ):
            old, title = parse_server(remembered["server"]), f"Restore {step.subject}"
            back = Step(
                step.phase, one.place, title, step.subject, step.after, step.before, undoes=one.request["sequence"]
            )
            return [back, *(again for pod, _ in pods for again in restart_proxy(cluster.nodes[pod.place], old))]
    return []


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
