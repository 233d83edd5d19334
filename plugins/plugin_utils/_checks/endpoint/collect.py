"""The shared copies of the endpoint, and a probe of every address from each node that uses it or should."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import CONFIGMAPS, Cluster, derived
from ..._cluster.copies import Copy, copies
from ..._cluster.intent import api_proxies, intent, is_alive, other_ports
from ..._cluster.path import Kind, Path, Reach, State
from ..._cluster.requests import Request, node_path, probe, query
from ..._cluster.servers import SILENT, down_servers
from ..._cluster.wiring import addresses_in_use, servers_of, wrong_servers
from ..._installers.model import CONTROL_PLANE_LABEL

_ROLE = ["metadata", "labels", CONTROL_PLANE_LABEL]
_MOST_HOSTS, _SAMPLES = 5, 12


def shared_objects() -> Iterator[Request]:
    for name, (namespace, key) in CONFIGMAPS.items():
        yield query(name, f"/api/v1/namespaces/{namespace}/configmaps/{name}", [["data", key]], digests=True)
    yield query("nodes", "/api/v1/nodes", ["metadata.name", _ROLE, "status.addresses"], list=True, public=True)


@derived
def listed_nodes(cluster: Cluster) -> set[str]:
    return {item["metadata"]["name"] for item in cluster.items("nodes") or []}


def _bypassed_proxy(cluster: Cluster, copy: Copy) -> Address | None:
    """Whether a client may stay on one API server depends on whether the node-local proxy works."""
    if copy.client not in ("kubelet", "kube-proxy") or not copy.address or copy.address.host in LOCALHOST:
        return None
    preferred = servers_of(cluster, copy).preferred
    return preferred if preferred and preferred.host in LOCALHOST and api_proxies(cluster) else None


def collect(cluster: Cluster) -> Iterator[Request]:
    yield from shared_objects()
    meant = intent(cluster)
    shared = [address for address in (meant.endpoint, meant.recorded, meant.declared, meant.balancer) if address]
    if meant.endpoint and not is_alive(cluster, meant.endpoint):
        # One node is enough to learn that the port is the fault.
        for address in other_ports(meant.endpoint):
            yield from probe(cluster, next(iter(cluster.nodes)), address)
    for host in cluster.nodes:
        for address in dict.fromkeys(shared):
            yield from probe(cluster, host, address)
    for copy in copies(cluster):
        for address in filter(None, (copy.address, wrong_servers(cluster).get(copy), _bypassed_proxy(cluster, copy))):
            for host in copy.hosts:
                yield from probe(cluster, host, address, copy.server_name)


@derived
def _hosts_to_retry(cluster: Cluster) -> dict[Address, list[str]]:
    """Some of those that fail, and one that does not, which shows that the address was up meanwhile."""
    reached: dict[Address, dict[str, Reach]] = {}
    for host, addresses in addresses_in_use(cluster).items() if not down_servers(cluster) else ():
        for address in addresses:
            reached.setdefault(address, {})[host] = cluster.reach(host, address)
    retrying = {}
    for address, by_host in reached.items():
        failing = [host for host, reach in by_host.items() if reach.state in SILENT]
        if address.host in LOCALHOST:
            # Each node has a proxy of its own there. A busy one gives up on its upstreams, and closes the connection.
            retrying[address] = [host for host in failing if by_host[host].state is not State.REFUSED]
        elif failing and any(reach.sometimes_works for reach in by_host.values()):
            retrying[address] = [*failing[:_MOST_HOSTS], *[host for host, reach in by_host.items() if reach.works][-1:]]
    return retrying


def collect_retries(cluster: Cluster) -> Iterator[Request]:
    for address, hosts in _hosts_to_retry(cluster).items():
        for host in hosts:
            spec = node_path(cluster, host, address).probe(samples=_SAMPLES)
            yield Request(host, f"retry {address}", spec, optional=True)


def retried(cluster: Cluster, address: Address, place: str) -> dict[str, Reach]:
    """By host, the second tries of the server that `place` has at this address. A saved snapshot may have none."""
    hosts = [place] if address.host in LOCALHOST else _hosts_to_retry(cluster).get(address, [])
    results = {host: cluster.reading(host, f"retry {address}") for host in hosts}
    return {
        host: Path(Kind.API_SERVER, host, address, cluster.trust).judge(result)
        for host, result in results.items()
        if result and result.get("attempts")
    }
