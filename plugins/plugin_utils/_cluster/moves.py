"""The addresses that a repair has moved nodes from, which only its journal knows once their files are written."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...module_utils._journal import Undo
from .._base.address import Address, as_ip
from .cluster import Cluster, derived
from .copies import copies
from .runs import PastRun, journals, runs


class NodeMove(NamedTuple):
    host: str
    old: str
    new: str


def _moves_of(cluster: Cluster, run: PastRun) -> list[NodeMove]:
    """Without those of a node whose address has changed once more."""
    moves, nodes = (NodeMove(*move) for move in run.get("moved", [])), cluster.nodes
    return [move for move in moves if move.host in nodes and move.new in nodes[move.host].survey["addresses"]]


@derived
def _last_run(cluster: Cluster) -> PastRun:
    return next((run for run in reversed(runs(cluster)) if run.get("moved")), PastRun())


@derived
def open_moves(cluster: Cluster) -> list[NodeMove]:
    """Those of a run that is not finished, be it this one."""
    return _moves_of(cluster, _last_run(cluster)) if _last_run(cluster).get("state") == "started" else []


def former_addresses(cluster: Cluster, host: str) -> list[str]:
    return [move.old for run in runs(cluster) for move in _moves_of(cluster, run) if move.host == host]


def is_at_work(cluster: Cluster) -> bool:
    """Whether this run is looking at what it has done itself."""
    locks = (journal["lock"] for journal in journals(cluster).values())
    return any(lock and lock["token"] == cluster.context.run_id for lock in locks)


def _moved_by_hand(cluster: Cluster, dead: Address) -> Address | None:
    """The only API server's address, if the endpoint can only have been what that server advertised before.

    kubeadm publishes that in cluster-info, unless it has a controlPlaneEndpoint, which it puts in the certificate.
    """
    if len(cluster.control_plane) != 1 or len(set(cluster.api_servers.values())) != 1 or not cluster.kubeadm:
        return None
    (node,) = cluster.control_plane
    if not node.advertised or node.advertised == dead or node.advertised.port != dead.port or not as_ip(dead.host):
        return None
    published = any(copy.client == "cluster-info" and copy.address == dead for copy in copies(cluster))
    is_certified = any(leaf.covers(dead.host) for leaf in node.certificates.get(node.serving_path or "", ())[:1])
    return node.advertised if published and not (is_certified and cluster.kubeadm.control_plane_endpoint) else None


def _moved_to(moves: Iterable[NodeMove], address: Address) -> Address | None:
    return next((Address(move.new, address.port) for move in moves if move.old == address.host), None)


def successor(cluster: Cluster, dead: Address) -> Address | None:
    """Where an endpoint that no longer answers is now, if it was one node's own address."""
    return _moved_to(_moves_of(cluster, _last_run(cluster)), dead) or _moved_by_hand(cluster, dead)


def as_moving(cluster: Cluster, declared: Address) -> Address:
    """An inventory may have the old address for as long as the move takes."""
    return _moved_to(open_moves(cluster), declared) or declared


def why_no_way_back(cluster: Cluster, undo: Undo) -> str | None:
    """Why an entry of a move cannot be undone, not even by force."""
    if "moved" not in undo:
        return None
    host, old, new = undo["moved"]
    own = cluster.nodes[host].survey["addresses"] if host in cluster.nodes else []
    again = f"run: {cluster.context.command('repair', also_repair='node-address-changed')}"
    stops_all = undo.get("in_outage") and len(cluster.control_plane) > 1
    if undo.get("was_endpoint") and stops_all:
        return f"that run moved the endpoint and etcd's quorum. To go back, give {host} {old} for {new} and {again}"
    if undo.get("was_endpoint") and not {old, new}.issubset(own):
        return f"that run moved the endpoint, so its clients need both addresses. Give {host} {old} beside {new} first"
    if old not in own:
        return f"{host} does not have {old}, to which it would go back. Give it that address first"
    if stops_all and new in own and "via" in cluster.snapshot.api:
        return f"the whole control plane would restart at once, and it works. Take {new} off {host} first"
    return None
