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
from ..._repair.model import Gate, Phase, Remedy, Step
from ..certificates.collect import retired_names
from ..certificates.pki import serving
from ..certificates.repair_sans import name_gate, record
from ..processes.repair import await_signatures, reload_on_node, restart_proxy


@dataclass(frozen=True)
class Move(Remedy):
    copy: Copy
    to: Address

    def obstacle(self, cluster: Cluster) -> str | None:
        gap = unchecked_nodes(cluster) if self.copy.held.place == API else None
        gap = gap or first_gate(cluster, self.copy.hosts, self.to)
        gap = gap or name_gate(cluster, self.to, self.copy.server_name)
        # A move is made whole or not at all, so even a client that needs no new name waits for it.
        endpoint = intent(cluster).endpoint if cluster.context.goal is Goal.MOVE else None
        return gap or (name_gate(cluster, endpoint) if endpoint else None)

    def gates(self, cluster: Cluster) -> list[Gate]:
        return [Gate(host, self.to, self.copy.server_name, self.copy.client) for host in self.copy.hosts]

    def steps(self, cluster: Cluster) -> list[Step]:
        copy, old = self.copy, self.copy.address
        worked = bool(old and all(cluster.reach(host, old, name=copy.server_name).usable for host in copy.hosts))
        step = Step(
            phase=Phase.SHARED if copy.held.place == API else Phase.NODES,
            place=copy.held.place,
            title=f"Point {copy.client} at {self.to}",
            subject=copy.subject,
            before=copy.written,
            after=copy.spell(self.to),
            held=copy.held,
            rewrite=copy.rewrite(self.to),
            restore=worked,
            remember={"client": copy.client, "server": old and old.url},
            servers=[self.to],
        )
        if copy.use is Use.NODE:
            node = cluster.nodes[copy.hosts[0]]
            unload = reload_on_node(node, copy.client, old or self.to)
            return [replace(step, reload=reload_on_node(node, copy.client, self.to), unload=unload)]
        if copy.rule == "kube-proxy-server":
            return [step, *(one for host in copy.hosts for one in restart_proxy(cluster.nodes[host], self.to))]
        if copy.rule == "cluster-info-server":
            reload = await_signatures(cluster)
            return [replace(step, reload=reload, unload=reload)]
        if copy.rule == "control-plane-endpoint":
            return [*self._keep_old_name(cluster), replace(step, phase=Phase.RECORD)]
        return [step]

    def _keep_old_name(self, cluster: Cluster) -> list[Step]:
        """kubeadm issued that name only for being the endpoint, so a node that joins later would lack it."""
        old = self.copy.address
        if cluster.context.goal is not Goal.MOVE or not old or old.host in (self.to.host, *retired_names(cluster)):
            return []
        if old in cluster.api_servers or not all(one.certificate.covers(old.host) for one in serving(cluster).values()):
            return []
        # No certificate gains the name, so a rollback need not ask who dials it.
        return [replace(step, remember=None) for step in record(cluster, [old.host], Phase.WIDEN)]
