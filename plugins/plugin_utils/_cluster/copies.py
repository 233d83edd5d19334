"""The copies of the API server's address. Each feature finds its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from .._base.address import Address
from .cluster import Cluster, derived
from .edit_target import EditTarget, Rewrite


class Use(Enum):
    """Who connects with a copy, which decides the servers that it may have."""

    # A program or person on one node.
    NODE = "node"
    # A pod on every node.
    EVERY_NODE = "every node"
    # kubeadm, for nodes and files that do not exist yet.
    FUTURE = "future"
    # Left over from this node's own join, and read again only if it joins again.
    JOIN = "join"


@dataclass(frozen=True, eq=False)
class Copy:
    rule: str
    client: str
    use: Use
    edit_target: EditTarget
    # Where its clients stand.
    hosts: tuple[str, ...]
    written: str
    # None if nothing is written.
    address: Address | None
    rewrite: Callable[[Address], Rewrite]
    # How this place spells an address.
    spell: Callable[[Address], str] = lambda address: address.url
    # The kubeconfig whose certificate a probe may present, and the name that the client checks if not the host.
    credential: str | None = None
    server_name: str | None = None
    # One of several servers among which the client picks, so that a single API server is acceptable.
    listed: bool = False
    # False if a client is a pod with a network of its own.
    host_network: bool = True
    # Only people use it, so nothing that runs depends on it.
    is_personal: bool = False
    in_kubeconfig: bool = False

    @property
    def is_plain_http(self) -> bool:
        """client-go takes a kubeconfig's server with no scheme for http, whatever CA and credentials the file has."""
        return self.in_kubeconfig and "://" not in self.written

    @property
    def subject(self) -> str:
        return self.edit_target.subject


@dataclass(frozen=True)
class Unreadable:
    """An object that should hold a copy, and cannot be understood."""

    subject: str
    why: str


@derived
def _candidates(cluster: Cluster) -> list[Copy | Unreadable]:
    return [candidate for find in cluster.copy_finders for candidate in find(cluster)]


@derived
def copies(cluster: Cluster) -> list[Copy]:
    return [copy for copy in _candidates(cluster) if isinstance(copy, Copy)]


def unreadable_copies(cluster: Cluster) -> list[Unreadable]:
    return [copy for copy in _candidates(cluster) if isinstance(copy, Unreadable)]
