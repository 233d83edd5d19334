"""Which changes of address can be made now, and why each of the others cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.context import Goal
from ..._cluster.moves import NodeMove
from ..._cluster.node import Node
from ..._cluster.servers import absent_nodes, down_servers
from ..certificates import pki
from ..etcd.members import PEER_URLS, Instance, addresses_of, cluster_of, instances
from .certificates import additions, why_not_add
from .collect import RULE, Change, changes, etcd_on, is_endpoint, old_servers

_UNPLANNED = "At a time when the API may be away, take the old address off the node and run again"


@derived
def _wanted(cluster: Cluster) -> list[Change]:
    return [change for change in changes(cluster) if not pki.is_ignored(cluster, RULE, change.old, change.host)]


def is_moving(cluster: Cluster, instance: Instance) -> bool:
    """etcd may be on a network of its own, which stays as it is."""
    bound = {at.host for at in instance.addresses(PEER_URLS)}
    own = (change for change in _wanted(cluster) if change.host == instance.host)
    return any(change.old in bound or change.new in bound for change in own)


@derived
def cut_off_members(cluster: Cluster) -> list[Instance]:
    lost = {change.host for change in _wanted(cluster) if not change.is_planned}
    return [instance for instance in instances(cluster) if instance.host in lost and is_moving(cluster, instance)]


@derived
def steady_member(cluster: Cluster) -> Instance | None:
    """One that has kept its address, if enough of them have to keep a quorum while the others restart."""
    staying = [instance for instance in instances(cluster) if instance not in cut_off_members(cluster)]
    is_majority = len(staying) > len(cut_off_members(cluster))
    return next((instance for instance in staying if is_majority and instance.has_quorum), None)


def is_outage(cluster: Cluster) -> bool:
    """No node can be proved alone, since etcd has its quorum again only when several are back."""
    return bool(cut_off_members(cluster)) and not steady_member(cluster)


def needs_relay(cluster: Cluster) -> bool:
    return is_outage(cluster) and len(instances(cluster)) > 1


@derived
def _holders(cluster: Cluster) -> dict[str, str]:
    return {address: node.name for node in cluster.nodes.values() for address in node.survey["addresses"]}


@derived
def _counts(cluster: Cluster) -> Counter[object]:
    return Counter(key for change in _wanted(cluster) for key in (change.old, change.new, (change.host,)))


def _of_addresses(cluster: Cluster, change: Change) -> Iterator[str]:
    if ":" in change.old:
        yield "only IPv4 addresses can be moved"
    if _counts(cluster)[(change.host,)] > 1:
        yield "the node has lost several addresses, and only one can be moved"
    if _counts(cluster)[change.old] > 1 or _counts(cluster)[change.new] > 1:
        yield "another node had or has one of these addresses too, so a file that holds it could mean either"
    # Until a relay's address has run out, it is on the other control-plane nodes.
    if not (change.is_planned or change.is_begun) and change.old in _holders(cluster):
        yield f"{_holders(cluster)[change.old]} has {change.old} now, so a file that holds it could mean either node"


def _of_old_address(cluster: Cluster, change: Change) -> Iterator[str]:
    """A copy of a VM has its original's member id and keys, so it could change the original cluster's member list."""
    for address in old_servers(cluster, change) if not change.is_begun else ():
        for attempt in (cluster.reading(change.host, f"vacancy {address}") or {}).get("attempts", []):
            if attempt["stage"] != "connect":
                yield f"something still answers at {address}. If this node is a copy, cut it off from its original"
            elif attempt.get("reason") == "refused" and needs_relay(cluster) and not cluster.settings.force:
                yield (
                    f"{address} refuses connections, so another machine may have that address, which the other "
                    "control-plane nodes would hold for some seconds. If none has, add -e apiwire_force=true"
                )


def _of_etcd(cluster: Cluster, change: Change) -> Iterator[str]:
    moving = [instance for instance in etcd_on(cluster, change.host) if is_moving(cluster, instance)]
    if moving and not cluster.nodes[change.host].is_control_plane:
        yield "it runs etcd and no API server, and such a host cannot be moved"
    if moving and len(etcd_on(cluster, change.host)) > 1:
        yield "it runs more than one etcd, and only one can be moved"
    if any(not instance.reading["source"] for instance in moving):
        yield "its etcd is set up by neither a manifest nor /etc/etcd.env, so its settings cannot be changed"
    for instance in instances(cluster) if moving and needs_relay(cluster) else ():
        if instance.host not in cluster.nodes:
            yield f"etcd has no quorum, and has a member on {instance.host}, which is no node"
        if not instance.runs and instance not in cut_off_members(cluster):
            yield f"etcd has no quorum, and its member on {instance.host} is down for another reason. Start that first"
        if any(at.host in ("0.0.0.0", "::") for at in instance.addresses(["listen-peer-urls"])):
            yield f"etcd on {instance.host} listens for its peers on every address, which leaves none for a relay"


def _etcd_servers(node: Node) -> set[str]:
    return {address.host for address in addresses_of(node.api_server_flags.get("etcd-servers", "").split(","))}


def _is_etcd_server(cluster: Cluster, address: str) -> bool:
    return any(address in _etcd_servers(node) for node in cluster.control_plane)


def _of_planned(cluster: Cluster, change: Change) -> Iterator[str]:
    """A cluster that works must go on working, so another API server and a quorum have to be there throughout."""
    node = cluster.nodes[change.host]
    if any(not other.is_planned for other in _wanted(cluster)):
        yield "the nodes that have lost their address go first. Run again once they are back"
    if not node.is_control_plane or change.is_begun:
        return
    if "via" not in cluster.snapshot.api or down_servers(cluster):
        yield "an API server is down, and this node's has to restart"
    if len(cluster.control_plane) < 2:
        yield f"its API server is the only one, and has to restart. {_UNPLANNED}"
    if is_endpoint(cluster, change):
        yield f"{change.old} is the endpoint, and no load balancer. {_UNPLANNED}"
    shared = [other for other in _wanted(cluster) if other.is_begun or _is_etcd_server(cluster, other.old)]
    if change in shared and (first := max(shared, key=lambda other: other.is_begun)) is not change:
        yield f"the API servers can do without only one etcd member at a time, and that on {first.host} goes first"
    for instance in (instance for instance in etcd_on(cluster, node.name) if is_moving(cluster, instance)):
        etcd = cluster_of(cluster, instance)
        if not (etcd and len(etcd.voters) > 2):
            yield f"its etcd has to restart, and is not one of three or more. {_UNPLANNED}"
    for other in cluster.control_plane:
        if other is not node and _etcd_servers(other) == {change.old}:
            yield f"the API server on {other.name} has no other etcd member. {_UNPLANNED}"


def _of_control_plane(cluster: Cluster, change: Change) -> Iterator[str | None]:
    if names := [absent.name for absent in absent_nodes(cluster) if absent.control_plane and not absent.accepted]:
        yield (
            f"{some(names)} could not be checked, and may hold the old address too. Give the inventory each node's "
            f"present address, or set -e apiwire_accept_unchecked={','.join(names)}"
        )
    for leaf in pki.leaves(cluster)[change.host]:
        if pki.has_expired(cluster, leaf) and leaf.client_name != "root":
            yield f"{leaf.path} has expired. Run `kubeadm certs renew all` on the node, and then this again"
    if cluster.nodes[change.host].api_server_flags.get("bind-address") == change.old:
        yield f"its API server has --bind-address={change.old}. Remove that flag from its manifest, and run again"
    for addition in additions(cluster, [NodeMove(change.host, change.old, change.new or "")]):
        yield why_not_add(cluster, addition)


def _own_obstacles(cluster: Cluster, change: Change) -> Iterator[str | None]:
    node = cluster.nodes[change.host]
    if cluster.installed_by.rebuild:
        yield f"{cluster.installer} owns the nodes"
    if cluster.context.goal is Goal.MOVE:
        yield "a node's address and the endpoint are moved in separate runs. Use repair first"
    yield from _of_addresses(cluster, change)
    if "kubelet" in node.not_running or "kubelet" not in node.clients:
        yield "the node has no kubelet that could be restarted"
    yield from _of_etcd(cluster, change)
    yield from _of_planned(cluster, change) if change.is_planned else _of_old_address(cluster, change)
    yield from _of_control_plane(cluster, change) if node.is_control_plane else ()


@derived
def obstacles(cluster: Cluster) -> dict[Change, str | None]:
    """A control-plane node that has lost its address and cannot move holds up the others, which may need it."""
    own = {
        change: next(filter(None, _own_obstacles(cluster, change)), None) if change.new else "its address is not known"
        for change in _wanted(cluster)
    }
    lost = (change for change, why in own.items() if why and not change.is_planned)
    stuck = [change.host for change in lost if cluster.nodes[change.host].is_control_plane]
    waiting = f"{some(stuck)} must move too, and cannot" if stuck else None
    return {change: why or waiting for change, why in own.items()}


@derived
def possible_changes(cluster: Cluster) -> list[Change]:
    return [change for change, why in obstacles(cluster).items() if not why]


def possible_moves(cluster: Cluster) -> list[NodeMove]:
    return [NodeMove(change.host, change.old, change.new) for change in possible_changes(cluster) if change.new]
