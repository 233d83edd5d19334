"""Which endpoint the cluster is meant to use."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from .._address import Address, split_address
from .cluster import Cluster, derived
from .copies import Copy, Use, copies
from .runs import runs

# Where load balancers usually listen, for when the recorded port is dead.
USUAL_PORTS = (443, 6443, 8443)
LOCALHOST = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Intent:
    # What copies are held to and mended towards, and where that comes from.
    endpoint: Address | None
    source: str
    # What the cluster itself records, and what the variables declare.
    recorded: Address | None
    declared: Address | None
    # The node-local proxy, if the variables declare one.
    local: Address | None
    # Set when the endpoint was only inferred, and is dead or contested. Nothing is moved then.
    candidates: tuple[Address, ...] = ()

    @property
    def disputed(self) -> bool:
        """The variables declare one endpoint, and the cluster works on another."""
        return self.declared is not None and self.declared != self.endpoint


def is_alive(cluster: Cluster, address: Address) -> bool:
    """It leads some node to this cluster. What could not be probed gets the benefit of the doubt."""
    reached = [reach for host in cluster.nodes if (reach := cluster.reach(host, address)).checked]
    return not reached or any(reach.usable for reach in reached)


@derived
def _voters(cluster: Cluster) -> list[Copy]:
    clients = ("kubelet", "admin", "kube-proxy", "cluster-info")
    return [
        copy
        for copy in copies(cluster)
        if copy.client in clients and copy.address and not differs_by_node(cluster, copy.address)
    ]


def _recorded(cluster: Cluster) -> tuple[Address | None, str]:
    for rule in ("control-plane-endpoint", "cluster-info-server"):
        for copy in copies(cluster):
            if copy.rule == rule and copy.address:
                return copy.address, copy.subject
    # A control-plane node's own address counts last, since its kubelet may dial that whatever the endpoint is.
    votes = Counter(copy.address for copy in _voters(cluster) if copy.address)
    if votes:
        return max(
            votes, key=lambda address: (address not in cluster.api_servers, votes[address])
        ), "the nodes' kubeconfigs"
    on_disk = (copy for copy in copies(cluster) if copy.use is Use.FUTURE and copy.address)
    return next(((copy.address, copy.subject) for copy in on_disk), (None, "nothing"))


@derived
def _proxy_ports(cluster: Cluster) -> set[int]:
    files = (listeners for node in cluster.nodes.values() for listeners in node.proxy_files.values())
    return {address.port for listeners in files for listener in listeners for address in listener.listen}


def differs_by_node(cluster: Cluster, address: Address) -> bool:
    """It means each node's own API server or proxy. A tunnel to one load balancer may be on loopback too."""
    if address.host not in LOCALHOST:
        return False
    return address.port == cluster.bind_port or address.port in _proxy_ports(cluster)


def _stated(cluster: Cluster, recorded: Address | None) -> Address | None:
    written = cluster.context.declared.endpoint or cluster.context.declared.loopback_endpoint
    if not written:
        return None
    host, port = split_address(written)
    if port is None and recorded and recorded.host == host:
        return recorded
    return Address(host, port or cluster.bind_port)


def _declared(cluster: Cluster, recorded: Address | None) -> tuple[Address | None, Address | None]:
    """The shared endpoint and the node-local proxy that the variables ask for."""
    stated, port = _stated(cluster, recorded), cluster.context.declared.local_proxy_port
    if stated and stated.is_loopback:
        return (None, stated) if differs_by_node(cluster, stated) else (stated, None)
    return stated, Address("127.0.0.1", port) if port else None


def other_ports(address: Address) -> list[Address]:
    return [Address(address.host, port) for port in USUAL_PORTS if port != address.port]


def _candidates(cluster: Cluster, recorded: Address) -> tuple[Address, ...]:
    votes = Counter(copy.address for copy in _voters(cluster) if copy.address)
    shared = [address for address in votes if address != recorded and address not in cluster.api_servers]
    if not is_alive(cluster, recorded):
        others = dict.fromkeys([*shared, *other_ports(recorded)])
        return tuple(one for one in others if any(cluster.reach(host, one).usable for host in cluster.nodes))
    if cluster.server_at(recorded, list(cluster.nodes)):
        return ()
    moving = any(run.get("job") == "migrate" and run.get("state") == "started" for run in runs(cluster)[-1:])
    rivals = [one for one in shared if (moving or votes[one] > votes[recorded]) and is_alive(cluster, one)]
    return (recorded, *rivals) if rivals else ()


@derived
def intent(cluster: Cluster) -> Intent:
    recorded, source = _recorded(cluster)
    declared, local = _declared(cluster, recorded)
    moving, stated = cluster.context.job == "migrate", cluster.context.declared.source or ""
    # A recorded endpoint that works is left to `migrate`, so that a stale inventory cannot drag a cluster back.
    if declared and (moving or recorded in (None, declared) or not is_alive(cluster, recorded or declared)):
        return Intent(declared, stated, recorded, declared, local)
    if moving and local:
        # A joining node has no proxy yet, so it needs a real API server. kubespray gives it the first.
        stays = recorded if recorded in cluster.api_servers else None
        first = next((node.advertised for node in cluster.control_plane if node.advertised), None)
        return Intent(stays or first, stated, recorded, None, local)
    candidates = _candidates(cluster, recorded) if recorded and not declared else ()
    return Intent(recorded, source, recorded, declared, local, candidates)
