"""Move nodes to their new addresses, in place.

    SAVE      check the network, and save etcd's data
    PREPARE   certificates and /etc/hosts; then, for a planned change, the other API servers that use its etcd
    ADDRESS   the control-plane nodes that move
    REJOIN    etcd's member list if it had no quorum, and the API servers that only connect to an etcd that has moved
    ROUTE     local proxies
    NODES     the workers that move
    PODS      kube-proxy
    RECORD    kubeadm's files

The API's objects, and the copies of an endpoint that was a node's address, follow in the run's next pass, since the
API may be down until then.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from ....module_utils._address_files import HOSTS, KUBEADM, AddressFiles
from ....module_utils._addresses import address_edits
from ....module_utils._errors import StepError
from ....module_utils._files import Edit
from ..._base.rounds import Conversation, read
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import editing
from ..._cluster.moves import NodeMove
from ..._cluster.node import Node
from ..._repair.model import Action, Phase, Reload, Remedy, Step
from ..etcd.members import addresses_of, instances
from ..etcd.steps import save_data
from ..local_proxy.collect import local_proxies
from ..local_proxy.repair import SetUpstreams
from .certificates import add_sans
from .collect import Change, etcd_on, is_endpoint, old_servers
from .node_steps import KUBELET_CAN_RESTART, Direction, NodeSteps
from .obstacles import is_moving, is_outage, obstacles, possible_changes, possible_moves, steady_member


def _at_once(steps: Iterable[Step]) -> list[Step]:
    return [replace(step, together=True) for step in steps]


def _network_checks(way: Direction, changes: Sequence[Change], node: Node) -> Iterator[Action]:
    """From a control-plane node to each other's new address, and to etcd."""
    for change in changes:
        for server in old_servers(way.cluster, change) if change.host != node.name else ():
            yield {"op": "can_reach_host", "servers": [way.address(server).url]}
    if etcd := addresses_of(node.api_server_flags.get("etcd-servers", "").split(",")):
        yield {"op": "can_reach_host", "servers": [way.address(server).url for server in etcd]}
    yield KUBELET_CAN_RESTART


def _save(way: Direction, changes: Sequence[Change]) -> Iterator[Step]:
    cluster = way.cluster
    # A move that has begun has passed this.
    servers = [change for change in changes if cluster.nodes[change.host].is_control_plane and not change.is_begun]
    for node in cluster.control_plane if servers else ():
        checks = Reload(list(_network_checks(way, servers, node)))
        yield Step(Phase.SAVE, node.name, "Check the new addresses", "network", reload=checks)
    if any(is_moving(cluster, instance) for change in servers for instance in etcd_on(cluster, change.host)):
        # With no quorum it is not known which member has the latest writes.
        for instance in [steady] if (steady := steady_member(cluster)) else instances(cluster):
            yield save_data(cluster, instance, Phase.SAVE)


def _regain_quorum(way: Direction, nodes: Sequence[NodeSteps]) -> Iterator[Step]:
    for own in nodes:
        yield from own.start_again(Phase.ADDRESS)
    for instance in instances(way.cluster):
        reload, title = Reload(actions=[way.regain_quorum(instance)]), "Give etcd's members their new addresses"
        yield Step(Phase.REJOIN, instance.host, title, "etcd's member list", reload=reload)
    yield from (own.prove(Phase.REJOIN) for own in nodes)


def _one_at_a_time(way: Direction, nodes: Sequence[NodeSteps]) -> Iterator[Step]:
    lost = [own.change.old for own in nodes if own.change and not own.change.is_planned]
    # Before their etcd starts, or the leader could not send it a snapshot.
    if steady := steady_member(way.cluster):
        yield from _at_once(way.update_members(steady, lost))
    for own in nodes:
        if own.change and own.change.is_planned:
            yield from own.planned(own.change.old)
        elif not lost:
            yield from own.leave_old_etcd()
        else:
            phase = Phase.ADDRESS if own.change else Phase.REJOIN
            yield from [*own.start_again(phase), own.prove(phase)]


def _control_plane(way: Direction, nodes: Sequence[NodeSteps]) -> list[Step]:
    servers = [own for own in nodes if own.moves_control_plane]
    return _at_once(_regain_quorum(way, servers)) if is_outage(way.cluster) else list(_one_at_a_time(way, servers))


def _proxies(way: Direction) -> Iterator[Step]:
    for proxy in local_proxies(way.cluster):
        if any(upstream.host in way.moves for upstream in proxy.upstreams):
            yield from SetUpstreams(proxy, tuple(dict.fromkeys(map(way.address, proxy.upstreams)))).steps(way.cluster)


def _remembering(cluster: Cluster, step: Step, change: Change | None) -> Step:
    """For a run that resumes this one, and for `why_no_way_back`."""
    if not change:
        return step
    about = {"was_endpoint": is_endpoint(cluster, change), "in_outage": is_outage(cluster)}
    return replace(step, remember={**(step.remember or {}), "moved": [change.host, change.old, change.new], **about})


def _find(way: Direction) -> Conversation[dict[str, AddressFiles]]:
    spec = {"addresses": {"op": "addresses", "moves": dict(way.moves)}}
    replies = yield from read("Find the old addresses", dict.fromkeys(way.cluster.nodes, spec))
    for host, reply in replies.items():
        if why := reply["addresses"].get("error"):
            raise StepError(f"Nothing was changed, as the files on {host} could not be read: {why}")
    return {host: cast(AddressFiles, reply["addresses"]) for host, reply in replies.items()}


@dataclass(frozen=True)
class CanMove(Remedy):
    """One node's part in MoveNodes, which is only whether it is safe."""

    change: Change

    def obstacle(self, cluster: Cluster) -> str | None:
        return obstacles(cluster).get(self.change)

    def steps(self, cluster: Cluster) -> list[Step]:
        return []


@dataclass(frozen=True)
class MoveNodes(Remedy):
    """Every node that can move, since each may hold the others' addresses too."""

    goes_alone = True

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        changes, moves = possible_changes(cluster), possible_moves(cluster)
        way, by_host = Direction(cluster, {move.old: move.new for move in moves}), {one.host: one for one in changes}
        found = yield from _find(way)
        nodes = [NodeSteps(way, node, by_host.get(host), found[host]) for host, node in cluster.nodes.items()]
        steps = [*_at_once(_save(way, changes)), *(yield from add_sans(cluster, moves))]
        steps += [*_control_plane(way, nodes), *_proxies(way)]
        servers_move = any(own.change and own.node.own_server for own in nodes)
        for own in nodes:
            steps += _at_once([*own.edits(Phase.PREPARE, HOSTS), *own.edits(Phase.RECORD, KUBEADM)])
            if "kubelet" in own.node.clients and "kubelet" not in own.node.not_running:
                steps += [] if own.moves_control_plane else own.kubelet()
                steps += _at_once([own.kube_proxy()]) if own.change or servers_move else []
        return [_remembering(cluster, step, by_host.get(step.place)) for step in steps]


def kubeadm_edits(text: str, moves: Mapping[str, str]) -> list[Edit]:
    """Of certSANs and etcd's endpoints. controlPlaneEndpoint is a copy of the endpoint, and moves with the others."""
    endpoint = [line.span() for line in re.finditer(r"(?m)^controlPlaneEndpoint:.*", text)]
    edits = address_edits(text, moves)
    return [edit for edit in edits if not any(start <= edit.start < end for start, end in endpoint)]


@dataclass(frozen=True)
class RecordAddresses(Remedy):
    """kubeadm-config, from which the next join or upgrade would take an old address."""

    moves: tuple[NodeMove, ...]

    def steps(self, cluster: Cluster) -> list[Step]:
        target, moves = cluster.configmap("kubeadm-config"), {move.old: move.new for move in self.moves}
        if not target or not (edits := kubeadm_edits(target.text, moves)):
            return []
        olds = list(dict.fromkeys(target.text[edit.start : edit.end] for edit in edits))
        step = Step(
            phase=Phase.SHARED,
            place=target.place,
            title="Write the new address",
            subject=target.subject,
            before="\n".join(olds),
            after="\n".join(moves[old] for old in olds),
            edit_target=target,
            rewrite=editing(lambda text: kubeadm_edits(text, moves)),
        )
        return [step]
