"""How each client is made to load its server, and how that is proved."""

from __future__ import annotations

from dataclasses import dataclass

from ..._base.address import Address
from ..._cluster.cluster import Cluster
from ..._cluster.copies import Copy, Use
from ..._cluster.node import Node
from ..._repair.model import Gate, Phase, Reload, Remedy, Step, Touches
from .collect import CLIENTS


def reload_on_node(node: Node, client: str, address: Address) -> Reload:
    """For a process that reads a kubeconfig on the node."""
    if client not in CLIENTS or client in node.not_running:
        return Reload()
    proof = {"op": "connected", "process": client, "server": address.url}
    if client == "kubelet":
        restart = {"op": "restart_service", "unit": "kubelet"}
        return Reload([], [restart], [proof], client)
    # Nothing but the kubelet would start a static pod again.
    check = {"op": "is_running", "process": "kubelet"}
    return Reload([check], [{"op": "restart_static_pod", "process": client}], [proof], client)


def await_signatures(cluster: Cluster) -> Reload:
    """For cluster-info, which a joining node believes only once it has been signed again."""
    return Reload(proofs=[{"op": "cluster_info_signed"}] * cluster.runs_controller_manager)


def restart_proxy(node: Node, address: Address, through: Address | None = None, prove: bool = True) -> list[Step]:
    """Replace this node's kube-proxy pod, if it has one. The request to do so goes to `through`."""
    if "kube-proxy" in node.not_running or not node.process("kube-proxy") or "kubelet" not in node.clients:
        return []
    restart = {
        "op": "restart_own_pod",
        "server": (through or address).url,
        "credential": node.clients["kubelet"].path,
        "namespace": "kube-system",
        "daemonset": "kube-proxy",
        "node": node.node_name,
        "loads": address.url,
    }
    proofs = [{"op": "proxy_synced", "server": address.url}] if prove else []
    reload = Reload([{"op": "is_running", "process": "kubelet"}], [restart], proofs, "kube-proxy")
    return [Step(Phase.PODS, node.name, "Restart kube-proxy", "DaemonSet/kube-system/kube-proxy", reload=reload)]


@dataclass(frozen=True)
class Restart(Remedy):
    """Restart the client of a copy that is already right."""

    copy: Copy
    host: str
    touches = Touches.PROCESS

    def gates(self, cluster: Cluster) -> list[Gate]:
        copy = self.copy
        return [Gate(self.host, copy.address, copy.server_name, copy.client)] if copy.address else []

    def steps(self, cluster: Cluster) -> list[Step]:
        copy, node = self.copy, cluster.nodes[self.host]
        if copy.address is None:
            return []
        if copy.use is Use.EVERY_NODE:
            return restart_proxy(node, copy.address)
        reload = reload_on_node(node, copy.client, copy.address)
        return [Step(Phase.NODES, node.name, f"Restart the {copy.client}", copy.subject, reload=reload)]
