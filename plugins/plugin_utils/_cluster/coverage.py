"""The nodes that had no say."""

from __future__ import annotations

from dataclasses import dataclass

from .._topology.groups import CONTROL_PLANE_LABEL
from .cluster import Cluster, derived


@dataclass(frozen=True)
class Absent:
    # The inventory's name for it if it has one, and then any other.
    names: tuple[str, ...]
    control_plane: bool
    # Whether the run tried to examine it.
    tried: bool
    accepted: bool

    @property
    def name(self) -> str:
        return self.names[0]


def accepts(cluster: Cluster, *names: str) -> bool:
    return not set(cluster.settings.accept_unchecked).isdisjoint(("all", "true", "True", *names))


@derived
def absent_nodes(cluster: Cluster) -> list[Absent]:
    """The cluster's Nodes and the inventory's hosts that were not examined, each once."""
    context = cluster.context
    failed = [host for host in context.hosts if "files" not in (cluster.reading(host, "survey") or {})]
    tried = {*failed, *context.lost}
    unmatched = dict.fromkeys([*failed, *context.lost, *context.excluded])
    by_address = {cluster.snapshot.hosts.get(host, {}).get("address"): host for host in unmatched}
    examined, found = {node.node_name for node in cluster.nodes.values()}, []
    for item in cluster.items("nodes") or []:
        name = item["metadata"]["name"]
        if name not in examined:
            aliases = [name, *(entry["address"] for entry in item.get("status", {}).get("addresses", []))]
            hosts = (alias if alias in unmatched else by_address.get(alias) for alias in aliases)
            host = next(filter(None, hosts), name)
            unmatched.pop(host, None)
            names = tuple(dict.fromkeys([host, name]))
            is_control_plane = CONTROL_PLANE_LABEL in item["metadata"].get("labels", {})
            found.append(Absent(names, is_control_plane, host in tried, accepts(cluster, *names)))
    # With the Node list at hand, a host that is not on it holds up nothing.
    if not cluster.items("nodes"):
        for host in unmatched:
            found.append(Absent((host,), context.hosts.get(host) != "worker", host in tried, accepts(cluster, host)))
    return found


def missing_word(cluster: Cluster) -> str | None:
    """Why a value that every node shares cannot be written now."""
    if names := [absent.name for absent in absent_nodes(cluster) if not absent.accepted]:
        shown = ",".join(names) if len(names) <= 10 else "all"
        return (
            f"every node uses this value, and {len(names)} could not be asked ({', '.join(names[:10])}). "
            f"Include them, or go on without their word: -e apiwire_accept_unchecked={shown}"
        )
    if cluster.items("nodes") is None and not accepts(cluster):
        return "the cluster's list of Nodes could not be read, so some may not have been asked"
    return None
