"""The add-ons' copies, in their objects and in the kubeconfigs that they leave on nodes."""

from __future__ import annotations

from collections.abc import Iterator

from .._addons.found import RULE, found_addresses, is_the_service
from .._addons.network import stays_in_cluster
from .._addons.objects import SERVICE, knows_daemonsets, workloads
from .._addons.table import API_SERVER, DAEMONSET
from .._address import Address, as_ip
from .._cluster.cluster import Cluster
from .._cluster.copies import Copy, Use
from .._cluster.held import in_file
from .._cluster.intent import LOCALHOST
from .kubeconfigs import rewrite_server

# The clients of the survey that are add-ons, each with the DaemonSets that write its file.
ON_NODES = {"calico": ("calico-node", "canal"), "kube-router": ("kube-router",)}


def may_be_the_service(cluster: Cluster, address: Address) -> bool:
    """Without the API, its address is not known."""
    return not cluster.object(SERVICE) and address.port == 443 and bool(as_ip(address.host))


def installed(cluster: Cluster) -> Iterator[str]:
    """The file of an add-on that is gone is read by nothing."""
    for client, writers in ON_NODES.items():
        if not knows_daemonsets(cluster) or any(workloads(cluster, DAEMONSET, name) for name in writers):
            yield client


def find(cluster: Cluster) -> Iterator[Copy]:
    for copy in found_addresses(cluster).copies:
        address = copy.address if copy.location.holds == API_SERVER else None
        if not address or is_the_service(cluster, address) or stays_in_cluster(copy.users, address):
            continue
        # Loopback in a list is a spare, for the nodes that have an API server.
        if not (copy.listed and address.host in LOCALHOST):
            yield copy
    for name in installed(cluster):
        for node in cluster.nodes.values():
            client = node.clients.get(name)
            if (
                client
                and not is_the_service(cluster, client.address)
                and not may_be_the_service(cluster, client.address)
            ):
                held = in_file(node, client.path)
                yield Copy(
                    rule=RULE,
                    client=name,
                    use=Use.NODE,
                    held=held,
                    hosts=(node.name,),
                    written=client.config.server,
                    address=client.address,
                    rewrite=rewrite_server(held),
                    server_name=client.config.tls_server_name,
                )
