"""How each client is made to load its server, and how that is proved."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._journal import Action
from ..._base.address import Address
from ..._cluster.cluster import Cluster
from ..._cluster.copies import Copy
from ..._cluster.node import Node
from ..._repair.model import Gate, Phase, Reload, Remedy, Step, Touches
from .collect import CLIENTS, LEADERS, stale_leases

# The node checks this before a restart too. At the gate it is known before any client has moved.
RESTART_CHECKS: dict[str, list[Action]] = {"kubelet": [{"op": "kubelet_can_restart"}]}


def reload_on_node(node: Node, client: str, address: Address) -> Reload:
    """For a process that reads a kubeconfig on the node."""
    if client not in CLIENTS or client in node.not_running:
        return Reload()
    proof: Action = {"op": "connected", "process": client, "server": address.url}
    if client == "kubelet":
        return Reload([], [{"op": "restart_service", "unit": "kubelet"}], [proof], client)
    # Nothing but the kubelet would start a static pod again.
    check: Action = {"op": "is_running", "process": "kubelet"}
    return Reload([check], [{"op": "restart_static_pod", "process": client}], [proof], client)


def await_signatures(cluster: Cluster) -> Reload:
    """For cluster-info, which a joining node believes only once it has been signed again."""
    return Reload(proofs=[{"op": "cluster_info_signed"}] if cluster.runs_controller_manager else [])


def why_no_new_pod(cluster: Cluster) -> str | None:
    """What the snapshot says against any."""
    if "via" not in cluster.snapshot.api:
        return "without the API, nothing shows that a new pod would be admitted"
    if not {"kube-controller-manager", "kube-scheduler"}.isdisjoint(stale_leases(cluster).get(LEADERS, ())):
        return "the controller manager or the scheduler has no leader"
    return None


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
        reload = reload_on_node(node, copy.client, copy.address)
        return [Step(Phase.NODES, node.name, f"Restart the {copy.client}", copy.subject, reload=reload)]
