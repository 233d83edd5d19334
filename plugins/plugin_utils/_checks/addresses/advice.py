"""What a change of address asks of the operator: the load balancer, the inventory, and what repair leaves alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....module_utils._addresses import addresses_in
from ..._base.address import LOCALHOST, Address
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent
from ..._cluster.moves import NodeMove, open_moves
from ..finding import FixStep
from .collect import RULE, Change, is_endpoint
from .obstacles import possible_changes, possible_moves

_MOST_FILES = 10


def _for_endpoint(cluster: Cluster, moves: Sequence[NodeMove]) -> Iterator[str]:
    endpoint, backends = intent(cluster).balancer or intent(cluster).endpoint, []
    for move in moves if endpoint and endpoint.host not in LOCALHOST else ():
        if endpoint and (advertised := cluster.nodes[move.host].advertised):
            old, new = (Address(host, advertised.port) for host in (move.old, move.new))
            if endpoint in (old, new):
                yield f"Give kubeconfigs outside the cluster the server {new.url}."
            elif is_endpoint(cluster, Change(*move)):
                yield f"Wherever DNS or a hosts file outside the cluster has {endpoint.host}, give it {move.new}."
            elif endpoint not in cluster.api_servers:
                backends.append(f"{old} with {new}")
    if backends:
        yield f"In the load balancer for {endpoint}, replace {', '.join(backends)}."


def _for_inventory(moves: Sequence[NodeMove]) -> str:
    listed = some([f"{move.host} {move.new}" for move in moves])
    return f"Wherever the inventory or a fact cache has an old address, as in ip or access_ip, write the new: {listed}."


@derived
def steps_to_move(cluster: Cluster) -> list[FixStep]:
    moves = possible_moves(cluster)
    steps = [FixStep(text) for text in _for_endpoint(cluster, moves)]
    command = cluster.context.command("repair", also_repair=RULE)
    steps += [FixStep(f"Move {some([move.host for move in moves])}.", command), FixStep(_for_inventory(moves))]
    if planned := [change.old for change in possible_changes(cluster) if change.is_planned]:
        steps.append(FixStep(f"Only then take {some(planned)} away."))
    return steps


def _left_alone(cluster: Cluster, olds: set[str]) -> Iterator[str]:
    """etcd's --initial-cluster is not among them: it is read only with an empty data directory."""
    for node in cluster.nodes.values():
        for path, file in node.files.items():
            is_etcds = path in node.manifests and node.manifests[path].name == "etcd"
            if not is_etcds and (held := addresses_in(file.get("text", ""), olds)):
                yield f"{path} on {node.name} still holds {some(held)}."


def advice(cluster: Cluster) -> list[str]:
    """After a run that has moved nodes, or in check mode would."""
    check_mode = cluster.context.check_mode
    moves = possible_moves(cluster) if check_mode else open_moves(cluster)
    if not moves or RULE not in cluster.settings.also_repair:
        return []
    lines = [*_for_endpoint(cluster, moves), _for_inventory(moves)]
    lines.append("Restart the pod network's pods on the nodes that have moved, if it reads their addresses once.")
    if check_mode:
        return ["A second pass then moves what else connects to an old address.", *lines, ""]
    return [*lines, *list(_left_alone(cluster, {move.old for move in moves}))[:_MOST_FILES], ""]
