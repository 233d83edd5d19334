"""What is still to be read. Each feature's `collect(cluster)` is called again until it yields nothing new."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base.address import Address
from .._base.rounds import API
from .cluster import Cluster
from .path import Kind, Path


@dataclass(frozen=True)
class Request:
    place: str
    name: str
    spec: dict[str, Any]
    # It only tells causes apart, so a saved snapshot is whole without it.
    optional: bool = False


def query(name: str, path: str, keep: Sequence[Any] | None = None, **more: Any) -> Request:
    """An API query, as module_utils/_queries.py reads it. `keep` names the fields that may leave the node."""
    return Request(API, name, {"path": path, **({"keep": list(keep)} if keep else {}), **more})


def samples(hosts: int, api_servers: int) -> int:
    """How often each node probes a shared address. Between them, the nodes should meet every backend."""
    return 2 if hosts > 20 else min(max(2 * api_servers, 4), 12)


def node_path(cluster: Cluster, host: str, address: Address, server_name: str | None = None) -> Path:
    """From a node to an API server's address, with the one credential that every node has."""
    credential = cluster.nodes[host].survey["kubeconfigs"].get("kubelet")
    return Path(Kind.API_SERVER, host, address, cluster.trust, server_name, credential)


def probe(cluster: Cluster, host: str, address: Address, server_name: str | None = None) -> list[Request]:
    """A probe of an API server's address from a node, unless there has been one."""
    if any(result.get("server_name") == server_name for result in cluster.nodes[host].probes.get(address, [])):
        return []
    count = samples(len(cluster.nodes), len(cluster.control_plane))
    spec = node_path(cluster, host, address, server_name).probe(samples=count)
    return [Request(host, f"probe {address} {server_name or ''}".strip(), spec)]
