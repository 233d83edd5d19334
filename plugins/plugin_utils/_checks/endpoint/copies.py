"""The copies of the address in kubeconfigs, and in kubeadm's configuration in the cluster and on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ....module_utils._errors import InputError
from ....module_utils._files import Edit
from ....module_utils._layout import HOME_CLIENTS
from ..._base.address import Address, parse_address, parse_server, without_empty_port
from ..._base.x509 import share_a_ca
from ..._cluster.cluster import Cluster
from ..._cluster.copies import Copy, Unreadable, Use
from ..._cluster.edit_target import EditTarget, Rewrite, editing, in_file
from ..._cluster.node import Client, Node
from ..._formats.kubeadm import read_kubeadm, set_discovery_endpoint, set_endpoint
from ..._formats.kubeconfig import read_kubeconfig, set_server

# In order of precedence, for when two of them are one file.
_ON_NODES = {
    "kubelet": Use.NODE,
    "controller-manager": Use.NODE,
    "scheduler": Use.NODE,
    "kube-proxy": Use.NODE,
    "admin": Use.NODE,
    "super-admin": Use.NODE,
    "root": Use.NODE,
    "user": Use.NODE,
    "bootstrap-kubelet": Use.JOIN,
    "discovery": Use.JOIN,
}
_PERSONAL = ("admin", "super-admin", *HOME_CLIENTS)


def rewrite_server(target: EditTarget) -> Callable[[Address], Rewrite]:
    return lambda address: editing(lambda text: set_server(text, target.subject, address.url))


def is_ours(cluster: Cluster, client: Client) -> bool:
    """A person's kubeconfig may be for another cluster, or go by a route of its owner's choosing."""
    return client.name not in HOME_CLIENTS or (
        share_a_ca(client.authority, cluster.authority) and not client.config.proxy_url
    )


def _on_node(cluster: Cluster, node: Node) -> Iterator[Copy]:
    seen = set()
    for name, use in _ON_NODES.items():
        client = node.clients.get(name)
        if client and is_ours(cluster, client) and node.files[client.path]["real"] not in seen:
            seen.add(node.files[client.path]["real"])
            target = in_file(node, client.path)
            yield Copy(
                rule="kubeconfig-server",
                client=name,
                use=use,
                edit_target=target,
                hosts=(node.name,),
                written=client.config.server,
                address=client.address,
                rewrite=rewrite_server(target),
                credential=client.path,
                server_name=client.config.tls_server_name,
                is_personal=name in _PERSONAL,
                in_kubeconfig=True,
            )


def find_in_kubeconfigs(cluster: Cluster) -> Iterator[Copy]:
    for node in cluster.nodes.values():
        yield from _on_node(cluster, node)


def find_in_configmap(cluster: Cluster, name: str, rule: str, use: Use) -> Iterator[Copy | Unreadable]:
    """The kubeconfig in a ConfigMap."""
    if not (target := cluster.configmap(name)):
        return
    try:
        config = read_kubeconfig(target.text, target.subject)
        address = parse_server(config.server)
    except InputError as error:
        yield Unreadable(target.subject, str(error))
        return
    yield Copy(
        rule=rule,
        client=name,
        use=use,
        edit_target=target,
        hosts=tuple(cluster.nodes),
        written=config.server,
        address=address,
        rewrite=rewrite_server(target),
        server_name=config.tls_server_name,
        in_kubeconfig=True,
    )


def find_in_cluster_info(cluster: Cluster) -> Iterator[Copy | Unreadable]:
    return find_in_configmap(cluster, "cluster-info", "cluster-info-server", Use.FUTURE)


def _copy(
    rule: str,
    use: Use,
    target: EditTarget,
    hosts: tuple[str, ...],
    written: str | None,
    default_port: int,
    setter: Callable[[str, str, str], list[Edit]],
) -> Copy | Unreadable:
    try:
        address = parse_address(without_empty_port(written), default_port) if written else None
    except InputError as error:
        return Unreadable(target.subject, f"{target.subject}: {error}")
    return Copy(
        rule=rule,
        client="kubeadm" if use is Use.FUTURE else "kubeadm-join",
        use=use,
        edit_target=target,
        hosts=hosts,
        written=written or "",
        address=address,
        rewrite=lambda new: editing(lambda text: setter(text, target.subject, str(new))),
        spell=str,
    )


def find_in_kubeadm(cluster: Cluster) -> Iterator[Copy | Unreadable]:
    if target := cluster.configmap("kubeadm-config"):
        try:
            written = read_kubeadm(target.text, target.subject).control_plane_endpoint
        except InputError as error:
            yield Unreadable(target.subject, str(error))
        else:
            # With no port, kubeadm takes the API server's bind port, and not 443.
            hosts, port = tuple(cluster.nodes), cluster.bind_port
            yield _copy("control-plane-endpoint", Use.FUTURE, target, hosts, written, port, set_endpoint)
    for node in cluster.nodes.values():
        for path, config in node.kubeadm_files.items():
            rule, target, hosts = "kubeadm-file-endpoint", in_file(node, path), (node.name,)
            if config.has_cluster:
                port = config.bind_port or cluster.bind_port
                yield _copy(rule, Use.FUTURE, target, hosts, config.control_plane_endpoint, port, set_endpoint)
            if config.discovery_endpoint:
                yield _copy(rule, Use.JOIN, target, hosts, config.discovery_endpoint, 443, set_discovery_endpoint)
