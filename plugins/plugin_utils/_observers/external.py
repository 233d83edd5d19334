"""The addresses that only people outside use. The controller dials them, and no node does."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._rounds import CONTROLLER
from ._model import Want


def wants(cluster: Cluster) -> Iterator[Want]:
    authority: str | None = "".join(certificate.pem for certificate in cluster.authority)
    if not authority:
        operator = cluster.reading(CONTROLLER, "operator") or {}
        if cluster.nodes or "authority" not in operator:
            return
        authority = operator["authority"]
    for address in cluster.context.declared.external_endpoints:
        yield Want(CONTROLLER, f"external {address}", {"op": "external", "address": address, "authority": authority})
