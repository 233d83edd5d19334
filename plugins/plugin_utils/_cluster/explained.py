"""Whether a failed connection is only the symptom of a certificate's fault, which has a finding of its own."""

from __future__ import annotations

from .._address import Address
from . import pki
from .cluster import Cluster, derived
from .copies import Copy
from .names import lacking
from .wire import Attempt, Reach, State


@derived
def _holders(cluster: Cluster) -> list[tuple[pki.Leaf, set[object]]]:
    return [
        (leaf, {leaf.certificate, cluster.served(cluster.nodes[leaf.host])}) for leaf in pki.serving(cluster).values()
    ]


def _is_explained(cluster: Cluster, host: str, name: str, attempt: Attempt, copy: Copy | None) -> bool:
    if attempt.state is State.UNAUTHORIZED:
        own = [
            leaf for leaf in pki.leaves(cluster)[host] if leaf.client and copy and leaf.client.path == copy.credential
        ]
        return any(pki.is_out_of_date(cluster, leaf.certificate) for leaf in own)
    if attempt.state not in (State.WRONG_NAME, State.EXPIRED):
        return False
    return any(
        attempt.certificate != leaf.certificate
        or (attempt.state is State.WRONG_NAME and leaf.host in lacking(cluster).get(name, ()))
        or (attempt.state is State.EXPIRED and pki.is_out_of_date(cluster, leaf.certificate))
        for leaf, known in _holders(cluster)
        if attempt.certificate in known
    )


def certificates_explain(cluster: Cluster, host: str, address: Address, reach: Reach, copy: Copy | None) -> bool:
    name = ((copy and copy.server_name) or address.host).lower()
    failed = [attempt for attempt in reach.attempts if attempt.state is not State.OK]
    return bool(failed) and all(_is_explained(cluster, host, name, attempt, copy) for attempt in failed)
