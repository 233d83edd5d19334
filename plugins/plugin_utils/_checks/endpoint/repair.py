"""Point one copy at another address."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._base.address import Address
from ..._base.rounds import API
from ..._cluster.cluster import Cluster
from ..._cluster.context import Goal
from ..._cluster.copies import Copy, Use
from ..._cluster.intent import intent
from ..._cluster.servers import unchecked_nodes
from ..._repair.gates import first_gate
from ..._repair.model import Gate, Phase, Redirect, Remedy, Step
from ..certificates.collect import retired_sans
from ..certificates.pki import serving
from ..certificates.repair_sans import record, san_gate
from ..processes.repair import await_signatures, reload_on_node


@dataclass(frozen=True)
class Move(Remedy):
    """A copy whose move takes more than a write and a restart on its node has a subclass."""

    copy: Copy
    to: Address

    def obstacle(self, cluster: Cluster) -> str | None:
        gap = unchecked_nodes(cluster) if self.copy.edit_target.place == API else None
        gap = gap or first_gate(cluster, self.copy.hosts, self.to)
        gap = gap or san_gate(cluster, self.to, self.copy.server_name)
        # A move is made whole or not at all, so even a client that needs no new SAN waits for it.
        endpoint = intent(cluster).endpoint if cluster.context.goal is Goal.MOVE else None
        return gap or (san_gate(cluster, endpoint) if endpoint else None)

    def gates(self, cluster: Cluster) -> list[Gate]:
        return [Gate(host, self.to, self.copy.server_name, self.copy.client) for host in self.copy.hosts]

    def steps(self, cluster: Cluster) -> list[Step]:
        copy, old = self.copy, self.copy.address
        worked = bool(old and all(cluster.reach(host, old, name=copy.server_name).usable for host in copy.hosts))
        step = Step(
            phase=Phase.SHARED if copy.edit_target.place == API else Phase.NODES,
            place=copy.edit_target.place,
            title=f"Point {copy.client} at {self.to}",
            subject=copy.subject,
            before=copy.written,
            after=copy.spell(self.to),
            edit_target=copy.edit_target,
            rewrite=copy.rewrite(self.to),
            restore=worked,
            remember={"client": copy.client, "server": old.url if old else None},
            redirect=Redirect(copy.edit_target.target, [self.to]),
        )
        if copy.use is Use.NODE:
            node = cluster.nodes[copy.hosts[0]]
            unload = reload_on_node(node, copy.client, old or self.to)
            return [replace(step, reload=reload_on_node(node, copy.client, self.to), unload=unload)]
        return [step]


class MoveClusterInfo(Move):
    def steps(self, cluster: Cluster) -> list[Step]:
        (step,), reload = super().steps(cluster), await_signatures(cluster)
        return [replace(step, reload=reload, unload=reload)]


class MoveControlPlaneEndpoint(Move):
    def steps(self, cluster: Cluster) -> list[Step]:
        (step,) = super().steps(cluster)
        return [*self._keep_old_san(cluster), replace(step, phase=Phase.RECORD)]

    def _keep_old_san(self, cluster: Cluster) -> list[Step]:
        """kubeadm issued that SAN only for being the endpoint, so a node that joins later would lack it."""
        old = self.copy.address
        if cluster.context.goal is not Goal.MOVE or not old or old.host in (self.to.host, *retired_sans(cluster)):
            return []
        leaves = serving(cluster).values()
        if old in cluster.api_servers or not all(leaf.certificate.covers(old.host) for leaf in leaves):
            return []
        # No certificate gains the SAN, so a rollback need not ask who uses it.
        return [replace(step, remember=None) for step in record(cluster, [old.host], Phase.WIDEN)]
