"""A copy of the address that does not suit its clients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .._address import Address, split_address, without_empty_port
from .._cluster.cluster import Cluster
from .._cluster.copies import Copy
from .._cluster.intent import intent
from .._cluster.local_proxies import LOCALHOST, is_one_node
from .._cluster.processes import is_dormant
from .._cluster.targets import misplaced
from .._cluster.wire import State
from .._steps.move import Move
from ._model import ERROR, WARNING, Finding, Layer, rule

_IDS = (
    "kube-proxy-server",
    "kubeconfig-server",
    "cluster-info-server",
    "control-plane-endpoint",
    "kubeadm-file-endpoint",
)


def _why(cluster: Cluster, copy: Copy, address: Address) -> tuple[list[str], str, bool]:
    """The hosts that suffer, the cause, and whether the copy works today."""
    if address.host in LOCALHOST and not copy.host_network:
        return list(copy.hosts), f"Its pods have no hostNetwork, so {address.host} is each pod itself.", False
    reached = {host: cluster.reach(host, address, name=copy.server_name) for host in copy.hosts}
    failing = {host: reach for host, reach in reached.items() if reach.checked and not reach.usable}
    # Where nothing answers, that is the graver fault: a missing name could be added.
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
    node, to = cluster.server_at(address, copy.hosts), misplaced(cluster).get(copy)
    if to and to.host in LOCALHOST and intent(cluster).local and (node or is_one_node(cluster, address)):
        cause = (
            f"It names {node or address} alone and bypasses the node-local proxy, which is a single point of failure."
        )
        return list(copy.hosts), cause, True
    if node:
        return list(copy.hosts), f"It names {node} alone, so it bypasses the endpoint and fails when {node} does.", True
    return (
        list(copy.hosts),
        f"It is not the endpoint that {intent(cluster).source} gives, and fails once it is closed.",
        True,
    )


def stale_finding(cluster: Cluster, copy: Copy, target: Address | None) -> Finding:
    settled = not intent(cluster).candidates
    hosts, cause, works = list(copy.hosts), "No endpoint is set, so the next join or upgrade uses one node's.", False
    if copy.address:
        hosts, cause, works = _why(cluster, copy, copy.address)
    expected = copy.spell(target) if target and settled else None
    return Finding(
        rule=copy.rule,
        # root's own kubeconfig is a person's choice for as long as it works.
        severity=WARNING if works and copy.client == "root" and cluster.context.job != "migrate" else ERROR,
        subject=copy.subject,
        cause=cause,
        fix=f"Set it to {expected}." if expected else "Declare the endpoint with apiwire_endpoint.",
        hosts=hosts,
        expected=expected,
        found=copy.written,
        remedies=[Move(copy, target)] if target and settled else [],
    )


@rule(Layer.COPY, *_IDS)
def copies_suit_their_clients(cluster: Cluster) -> Iterator[Finding]:
    for copy, target in misplaced(cluster).items():
        if copy.rule in _IDS:
            yield stale_finding(cluster, copy, target)
