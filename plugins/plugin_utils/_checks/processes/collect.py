"""What the running clients use, and whether they renew their leases."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ....module_utils._api import seconds_of
from ....module_utils._errors import InputError
from ....module_utils._survey import RunningProcess
from ..._base.address import Address, parse_server
from ..._base.rounds import CONTROLLER
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, Use, copies
from ..._cluster.node import Node
from ..._cluster.requests import Request, query
from ..._cluster.servers import SILENT
from ..._cluster.wiring import wrong_servers
from ..._formats.proxy_variables import Proxy, choose_proxy
from ..certificates.pki import distrusting
from ..endpoint.collect import listed_nodes

CLIENTS = ("kubelet", "controller-manager", "scheduler", "kube-proxy")
# A process may take this long to make its first connection.
STARTING = 15
NODES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
LEADERS = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
QUERIES = {NODES: "node-leases", LEADERS: "leader-leases"}
ELECTED = {"kube-scheduler": "scheduler", "kube-controller-manager": "controller-manager"}
_LEASE = ["metadata.name", "spec.renewTime", "spec.leaseDurationSeconds"]
_LONGEST_WATCH = 60


def servers_in_metrics(process: RunningProcess) -> dict[Address, list[str]]:
    """The servers that a process's metrics say it connects to, each with the codes that it was answered with."""
    metrics = process.get("metrics")
    try:
        return {parse_server(host): codes for host, codes in metrics["requests"].items()} if metrics else {}
    except InputError:
        return {}


@dataclass(frozen=True, eq=False)
class Running:
    """A process, and the copy that it should have loaded."""

    node: Node
    copy: Copy
    address: Address
    process: RunningProcess

    @property
    def age(self) -> float:
        return float(self.node.survey["time"] - self.process["started"])

    @property
    def requests(self) -> dict[Address, list[str]]:
        return servers_in_metrics(self.process)

    @property
    def proxy(self) -> Proxy | None:
        """The proxy that its environment sends it through."""
        try:
            return choose_proxy(self.address, "", self.process["env"])
        except InputError:
            return None  # Go passes over a value that it cannot parse.


def running(node: Node, copy: Copy) -> Running | None:
    process = node.process(copy.client) if copy.client in CLIENTS and copy.client not in node.not_running else None
    return Running(node, copy, copy.address, process) if process and copy.address else None


def used_instead(cluster: Cluster, client: Running) -> str | None:
    """What the process uses in place of the written server, if it has not loaded that."""
    if client.process["flags"].get("master"):
        return None  # The flag overrides any kubeconfig, so a restart would change nothing.
    if requests := client.requests:
        return None if client.address in requests else ", ".join(address.url for address in requests)
    peers = {Address(*peer) for peer in client.process["connections"]}
    # Go tries ::1 for localhost even if the C library omits it.
    loopback = ["::1"] if client.address.host == "localhost" else []
    addresses = [*cluster.reach(client.node.name, client.address).addresses, *loopback]
    if any(Address(ip, client.address.port) in peers for ip in addresses):
        return None
    if client.copy.use is Use.NODE and client.node.files[client.copy.subject]["changed"] < client.process["started"]:
        return None  # It has loaded this file. If it cannot connect, the cause lies elsewhere.
    # Through a proxy, its connections say nothing of its server.
    return None if client.proxy else "no connection to it"


def is_dormant(cluster: Cluster, copy: Copy, hosts: list[str]) -> bool:
    """Whether these hosts' processes still work on an earlier value, so that the fault waits for a restart."""
    processes = [running(cluster.nodes[host], copy) for host in hosts]
    return bool(hosts) and all(
        client and client.process["connections"] and used_instead(cluster, client) for client in processes
    )


def is_sound(cluster: Cluster, copy: Copy, host: str, always: bool = True) -> bool:
    """The copy is right and its path works, so that what else is wrong lies with the process."""
    if not copy.address or copy in wrong_servers(cluster) or copy in distrusting(cluster):
        return False
    reach = cluster.reach(host, copy.address, copy.credential, copy.server_name)
    return reach.works or (not always and reach.sometimes_works and reach.state in SILENT)


def client_copies(cluster: Cluster) -> Iterator[tuple[Node, Copy]]:
    for copy in copies(cluster):
        for host in copy.hosts if copy.client in CLIENTS else ():
            node = cluster.nodes[host]
            # A kube-proxy with a kubeconfig on its node does not read the ConfigMap.
            if copy.client not in node.not_running and (copy.use is Use.NODE or copy.client not in node.clients):
                yield node, copy


@derived
def sound_processes(cluster: Cluster) -> list[Running]:
    clients = (running(node, copy) for node, copy in client_copies(cluster) if is_sound(cluster, copy, node.name))
    return [client for client in clients if client]


@derived
def unhindered(cluster: Cluster) -> dict[tuple[str, str], Running]:
    """By host and client, the processes for which no other rule has a reason why they should not work."""
    return {
        (client.node.name, client.copy.client): client
        for client in sound_processes(cluster)
        if not used_instead(cluster, client) and not is_captured(client)
    }


def is_captured(client: Running) -> bool:
    """It is sent to a proxy and has no connection to a proxy. A proxy closes a tunnel that it refuses."""
    proxy = client.proxy
    return bool(proxy and all(port != proxy.address.port for _, port in client.process["connections"]))


def candidates(cluster: Cluster, lease: str) -> list[Node]:
    """The nodes whose process should hold a leader's lease."""
    name = ELECTED[lease]
    nodes = [node for node in cluster.control_plane if name not in node.not_running]
    return [
        node for node in nodes if (process := node.process(name)) and process["flags"].get("leader-elect") != "false"
    ]


@derived
def by_node_name(cluster: Cluster) -> dict[str, Node]:
    return {node.node_name: node for node in cluster.nodes.values()}


def _watched(cluster: Cluster, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """A process that is missing, and a node that was not examined, have findings of their own."""
    for item in cluster.items(QUERIES[path]) or []:
        name = item["metadata"]["name"]
        if not cluster.context.hosts:
            ours = name in (listed_nodes(cluster) if path == NODES else ELECTED)
        elif path == NODES:
            node = by_node_name(cluster).get(name)
            ours = bool(node and "kubelet" not in node.not_running and node.process("kubelet"))
        else:
            ours = name in ELECTED and bool(candidates(cluster, name))
        if ours:
            yield name, item.get("spec") or {}


def _renewed(spec: dict[str, Any]) -> float:
    return seconds_of(spec["renewTime"]) if spec.get("renewTime") else 0


@derived
def overdue_leases(cluster: Cluster) -> dict[str, dict[str, dict[str, Any]]]:
    """By list and name, those that have run out by the clock. Clocks differ, so this only says what to watch."""
    via = cluster.nodes.get(cluster.snapshot.api.get("via", ""))
    now = via.survey["time"] if via else cluster.now
    overdue = {
        path: {
            name: spec
            for name, spec in _watched(cluster, path)
            if now > _renewed(spec) + (spec.get("leaseDurationSeconds") or 0)
        }
        for path in QUERIES
    }
    return {path: leases for path, leases in overdue.items() if leases}


def watch(cluster: Cluster) -> dict[str, Any]:
    return cluster.reading(cluster.snapshot.api.get("via", ""), "leases") or {}


def stale_leases(cluster: Cluster) -> dict[str, list[str]]:
    """By list, those that were then watched and not renewed."""
    return dict(watch(cluster).get("stale", {}))


def _patience(cluster: Cluster, path: str, name: str, spec: dict[str, Any]) -> float:
    """How long a sound process may take to renew. There is no waiting for one that is known to be cut off."""
    duration = spec.get("leaseDurationSeconds") or 15
    if cluster.context.hosts:
        nodes = [by_node_name(cluster)[name]] if path == NODES else candidates(cluster, name)
        client = "kubelet" if path == NODES else ELECTED[name]
        if not any((node.name, client) in unhindered(cluster) for node in nodes):
            return 0
    # A kubelet renews four times in a lease's life. A new leader first watches the old lease for the whole of it.
    return float(duration / 2 if path == NODES else duration * 1.5)


def collect(cluster: Cluster) -> Iterator[Request]:
    for path in (NODES, LEADERS):
        yield query(QUERIES[path], path, _LEASE, list=True, public=True)


def collect_from_api_node(cluster: Cluster) -> Iterator[Request]:
    # Before any has answered, this is the node that is asked for the API's objects.
    first = next((host for host, role in cluster.context.hosts.items() if role != "worker"), None)
    via = cluster.snapshot.api.get("via") or (None if cluster.snapshot.readings else first)
    if via and via != CONTROLLER:
        yield Request(via, "signatures", {"op": "signatures"})
    if via and (overdue := overdue_leases(cluster)):
        seconds = max(_patience(cluster, path, *entry) for path, leases in overdue.items() for entry in leases.items())
        seen = {
            path: {name: spec.get("renewTime") for name, spec in leases.items()} for path, leases in overdue.items()
        }
        yield Request(via, "leases", {"op": "leases", "leases": seen, "seconds": min(seconds, _LONGEST_WATCH)})
