"""The address that the kops command derives, and the operator's own route, both from the controller."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.wants import Want
from .._rounds import CONTROLLER
from .._topology.owner import KOPS_PLACEHOLDER


def wants(cluster: Cluster) -> Iterator[Want]:
    declared = cluster.context.declared
    if declared.installer != "kops" or not declared.owner:
        return
    spec = {"op": "handshake", "ignore_kubeconfig": True, "never": [KOPS_PLACEHOLDER]}
    for address in dict.fromkeys([declared.owner["dials"], *declared.external_endpoints]):
        yield Want(CONTROLLER, f"kops {address}", {**spec, "server": f"https://{address}"})
    if cluster.settings.kubeconfig or cluster.settings.context:
        yield Want(CONTROLLER, "operator route", {"op": "operator_route"})
