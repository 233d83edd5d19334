"""Move an add-on's copy, and have its pods load it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._base.address import Address
from ..._base.settings import CONFIGMAP, DAEMONSET
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.servers import absent_nodes, unchecked_nodes
from ..._cluster.wiring import wrong_servers
from ..._repair.model import Gate, Phase, Reload, Remedy, Step, Touches
from ..endpoint.repair import Move
from .collect import tunnel_is_dead, tunnel_reach, why_pods_cannot_reach
from .copies import AddonCopy
from .objects import Object, rollout, workloads


def _reload(cluster: Cluster, users: Sequence[Object], restart: bool, worked: bool) -> Reload:
    runs_pods = any("kubelet" not in node.not_running for node in cluster.nodes.values())
    lost = sum(absent.tried for absent in absent_nodes(cluster))
    proofs = []
    for user in users if runs_pods else ():
        pods = rollout(user)
        # Pods that are down while the address works are down for a reason that this does not change.
        spare = max(pods.desired - pods.available, 0) if worked else lost
        proof = {"op": "rolled_out", "path": user.path, "subject": user.subject, "spare": spare}
        proofs.append({**proof, "seconds": cluster.settings.step_timeout})
    actions = [{"op": "restart_workload", "path": user.path} for user in users if restart]
    return Reload(actions=actions, proofs=proofs, restarts=", ".join(user.subject for user in users) or None)


def _not_rolling(users: Sequence[Object]) -> str | None:
    for user in users:
        spec = user.data.get("spec", {})
        if spec.get("paused") or spec.get("updateStrategy", {}).get("type") == "OnDelete":
            why = "is paused" if spec.get("paused") else "has the OnDelete strategy"
            return f"{user.subject} {why}, so its pods would not load the change. Make it yourself, and replace them"
    return None


@derived
def stale_in_objects(cluster: Cluster) -> list[AddonCopy]:
    return [copy for copy in wrong_servers(cluster) if isinstance(copy, AddonCopy)]


@dataclass(frozen=True)
class MoveAddon(Move):
    copy: AddonCopy
    touches = Touches.OBJECT

    def _why_not_write(self, cluster: Cluster) -> str | None:
        copy = self.copy
        if not copy.traced:
            return "its expression computes the value, so there is no field to write"
        if not copy.has_port and copy.address and copy.address.port != self.to.port:
            if copy.location.keys:
                readers = some([user.subject for user in copy.users])
                return (
                    f"its port is set apart from it, in {readers}. Keep both in this ConfigMap, or change both by hand"
                )
            return "it has a host and no port. Add the port beside it"
        return why_pods_cannot_reach(cluster, copy, self.to) or _not_rolling(copy.users)

    def obstacle(self, cluster: Cluster) -> str | None:
        return self._why_not_write(cluster) or super().obstacle(cluster)

    def _step(self, cluster: Cluster) -> Step:
        return super().steps(cluster)[0]

    def steps(self, cluster: Cluster) -> list[Step]:
        copy, step, stale = self.copy, self._step(cluster), stale_in_objects(cluster)
        is_configmap = copy.holder.kind == CONFIGMAP
        # Pods cannot come up while any copy that they read is wrong, so they are awaited after the last.
        users = [user for user in copy.users if not is_configmap or all(other.holder is not user for other in stale)]
        siblings = [other for other in stale if other.subject == copy.subject] or [copy]
        reload = _reload(cluster, users, is_configmap, step.restore)
        return [
            replace(
                step,
                phase=Phase.PODS,
                title=f"{step.title} in place of {copy.written}" if len(siblings) > 1 else step.title,
                reload=reload if copy is siblings[-1] else Reload(),
                unload=reload if copy is siblings[0] else Reload(),
                # A later step cannot restore an earlier one's value.
                restore=step.restore and len(siblings) == 1,
            )
        ]


@dataclass(frozen=True)
class MoveTunnel(MoveAddon):
    """The same two gates, without the request that only an API server would answer."""

    def obstacle(self, cluster: Cluster) -> str | None:
        failing = [host for host in self.copy.hosts if not tunnel_reach(cluster, host, self.to).ours]
        if failing:
            why = tunnel_reach(cluster, failing[0], self.to).worst.why
            return f"{self.to} does not lead to this cluster's konnectivity server from {some(failing)}. {why}"
        return self._why_not_write(cluster) or unchecked_nodes(cluster)

    def gates(self, cluster: Cluster) -> list[Gate]:
        return []

    def steps(self, cluster: Cluster) -> list[Step]:
        authority = "".join(certificate.pem for certificate in cluster.authority)
        check = Reload([{"op": "tunnel_verifies", "server": self.to.url, "ca": authority, "path": "/", "samples": 4}])
        title = f"Check that {self.to} verifies in full"
        gates = [Step(Phase.GATE, host, title, str(self.to), reload=check, together=True) for host in self.copy.hosts]
        return [*gates, *super().steps(cluster)]

    def _step(self, cluster: Cluster) -> Step:
        worked = bool(self.copy.address and not tunnel_is_dead(cluster, self.copy, self.copy.address))
        why = f"{self.copy.subject} would go back to {self.copy.written}, which was dead"
        return replace(super()._step(cluster), restore=worked, remember=None if worked else {"refuse": why})


@dataclass(frozen=True)
class MoveRouterFile(Move):
    """kube-router reads its node's kubeconfig when it starts."""

    def _reload(self, cluster: Cluster, through: Address) -> Reload:
        node = cluster.nodes[self.copy.hosts[0]]
        if "kubelet" in node.not_running:
            return Reload()
        pod = {"server": through.url, "credential": node.clients["kubelet"].path, "node": node.node_name}
        pod.update(daemonset="kube-router", namespace=workloads(cluster, DAEMONSET, "kube-router")[0].namespace)
        running = [{"op": "is_running", "process": "kubelet"}]
        return Reload(running, [{"op": "restart_own_pod", **pod}], [{"op": "own_pod_replaced", **pod}], "kube-router")

    def obstacle(self, cluster: Cluster) -> str | None:
        node = cluster.nodes[self.copy.hosts[0]]
        if not workloads(cluster, DAEMONSET, "kube-router") or "kubelet" not in node.clients:
            return (
                "the kube-router DaemonSet or the node's kubelet.conf could not be read, so its pod cannot be replaced"
            )
        return super().obstacle(cluster)

    def steps(self, cluster: Cluster) -> list[Step]:
        (step,) = super().steps(cluster)
        unload = self._reload(cluster, self.copy.address or self.to)
        return [replace(step, phase=Phase.PODS, reload=self._reload(cluster, self.to), unload=unload)]


@dataclass(frozen=True)
class RestartReader(Remedy):
    """Restart a workload so that it reads a copy again. Its pods then make `move`, so the same gates apply."""

    workload: Object
    move: Move
    touches = Touches.OBJECT

    def obstacle(self, cluster: Cluster) -> str | None:
        return _not_rolling([self.workload]) or self.move.obstacle(cluster)

    def gates(self, cluster: Cluster) -> list[Gate]:
        return self.move.gates(cluster)

    def steps(self, cluster: Cluster) -> list[Step]:
        reload = _reload(cluster, [self.workload], restart=True, worked=False)
        title = f"Restart {self.workload.name}"
        return [Step(Phase.PODS, self.move.copy.edit_target.place, title, self.workload.subject, reload=reload)]
