"""The addresses that only people outside use. The controller dials them, and no node does."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.wants import Want
from .._rounds import CONTROLLER


def wants(cluster: Cluster) -> Iterator[Want]:
    authority = "".join(certificate.pem for certificate in cluster.authority)
    if not cluster.nodes:
        authority = (cluster.reading(CONTROLLER, "operator") or {}).get("authority") or ""
    if not authority:
        return
    for address in cluster.context.declared.external_endpoints:
        yield Want(CONTROLLER, f"external {address}", {"op": "external", "address": address, "authority": authority})
