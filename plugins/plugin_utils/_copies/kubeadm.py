"""kubeadm's configuration, in the cluster and on disk. The next join or upgrade writes its endpoint everywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...module_utils._edits import Edit
from ...module_utils._errors import InputError
from .._address import parse_address, without_empty_port
from .._cluster.cluster import Cluster
from .._cluster.copies import Copy, Unreadable, Use
from .._cluster.held import Held, editing, in_file
from .._formats.kubeadm import read_kubeadm, set_discovery_endpoint, set_endpoint


def _copy(
    rule: str,
    use: Use,
    held: Held,
    hosts: tuple[str, ...],
    written: str | None,
    default_port: int,
    setter: Callable[[str, str, str], list[Edit]],
) -> Copy | Unreadable:
    try:
        address = parse_address(without_empty_port(written), default_port) if written else None
    except InputError as error:
        return Unreadable(held.subject, f"{held.subject}: {error}")
    return Copy(
        rule=rule,
        client="kubeadm" if use is Use.FUTURE else "kubeadm-join",
        use=use,
        held=held,
        hosts=hosts,
        written=written or "",
        address=address,
        rewrite=lambda new: editing(lambda text: setter(text, held.subject, str(new))),
        spell=str,
    )


def find(cluster: Cluster) -> Iterator[Copy | Unreadable]:
    if held := cluster.configmap("kubeadm-config"):
        try:
            written = read_kubeadm(held.text, held.subject).control_plane_endpoint
        except InputError as error:
            yield Unreadable(held.subject, str(error))
        else:
            # With no port, kubeadm takes the API server's bind port, and not 443.
            hosts, port = tuple(cluster.nodes), cluster.bind_port
            yield _copy("control-plane-endpoint", Use.FUTURE, held, hosts, written, port, set_endpoint)
    for node in cluster.nodes.values():
        for path, config in node.kubeadm_files.items():
            rule, held, hosts = "kubeadm-file-endpoint", in_file(node, path), (node.name,)
            if config.has_cluster:
                port = config.bind_port or cluster.bind_port
                yield _copy(rule, Use.FUTURE, held, hosts, config.control_plane_endpoint, port, set_endpoint)
            if config.discovery_endpoint:
                yield _copy(rule, Use.JOIN, held, hosts, config.discovery_endpoint, 443, set_discovery_endpoint)
