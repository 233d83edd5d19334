"""Nodes whose address has changed or is to change."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from ....module_utils._addresses import addresses_in
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.moves import is_at_work, open_moves
from ..finding import ERROR, WARNING, Finding, rule
from .advice import steps_to_move
from .collect import RULE, Change, changes, usable_addresses
from .obstacles import possible_changes
from .repair import CanMove, MoveNodes, RecordAddresses

# What fails on a node that has lost its address, and on every node while etcd is down for that reason.
_SYMPTOMS = (
    "api-unreachable",
    "api-server-down",
    "api-server-slow",
    "process-not-running",
    "etcd-no-quorum",
    "path-unchecked",
)


def _cause(change: Change) -> str:
    settings = " and ".join(change.settings)
    if change.is_begun:
        return "A repair has begun to move the node from this address, and has not finished."
    if change.is_planned:
        return f"The inventory gives the node another of its addresses, but this one is still in {settings}."
    return f"The node no longer has this address, which is still in {settings}."


def _fix(change: Change) -> str:
    if change.is_begun:
        return "Finish the move."
    if not change.new:
        return f"{change.question} Set apiwire_node_address for it in the inventory, or give it {change.old} again."
    instead = "Correct the inventory" if change.is_planned else "Give the node its old address again"
    return f"{instead}, or have repair move the node to its new one, with no reset and no join."


@derived
def _movable(cluster: Cluster) -> set[Change]:
    return set(possible_changes(cluster))


def _finding(cluster: Cluster, change: Change) -> Finding:
    old, new = change.old, change.new or some(usable_addresses(cluster.nodes[change.host]))
    is_movable = change in _movable(cluster)
    return Finding(
        RULE,
        WARNING if change.is_planned and not change.is_begun else ERROR,
        old,
        _cause(change),
        _fix(change),
        [change.host],
        expected=new if change.is_planned else old,
        found=old if change.is_planned else new,
        remedies=[CanMove(change), MoveNodes()] if change.new else [],
        opt_in=True,
        steps=steps_to_move(cluster) if is_movable else (),
        same_cause=RULE if is_movable else (RULE, change.host),
    )


def _unrecorded(cluster: Cluster) -> Iterator[Finding]:
    """A run that has just brought the API back sees kubeadm-config only now."""
    record = RecordAddresses(tuple(open_moves(cluster)))
    for step in record.steps(cluster) if is_at_work(cluster) else ():
        cause = "It holds an address that a node has left, which the next join or upgrade would use."
        fix = "Replace it with the node's new address."
        yield Finding(RULE, ERROR, step.subject, cause, fix, [], step.after, step.before, [record], opt_in=True)


@rule(RULE)
def nodes_have_their_addresses(cluster: Cluster) -> Iterator[Finding]:
    yield from (_finding(cluster, change) for change in changes(cluster))
    yield from _unrecorded(cluster)


@derived
def _losses(cluster: Cluster) -> tuple[set[str], set[str], bool]:
    """The addresses that are gone, their hosts, and whether the API has gone with them."""
    lost = [change for change in changes(cluster) if not change.is_planned]
    hosts = {change.host for change in lost}
    is_outage = "via" not in cluster.snapshot.api and any(node.name in hosts for node in cluster.control_plane)
    return {change.old for change in lost}, hosts, is_outage


def _follows(cluster: Cluster, finding: Finding) -> bool:
    addresses, hosts, is_outage = _losses(cluster)
    if addresses_in(f"{finding.subject} {finding.found} {finding.cause}", addresses):
        return True
    # An API server's open connections, as to kubelets, hang once its node has lost their source address.
    if finding.rule == "path-unchecked" and any(cluster.nodes[host].is_control_plane for host in hosts):
        return True
    if finding.rule not in _SYMPTOMS:
        return False
    is_workers = any(host in cluster.nodes and not cluster.nodes[host].is_control_plane for host in finding.hosts)
    return (bool(finding.hosts) and hosts.issuperset(finding.hosts)) or (is_outage and not is_workers)


def with_cause(finding: Finding, cluster: Cluster, rules_found: Container[str]) -> Finding:
    """Whichever rule finds what fails at an address that a node has lost, the change of address is its cause."""
    if RULE in rules_found and finding.rule != RULE and _follows(cluster, finding):
        return replace(finding, caused_by=(RULE, *finding.caused_by))
    return finding
