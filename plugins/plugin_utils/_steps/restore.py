"""Put kube-proxy's ConfigMap back when a pod fails on the new value.

Other steps restore themselves on their node. Here the change and its proof are on different nodes.
"""

from __future__ import annotations

from .._address import parse_server
from .._cluster.cluster import Cluster
from .model import Phase, Step
from .reload import restart_proxy
from .schedule import Scheduled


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
