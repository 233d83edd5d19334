"""What is still to be looked at. Each observer's `wants(cluster)` is asked again until it yields nothing new."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base.address import Address
from .._base.rounds import API
from .cluster import Cluster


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
    """How often each node dials a shared address. Between them, the nodes should meet every backend."""
    return 2 if hosts > 20 else min(max(2 * api_servers, 4), 12)


def probe_spec(cluster: Cluster, host: str, address: Address) -> dict[str, Any]:
    return {
        "op": "probe",
        "server": address.url,
        "credential": cluster.nodes[host].survey["kubeconfigs"].get("kubelet"),
        "samples": samples(len(cluster.nodes), len(cluster.control_plane)),
    }


def probe(cluster: Cluster, host: str, address: Address, server_name: str | None = None) -> list[Request]:
    """A probe of an API server's address from a node, unless there has been one."""
    if any(found.get("server_name") == server_name for found in cluster.nodes[host].probes.get(address, [])):
        return []
    spec = {**probe_spec(cluster, host, address), **({"server_name": server_name} if server_name else {})}
    return [Request(host, f"probe {address} {server_name or ''}".strip(), spec)]
