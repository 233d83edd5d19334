"""The two gates that stand before a move."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._address import Address
from .._cluster.cluster import Cluster
from .._cluster.intent import intent
from .._topology.model import some
from .model import Gate, Phase, Reload, Step


def first_gate(cluster: Cluster, hosts: Sequence[str], address: Address) -> str | None:
    """Why nothing may be written towards an address: it does not lead every one of these hosts to this cluster."""
    if not hosts:
        return f"no node was examined, so nothing shows that {address} works from the nodes"
    if str(address) in cluster.context.declared.external_endpoints and address != intent(cluster).recorded:
        return f"apiwire_external_endpoints lists {address}, and no node is ever pointed at an outside address"
    failing = [host for host in hosts if not cluster.reach(host, address).ours]
    if not failing:
        return None
    why = cluster.reach(failing[0], address).worst.why
    return f"{address} does not lead to this cluster from {some(failing)}. {why}"


def second_gate(cluster: Cluster, gates: Iterable[Gate]) -> list[Step]:
    """Steps that change nothing, and fail unless the address verifies in full on connection after connection."""
    authority = "".join(certificate.pem for certificate in cluster.authority)
    samples = min(4 * max(len(cluster.control_plane), 1), 20) if len(cluster.nodes) <= 20 else 4
    steps = []
    for gate in dict.fromkeys(gates):
        check = {
            "op": "reaches",
            "server": gate.address.url,
            "server_name": gate.server_name,
            "ca": authority,
            "credential": cluster.nodes[gate.host].survey["kubeconfigs"].get("kubelet"),
            "samples": samples,
        }
        title = f"Check that {gate.address} verifies in full"
        steps.append(Step(Phase.GATE, gate.host, title, str(gate.address), reload=Reload([check]), together=True))
    return steps
