"""The kubeconfigs on nodes, and those in the kube-proxy and cluster-info ConfigMaps."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...module_utils._errors import InputError
from .._address import Address, parse_server
from .._cluster.cluster import Cluster
from .._cluster.copies import Copy, Unreadable, Use
from .._cluster.held import Held, Rewrite, editing, in_file
from .._cluster.node import Client, Node
from .._formats.kubeconfig import read_kubeconfig, set_server

# In order of precedence, for when two of them are one file.
_ON_NODES = {
    "kubelet": Use.NODE,
    "controller-manager": Use.NODE,
    "scheduler": Use.NODE,
    "kube-proxy": Use.NODE,
    "admin": Use.NODE,
    "super-admin": Use.NODE,
    "root": Use.NODE,
    "bootstrap-kubelet": Use.JOIN,
    "discovery": Use.JOIN,
}
_IN_CONFIGMAPS = {"kube-proxy": Use.EVERY_NODE, "cluster-info": Use.FUTURE}


def rewrite_server(held: Held) -> Callable[[Address], Rewrite]:
    return lambda address: editing(lambda text: set_server(text, held.subject, address.url))


def is_ours(cluster: Cluster, client: Client) -> bool:
    """root's kubeconfig may be for another cluster, or go by a route of its owner's choosing."""
    return client.name != "root" or bool(set(client.authority) & set(cluster.authority) and not client.config.proxy_url)


def _on_node(cluster: Cluster, node: Node) -> Iterator[Copy]:
    seen = set()
    for name, use in _ON_NODES.items():
        client = node.clients.get(name)
        if client and is_ours(cluster, client) and node.files[client.path]["real"] not in seen:
            seen.add(node.files[client.path]["real"])
            held = in_file(node, client.path)
            yield Copy(
                rule="kubeconfig-server",
                client=name,
                use=use,
                held=held,
                hosts=(node.name,),
                written=client.config.server,
                address=client.address,
                rewrite=rewrite_server(held),
                credential=client.path,
                server_name=client.config.tls_server_name,
            )


def find(cluster: Cluster) -> Iterator[Copy | Unreadable]:
    for node in cluster.nodes.values():
        yield from _on_node(cluster, node)
    for name, use in _IN_CONFIGMAPS.items():
        if held := cluster.configmap(name):
            try:
                config = read_kubeconfig(held.text, held.subject)
                address = parse_server(config.server)
            except InputError as error:
                yield Unreadable(held.subject, str(error))
                continue
            yield Copy(
                rule=f"{name}-server",
                client=name,
                use=use,
                held=held,
                hosts=tuple(cluster.nodes),
                written=config.server,
                address=address,
                rewrite=rewrite_server(held),
                server_name=config.tls_server_name,
            )
