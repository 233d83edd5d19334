"""Give a kubeconfig this cluster's CA."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._errors import InputError
from ....module_utils._files import Edit
from ..._base.address import Address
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
from .pki import certificates_on_disk, server_certificates


def show_bundle(bundle: Sequence[Certificate]) -> str:
    """Every kubeadm CA is called `kubernetes`, so only the fingerprint tells them apart."""
    return ", ".join(f"{ca.common_name} (SHA-256 {ca.fingerprint[:16]})" for ca in bundle)


@dataclass(frozen=True)
class SetAuthority(Remedy):
    copy: Copy
    old: tuple[Certificate, ...]

    def _staying_at(self, cluster: Cluster) -> Address | None:
        """None for a copy that moves: it is checked and restarted by its move, which must find the new CA in place."""
        return self.copy.address if self.copy.use is Use.NODE and self.copy not in wrong_servers(cluster) else None

    def _edits(self, cluster: Cluster, text: str) -> list[Edit]:
        return set_ca(text, self.copy.subject, "".join(ca.pem for ca in cluster.authority))

    def obstacle(self, cluster: Cluster) -> str | None:
        # Nodes can be outvoted, and a load balancer can lead anywhere. Only an API server's own disk settles it.
        on_disk = certificates_on_disk(cluster)
        if not on_disk or not all(certificate in server_certificates(cluster) for certificate in on_disk):
            return "the run must include control-plane nodes that agree on the CA"
        try:
            self._edits(cluster, self.copy.edit_target.text)
        except InputError as error:
            return str(error)
        address = self._staying_at(cluster)
        return first_gate(cluster, self.copy.hosts, address) if address else None

    def gates(self, cluster: Cluster) -> list[Gate]:
        copy, address = self.copy, self._staying_at(cluster)
        return [Gate(copy.hosts[0], address, copy.server_name, copy.client)] if address else []

    def steps(self, cluster: Cluster) -> list[Step]:
        copy, reload, phase = self.copy, Reload(), Phase.WIDEN
        if copy.edit_target.place == API:
            reload, phase = await_signatures(cluster), Phase.SHARED
        elif address := self._staying_at(cluster):
            reload, phase = reload_on_node(cluster.nodes[copy.hosts[0]], copy.client, address), Phase.NODES
        step = Step(
            phase=phase,
            place=copy.edit_target.place,
            title=f"Give {copy.client} this cluster's CA",
            subject=copy.subject,
            before=show_bundle(self.old),
            after=show_bundle(cluster.authority),
            edit_target=copy.edit_target,
            rewrite=editing(lambda text: self._edits(cluster, text)),
            reload=reload,
            restore=False,
            remember={"refuse": "its old CA does not accept this cluster's API servers"},
        )
        return [step]
