"""What the running clients use, and why one may be unable to work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...module_utils._errors import InputError
from .._address import Address, parse_server
from .._formats.proxy_variables import Proxy, choose_proxy
from .authorities import distrusting
from .cluster import Cluster, derived
from .copies import Copy, Use, copies
from .node import Node
from .servers import SILENT
from .targets import misplaced

CLIENTS = ("kubelet", "controller-manager", "scheduler", "kube-proxy")
# A process may take this long to make its first connection.
STARTING = 15


def loaded_by_proxy(process: dict[str, Any]) -> dict[Address, list[str]]:
    """The servers that a kube-proxy's metrics say it dials, each with the codes that it was answered with."""
    try:
        return {parse_server(host): codes for host, codes in (process.get("metrics") or {}).get("requests", {}).items()}
    except InputError:
        return {}


@dataclass(frozen=True, eq=False)
class Running:
    """A process, and the copy that it should have loaded."""

    node: Node
    copy: Copy
    address: Address
    process: dict[str, Any]

    @property
    def age(self) -> float:
        return float(self.node.survey["time"] - self.process["started"])

    @property
    def requests(self) -> dict[Address, list[str]]:
        return loaded_by_proxy(self.process)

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


def used_instead(cluster: Cluster, one: Running) -> str | None:
    """What the process uses in place of the written server, if it has not loaded that."""
    if one.process["flags"].get("master"):
        return None  # The flag overrides any kubeconfig, so a restart would change nothing.
    if requests := one.requests:
        return None if one.address in requests else ", ".join(address.url for address in requests)
    peers = {Address(*peer) for peer in one.process["connections"]}
    # Go tries ::1 for localhost even if the C library omits it.
    addresses = [*cluster.reach(one.node.name, one.address).addresses, *["::1"] * (one.address.host == "localhost")]
    if any(Address(ip, one.address.port) in peers for ip in addresses):
        return None
    if one.copy.use is Use.NODE and one.node.files[one.copy.subject]["changed"] < one.process["started"]:
        return None  # It has loaded this file. If it cannot connect, the cause lies elsewhere.
    # Through a proxy, its connections say nothing of its server.
    return None if one.proxy else "no connection to it"


def is_dormant(cluster: Cluster, copy: Copy, hosts: list[str]) -> bool:
    """Whether these hosts' processes still work on an earlier value, so that the fault waits for a restart."""
    processes = [running(cluster.nodes[host], copy) for host in hosts]
    return bool(hosts) and all(one and one.process["connections"] and used_instead(cluster, one) for one in processes)


def is_sound(cluster: Cluster, copy: Copy, host: str, always: bool = True) -> bool:
    """The copy is right and its path works, so that what else is wrong lies with the process."""
    if not copy.address or copy in misplaced(cluster) or copy in distrusting(cluster):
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
    found = (running(node, copy) for node, copy in client_copies(cluster) if is_sound(cluster, copy, node.name))
    return [one for one in found if one]


@derived
def unhindered(cluster: Cluster) -> dict[tuple[str, str], Running]:
    """By host and client, the processes for which no other rule has a reason why they should not work."""
    return {
        (one.node.name, one.copy.client): one
        for one in sound_processes(cluster)
        if not used_instead(cluster, one) and not is_captured(one)
    }


def is_captured(one: Running) -> bool:
    """It is sent to a proxy and holds no connection to one. A proxy closes a tunnel that it refuses."""
    proxy = one.proxy
    return bool(proxy and all(port != proxy.address.port for _, port in one.process["connections"]))
