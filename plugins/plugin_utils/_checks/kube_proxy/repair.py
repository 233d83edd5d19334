"""Change kube-proxy's ConfigMap and replace its pods, and take both back after a failure or in a rollback.

The node's side is `restart_pod` and `proxy_synced` in module_utils/_actions.py.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....module_utils._journal import Action
from ..._base.address import Address, parse_server
from ..._cluster.cluster import Cluster
from ..._cluster.copies import Use
from ..._cluster.node import Node
from ..._repair.model import Attempt, Phase, Reload, SharedClient, Step
from ..endpoint.repair import Move
from ..processes.collect import servers_in_metrics
from ..processes.repair import Restart
from .collect import KUBE_PROXY


def replace_pod(node: Node, address: Address, through: Address | None = None, prove: bool = True) -> list[Step]:
    """Replace this node's kube-proxy pod, if it has one. The request to do so goes to `through`."""
    if KUBE_PROXY in node.not_running or not node.process(KUBE_PROXY) or "kubelet" not in node.clients:
        return []
    restart: Action = {
        "op": "restart_own_pod",
        "server": (through or address).url,
        "credential": node.clients["kubelet"].path,
        "namespace": "kube-system",
        "daemonset": KUBE_PROXY,
        "node": node.node_name,
        "loads": address.url,
    }
    proofs: list[Action] = [{"op": "proxy_synced", "server": address.url}] if prove else []
    reload = Reload([{"op": "is_running", "process": "kubelet"}], [restart], proofs, KUBE_PROXY)
    return [Step(Phase.PODS, node.name, "Restart kube-proxy", "DaemonSet/kube-system/kube-proxy", reload=reload)]


class MoveKubeProxy(Move):
    def steps(self, cluster: Cluster) -> list[Step]:
        pods = (step for host in self.copy.hosts for step in replace_pod(cluster.nodes[host], self.to))
        return [*super().steps(cluster), *pods]


class RestartKubeProxy(Restart):
    def steps(self, cluster: Cluster) -> list[Step]:
        if self.copy.use is Use.EVERY_NODE and self.copy.address:
            return replace_pod(cluster.nodes[self.host], self.copy.address)
        # With a kubeconfig on its node, it is a static pod.
        return super().steps(cluster)


def _replaces_pod(step: Step) -> bool:
    return any(action.get("daemonset") == KUBE_PROXY for action in step.reload.actions)


def _restore(cluster: Cluster, attempted: Sequence[Attempt]) -> list[Step]:
    """Nothing, unless a pod failed and the old value worked."""
    pods = [(pod, status) for pod, status in attempted if _replaces_pod(pod.step)]
    if not any(status == "failed" for _, status in pods):
        return []
    for write, status in attempted:
        step, remembered = write.step, write.step.remember or {}
        is_configmap = step.phase is Phase.SHARED and remembered.get("client") == KUBE_PROXY
        if is_configmap and status == "done" and step.restore and (server := remembered["server"]):
            old, title, sequence = parse_server(server), f"Restore {step.subject}", write.request["sequence"]
            back = Step(step.phase, write.place, title, step.subject, step.after, step.before, undoes=sequence)
            return [back, *(again for pod, _ in pods for again in replace_pod(cluster.nodes[pod.place], old))]
    return []


def _restart_after_undo(cluster: Cluster, old: Address, prove: bool) -> list[Step]:
    """The old server may be dead, so the request goes to the kubelet's."""
    steps = []
    for node in cluster.nodes.values():
        if "kubelet" in node.clients and old not in servers_in_metrics(node.process(KUBE_PROXY) or {}):
            steps += replace_pod(node, old, node.clients["kubelet"].address, prove)
    return steps


CLIENT = SharedClient(KUBE_PROXY, _restore, _restart_after_undo)
