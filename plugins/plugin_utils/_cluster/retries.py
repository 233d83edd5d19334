"""A second probe of an address that fails only for some. A failover looks like a lasting fault until it is over."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import Address
from .cluster import Cluster, derived
from .local_proxies import LOCALHOST
from .routes import dialled
from .servers import SILENT, down_servers
from .wants import Want, probe_spec
from .wire import Reach, judge_probe

_MOST_HOSTS, _SAMPLES = 5, 12


@derived
def _hosts_to_ask(cluster: Cluster) -> dict[Address, list[str]]:
    """Some of those that fail, and one that does not, which shows that the address was up meanwhile."""
    reached: dict[Address, dict[str, Reach]] = {}
    for host, addresses in dialled(cluster).items() if not down_servers(cluster) else ():
        for address in addresses:
            reached.setdefault(address, {})[host] = cluster.reach(host, address)
    asked = {}
    for address, by_host in reached.items():
        failing = [host for host, reach in by_host.items() if reach.state in SILENT]
        # Loopback is another server on each node.
        if failing and address.host not in LOCALHOST and any(reach.sometimes_works for reach in by_host.values()):
            asked[address] = [*failing[:_MOST_HOSTS], *[host for host, reach in by_host.items() if reach.works][-1:]]
    return asked


def wants(cluster: Cluster) -> Iterator[Want]:
    for address, hosts in _hosts_to_ask(cluster).items():
        for host in hosts:
            spec = {**probe_spec(cluster, host, address), "samples": _SAMPLES}
            yield Want(host, f"retry {address}", spec, optional=True)


def retried(cluster: Cluster, address: Address) -> dict[str, Reach]:
    """By host. A saved snapshot may have none."""
    probes = {host: cluster.reading(host, f"retry {address}") for host in _hosts_to_ask(cluster).get(address, ())}
    return {
        host: judge_probe(probe, address, address.host, cluster.trust, False)
        for host, probe in probes.items()
        if probe and probe.get("attempts")
    }
