"""External addresses, which only people and tools use. The controller connects to them, and no node does."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.rounds import CONTROLLER
from ..._cluster.cluster import Cluster
from ..._cluster.requests import Request


def collect_external(cluster: Cluster) -> Iterator[Request]:
    authority = "".join(certificate.pem for certificate in cluster.authority)
    if not cluster.nodes:
        authority = (cluster.reading(CONTROLLER, "operator") or {}).get("authority") or ""
    if not authority:
        return
    for address in cluster.context.declared.external_endpoints:
        yield Request(CONTROLLER, f"external {address}", {"op": "external", "address": address, "authority": authority})


def collect_for_installer(cluster: Cluster) -> Iterator[Request]:
    declared, installer = cluster.context.declared, cluster.installed_by
    if not installer.ignores_kubeconfig or not declared.owner:
        return
    spec = {"op": "handshake", "ignore_kubeconfig": True, "never": list(installer.dns_placeholders)}
    for address in dict.fromkeys([declared.owner["dials"], *declared.external_endpoints]):
        yield Request(CONTROLLER, f"{installer.name} {address}", {**spec, "server": f"https://{address}"})
    if cluster.settings.kubeconfig or cluster.settings.context:
        yield Request(CONTROLLER, "operator route", {"op": "operator_route"})
