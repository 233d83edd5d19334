"""Give a kubeconfig this cluster's CA."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._errors import InputError
from ..._base.rounds import API
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster
from ..._cluster.copies import Copy, Use
from ..._cluster.edit_target import editing
from ..._cluster.wiring import wrong_servers
from ..._formats.kubeconfig import set_ca
from ..._repair.gates import first_gate
from ..._repair.model import Gate, Phase, Reload, Remedy, Step
from ..processes.repair import await_signatures, reload_on_node
from .authorities import server_certificates


def named(bundle: Sequence[Certificate]) -> str:
    """Every kubeadm CA is called `kubernetes`, so only the fingerprint tells them apart."""
    return ", ".join(f"{one.common_name} (SHA-256 {one.fingerprint[:16]})" for one in bundle)


@dataclass(frozen=True)
class SetAuthority(Remedy):
    copy: Copy
    old: tuple[Certificate, ...]

    def _stays(self, cluster: Cluster) -> bool:
        """A copy that moves is checked and restarted by its move, which must find the new CA in place."""
        return self.copy.use is Use.NODE and self.copy not in wrong_servers(cluster)

    def obstacle(self, cluster: Cluster) -> str | None:
        # Nodes can be outvoted, and a load balancer can lead anywhere. Only an API server's own disk settles it.
        own = [node.certificates.get(node.serving_path or "", [None])[0] for node in cluster.control_plane]
        if not own or not all(one in server_certificates(cluster) for one in own):
            return "the run must include control-plane nodes that agree on the CA"
        try:
            set_ca(self.copy.held.text, self.copy.subject, "".join(one.pem for one in cluster.authority))
        except InputError as error:
            return str(error)
        return (
            first_gate(cluster, self.copy.hosts, self.copy.address)
            if self._stays(cluster) and self.copy.address
            else None
        )

    def gates(self, cluster: Cluster) -> list[Gate]:
        copy = self.copy
        if self._stays(cluster) and copy.address:
            return [Gate(copy.hosts[0], copy.address, copy.server_name, copy.client)]
        return []

    def steps(self, cluster: Cluster) -> list[Step]:
        copy, reload, phase = self.copy, Reload(), Phase.WIDEN
        if copy.held.place == API:
            reload, phase = await_signatures(cluster), Phase.SHARED
        elif self._stays(cluster) and copy.address:
            reload, phase = reload_on_node(cluster.nodes[copy.hosts[0]], copy.client, copy.address), Phase.NODES
        new = cluster.authority
        step = Step(
            phase=phase,
            place=copy.held.place,
            title=f"Give {copy.client} this cluster's CA",
            subject=copy.subject,
            before=named(self.old),
            after=named(new),
            held=copy.held,
            rewrite=editing(lambda text: set_ca(text, copy.subject, "".join(one.pem for one in new))),
            reload=reload,
            restore=False,
            remember={"refuse": "its old CA does not accept this cluster's API servers"},
        )
        return [step]
