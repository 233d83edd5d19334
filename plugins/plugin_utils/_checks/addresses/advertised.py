"""API servers that advertise an address that is not theirs, on nodes whose own address is as it was."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from ..._cluster.cluster import Cluster
from ..._cluster.node import Node
from ..._cluster.servers import bound_addresses, lost_addresses
from ..api_server_steps import edit_manifest
from ..finding import ERROR, Finding, FixStep, rule
from .collect import KUBEADM_CONFIG, choose_address, is_wrong_flag, pinned_in, usable_addresses

WRONG_FLAG = "advertise-address"
# Both of kubeadm's spellings of the entry.
_UNPIN = r"'/^ *- name: advertise-address$/,+1d; /^ *advertise-address:/d'"


def _kubectl(node: Node) -> str:
    return shlex.join(["kubectl", "--kubeconfig", node.survey["kubeconfigs"].get("admin", "admin.conf")])


def _unpin(node: Node, place: str) -> FixStep:
    if place != KUBEADM_CONFIG:
        return FixStep(f"On {node.name}, remove the entry from {place}.", f"sed -i {_UNPIN} {shlex.quote(place)}")
    kubectl = f"{_kubectl(node)} -n kube-system"
    command = f"{kubectl} get configmap kubeadm-config -o yaml | sed {_UNPIN} | {kubectl} replace -f -"
    return FixStep(f"On {node.name}, remove the entry from kubeadm-config.", command)


def _advertise(node: Node, wrong: str, own: str | None) -> FixStep:
    script = f"s/--advertise-address={wrong}/--advertise-address={own}/"
    step = edit_manifest(node, f"On {node.name}, advertise its own address", script)
    return step if own else FixStep(step.text)


def _own_address(cluster: Cluster, node: Node, wrong: str) -> str | None:
    bound = (address for address, _ in bound_addresses(cluster, node) if address in usable_addresses(node))
    return next(bound, None) or choose_address(cluster, node, wrong)[0]


def _wrong_flag(cluster: Cluster, wrong: str, nodes: list[Node]) -> Finding:
    cause = f"--advertise-address is {wrong}, which these nodes do not have and which does not lead to the API."
    fix = f"On one node at a time, set it to the node's own address in {nodes[0].api_server_manifest}."
    pins = [(node, place) for node in nodes for place in pinned_in(cluster, node, wrong)]
    pins = [(node, place) for node, place in pins if place != KUBEADM_CONFIG or node is nodes[0]]
    if places := " and ".join(dict.fromkeys(place for _, place in pins)):
        cause += f" It comes from advertise-address in apiServer.extraArgs of {places}, which every node gets."
        fix = f"Remove that entry, or the next upgrade or join brings it back. {fix}"
    steps = [_unpin(node, place) for node, place in pins]
    steps += [_advertise(node, wrong, _own_address(cluster, node, wrong)) for node in nodes]
    return Finding(WRONG_FLAG, ERROR, wrong, cause, fix, [node.name for node in nodes], found=wrong, steps=steps)


@rule(WRONG_FLAG)
def api_servers_advertise_their_own_address(cluster: Cluster) -> Iterator[Finding]:
    by_address: dict[str, list[Node]] = {}
    for host, addresses in lost_addresses(cluster).items():
        for address in addresses:
            if is_wrong_flag(cluster, cluster.nodes[host], address):
                by_address.setdefault(address, []).append(cluster.nodes[host])
    yield from (_wrong_flag(cluster, address, nodes) for address, nodes in by_address.items())
