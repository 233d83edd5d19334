"""Whether it is clear which endpoint is meant, and whether each copy of the address is right for its clients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from ....module_utils._layout import HOME_CLIENTS
from ..._base.address import LOCALHOST, Address, split_address, without_empty_port
from ..._cluster.cluster import Cluster
from ..._cluster.context import Goal
from ..._cluster.copies import Copy
from ..._cluster.intent import intent, is_alive, is_one_node
from ..._cluster.path import State
from ..._cluster.wiring import wrong_servers
from ..finding import ERROR, WARNING, Finding, rule
from ..processes.collect import is_dormant
from .repair import Move, MoveClusterInfo, MoveControlPlaneEndpoint

# By rule, the remedy for a copy that is wrong.
_MOVES = {
    "kubeconfig-server": Move,
    "control-plane-endpoint": MoveControlPlaneEndpoint,
    "kubeadm-file-endpoint": Move,
}


@rule()
def variables_can_work(cluster: Cluster) -> Iterator[Finding]:
    """These ids are the plan's, and are described with it."""
    for problem in cluster.context.declared.problems:
        fix = f"Change {problem['variable']}."
        yield Finding(problem["rule"], problem["severity"], problem["variable"], problem["message"], fix)


@rule("endpoint-unclear", "endpoint-disputed")
def endpoint_is_settled(cluster: Cluster) -> Iterator[Finding]:
    meant, context = intent(cluster), cluster.context
    if meant.candidates and meant.endpoint:
        others = [str(address) for address in meant.candidates if address != meant.endpoint]
        alive = is_alive(cluster, meant.endpoint)
        state = "but other clients use" if alive else "which does not work. This cluster does answer at"
        yield Finding(
            "endpoint-unclear",
            ERROR,
            str(meant.endpoint),
            f"No variable declares the endpoint. {meant.source} gives {meant.endpoint}, {state} {', '.join(others)}.",
            f"Say which is meant, for example: {context.command('migrate' if alive else 'repair', endpoint=others[0])}",
            expected=" or ".join(map(str, meant.candidates)),
            found=str(meant.endpoint),
        )
    if meant.disputed:
        move = context.command("migrate", endpoint=str(meant.declared))
        yield Finding(
            "endpoint-disputed",
            ERROR,
            meant.source,
            f"{context.declared.source} gives {meant.declared}, but the cluster has {meant.recorded}, which works.",
            f"If the inventory is stale, correct it. To move: {move}",
            expected=str(meant.declared),
            found=str(meant.recorded),
        )


def _why(cluster: Cluster, copy: Copy, address: Address) -> tuple[list[str], str, bool]:
    """The hosts that suffer, the cause, and whether the copy works today."""
    if copy.is_plain_http:
        return list(copy.hosts), "Its server lacks https://, so its clients speak plain HTTP and are refused.", False
    if address.host in LOCALHOST and not copy.host_network:
        return list(copy.hosts), f"Its pods have no hostNetwork, so {address.host} is each pod itself.", False
    reached = {host: cluster.reach(host, address, name=copy.server_name) for host in copy.hosts}
    failing = {host: reach for host, reach in reached.items() if reach.checked and not reach.usable}
    # Where nothing answers, that is the graver fault: a missing SAN could be added.
    failing = {host: reach for host, reach in failing.items() if reach.state is not State.WRONG_NAME} or failing
    if failing:
        endpoint = intent(cluster).endpoint
        cause = f"{Counter(reach.worst.why for reach in failing.values()).most_common(1)[0][0]} on these nodes."
        if "://" not in copy.written and split_address(without_empty_port(copy.written))[1] is None:
            cause = f"It has no port, so kubeadm takes {address.port}. {cause}"
        elif endpoint and address != endpoint and address == Address(endpoint.host, cluster.bind_port):
            cause += f" {address.port} is the API servers' bind port; the endpoint's port is {endpoint.port}."
        if is_dormant(cluster, copy, list(failing)):
            cause += f" The running {copy.client} has not loaded this value, and will fail at its next restart."
        return list(failing), cause, False
    node, to = cluster.server_at(address, copy.hosts), wrong_servers(cluster).get(copy)
    if to and to.host in LOCALHOST and intent(cluster).local and (node or is_one_node(cluster, address)):
        cause = (
            f"It names {node or address} alone and bypasses the node-local proxy, which is a single point of failure."
        )
        return list(copy.hosts), cause, True
    if node:
        return list(copy.hosts), f"It names {node} alone, so it bypasses the endpoint and fails when {node} does.", True
    cause = f"It is not the endpoint that {intent(cluster).source} gives, and fails once it is closed."
    return list(copy.hosts), cause, True


def _names_missing_server(cluster: Cluster, copy: Copy) -> bool:
    """It names the API server of its own node, which has none set up."""
    node = cluster.nodes.get(copy.edit_target.place)
    if not node or node.own_server or not copy.address:
        return False
    return cluster.api_servers.get(copy.address) == node.node_name


def stale_finding(cluster: Cluster, copy: Copy, target: Address | None, move: type[Move] = Move) -> Finding:
    settled = not intent(cluster).candidates
    hosts, cause, works = list(copy.hosts), "No endpoint is set, so the next join or upgrade uses one node's.", False
    if copy.address:
        hosts, cause, works = _why(cluster, copy, copy.address)
    expected = copy.spell(target) if target and settled else None
    return Finding(
        rule=copy.rule,
        # A person's own kubeconfig is their choice for as long as it works.
        severity=WARNING if works and copy.client in HOME_CLIENTS and cluster.context.goal is not Goal.MOVE else ERROR,
        subject=copy.subject,
        cause=cause,
        fix=f"Point it at {target}." if expected else "Declare the endpoint with apiwire_endpoint.",
        hosts=hosts,
        expected=expected,
        found=copy.written,
        remedies=[move(copy, target)] if target and settled else [],
        same_cause=("wrong server", copy.address, works),
        follows_from="component-missing" if _names_missing_server(cluster, copy) else None,
    )


def stale_findings(cluster: Cluster, moves: Mapping[str, type[Move]]) -> Iterator[Finding]:
    """For the wrong copies of these rules, each with its rule's remedy."""
    for copy, target in wrong_servers(cluster).items():
        if copy.rule in moves:
            yield stale_finding(cluster, copy, target, moves[copy.rule])


@rule(*_MOVES)
def kubeconfigs_and_kubeadm_have_the_right_server(cluster: Cluster) -> Iterator[Finding]:
    return stale_findings(cluster, _MOVES)


@rule("cluster-info-server")
def cluster_info_has_the_right_server(cluster: Cluster) -> Iterator[Finding]:
    return stale_findings(cluster, {"cluster-info-server": MoveClusterInfo})
