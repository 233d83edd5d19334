"""The three names of a kubelet: the one that it goes by, the one in its client certificate, and its Node's."""

from __future__ import annotations

from ....module_utils._mask_fields import MASK
from ..._base.address import as_ip
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node

NODE_USER = "system:node:"


def certified_name(node: Node) -> str | None:
    """None for a kubelet with a token, or with a certificate that the Node authorizer does not go by."""
    kubelet = node.clients.get("kubelet")
    user = kubelet.certificate.common_name if kubelet and kubelet.certificate else ""
    return user.removeprefix(NODE_USER) if user.startswith(NODE_USER) else None


def own_name(node: Node) -> str | None:
    """The name that its kubelet takes when it starts. None if that cannot be known."""
    process = node.process("kubelet")
    if not process or "kubelet" in node.not_running:
        return None
    # A cloud provider that is built into the kubelet names the node itself.
    if process["flags"].get("cloud-provider", "") not in ("", "external"):
        return None
    name = (process["flags"].get("hostname-override") or node.survey["hostname"]).strip().lower()
    return None if MASK in name else name


@derived
def misnamed(cluster: Cluster) -> dict[str, str]:
    """By host, the name of each kubelet that is not the one in its certificate."""
    names = {node.name: (own_name(node), certified_name(node)) for node in cluster.nodes.values()}
    return {host: own for host, (own, certified) in names.items() if own and certified and own != certified}


@derived
def namesakes(cluster: Cluster) -> dict[str, list[str]]:
    """By Node, the hosts whose kubelets all are that Node. An inventory may list one machine twice."""
    machines: dict[str, dict[tuple[str, ...], str]] = {}
    for node in cluster.nodes.values():
        if own_name(node) == node.node_name:
            machines.setdefault(node.node_name, {}).setdefault(tuple(node.survey["addresses"]), node.name)
    return {name: list(hosts.values()) for name, hosts in machines.items() if len(hosts) > 1}


@derived
def _listed_addresses(cluster: Cluster) -> dict[str, set[object]]:
    return {
        item["metadata"]["name"]: {as_ip(entry["address"]) for entry in item.get("status", {}).get("addresses", [])}
        for item in cluster.items("nodes") or []
    }


def is_another_machines(cluster: Cluster, node: Node) -> bool:
    """Whether the Node in its certificate lists addresses, and none of this host's."""
    listed = _listed_addresses(cluster).get(node.node_name, set()) - {None}
    return bool(listed) and listed.isdisjoint(map(as_ip, node.survey["addresses"]))
