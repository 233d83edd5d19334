"""Nodes whose address has changed, and API servers that advertise one that is not theirs."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from ....module_utils._address_files import addresses_in
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.servers import bound_addresses, lost_addresses
from ..finding import ERROR, Finding, rule
from . import by_hand
from .collect import KUBEADM_CONFIG, Change, changes, is_wrong_flag, new_address, pinned_in, usable_addresses

CHANGED, WRONG_FLAG = "node-address-changed", "advertise-address"
_NO_QUORUM = (
    "Give these nodes their old addresses again, if only as second addresses. etcd changes a member's address only "
    "with a quorum, and none of this run's hosts has one."
)
# What fails on a node that has lost its address, and on every node while etcd is down for that reason.
_SYMPTOMS = (
    "api-unreachable",
    "api-server-down",
    "api-server-slow",
    "process-not-running",
    "etcd-no-quorum",
    "path-unchecked",
)


def _changed(cluster: Cluster, change: Change) -> Finding:
    cause = f"The node no longer has this address, which is still in {' and '.join(change.settings)}."
    found = change.new or some(usable_addresses(cluster.nodes[change.host]))
    finding = Finding(CHANGED, ERROR, change.old, cause, _NO_QUORUM, [change.host], change.old, found)
    if by_hand.lacks_quorum(cluster, change):
        return replace(finding, same_cause=_NO_QUORUM)
    back = f"Give the node {change.old} again, or"
    if otherwise := by_hand.why_no_steps(cluster, change):
        return replace(finding, fix=f"{back} {otherwise}.", same_cause=change)
    steps = by_hand.steps_to_move(cluster, change)
    return replace(finding, fix=f"{back} move it to {change.new} in place.", steps=steps, same_cause=change)


@rule(CHANGED)
def nodes_have_their_addresses(cluster: Cluster) -> Iterator[Finding]:
    return (_changed(cluster, change) for change in changes(cluster))


def _own_address(cluster: Cluster, node: Node, wrong: str) -> str | None:
    bound = (address for address, _ in bound_addresses(cluster, node) if address in usable_addresses(node))
    return next(bound, None) or new_address(cluster, node, wrong)


def _wrong_flag(cluster: Cluster, wrong: str, nodes: list[Node]) -> Finding:
    cause = f"--advertise-address is {wrong}, which these nodes do not have and which does not lead to the API."
    fix = f"On one node at a time, set it to the node's own address in {nodes[0].api_server_manifest}."
    pins = [(node, place) for node in nodes for place in pinned_in(cluster, node, wrong)]
    pins = [(node, place) for node, place in pins if place != KUBEADM_CONFIG or node is nodes[0]]
    if places := " and ".join(dict.fromkeys(place for _, place in pins)):
        cause += f" It comes from advertise-address in apiServer.extraArgs of {places}, which every node gets."
        fix = f"Remove that entry, or the next upgrade or join brings it back. {fix}"
    steps = [by_hand.unpin(node, place) for node, place in pins]
    steps += [by_hand.advertise(node, wrong, _own_address(cluster, node, wrong)) for node in nodes]
    return Finding(WRONG_FLAG, ERROR, wrong, cause, fix, [node.name for node in nodes], found=wrong, steps=steps)


@rule(WRONG_FLAG)
def api_servers_advertise_their_own_address(cluster: Cluster) -> Iterator[Finding]:
    by_address: dict[str, list[Node]] = {}
    for host, addresses in lost_addresses(cluster).items():
        for address in addresses:
            if is_wrong_flag(cluster, cluster.nodes[host], address):
                by_address.setdefault(address, []).append(cluster.nodes[host])
    yield from (_wrong_flag(cluster, address, nodes) for address, nodes in by_address.items())


@derived
def _losses(cluster: Cluster) -> tuple[set[str], set[str], bool]:
    """The addresses that are gone, their hosts, and whether the API has gone with them."""
    hosts = {change.host for change in changes(cluster)}
    is_outage = "via" not in cluster.snapshot.api and any(node.name in hosts for node in cluster.control_plane)
    return {change.old for change in changes(cluster)}, hosts, is_outage


def _follows(cluster: Cluster, finding: Finding) -> bool:
    addresses, hosts, is_outage = _losses(cluster)
    if addresses.intersection(addresses_in(f"{finding.subject} {finding.found} {finding.cause}")):
        return True
    if finding.rule not in _SYMPTOMS:
        return False
    is_workers = any(host in cluster.nodes and not cluster.nodes[host].is_control_plane for host in finding.hosts)
    return (bool(finding.hosts) and hosts.issuperset(finding.hosts)) or (is_outage and not is_workers)


def with_cause(finding: Finding, cluster: Cluster, rules_found: Container[str]) -> Finding:
    """Whichever rule finds what fails at an address that a node has lost, the change of address is its cause."""
    if CHANGED in rules_found and finding.rule != CHANGED and _follows(cluster, finding):
        return replace(finding, caused_by=(CHANGED, *finding.caused_by))
    return finding
