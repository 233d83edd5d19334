"""A load balancer or a firewall that ends idle connections. Finding one takes as long as its time-out."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._balancer import IdleWatch
from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.requests import Request
from ..._cluster.servers import dead_addresses, server_addresses
from ..._cluster.wiring import addresses_in_use
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, rule

IDLE = "endpoint-idle-timeout"
# A time-out ends two watches as far apart as they began. A restart ends them together.
_APART = 3
# client-go pings an HTTP/2 connection that has been silent for 30 s, which outlives any longer time-out.
_PING = 31


def _is_direct(cluster: Cluster, host: str, address: Address) -> bool:
    own = cluster.nodes[host].own_server
    return address in cluster.api_servers or bool(own and address.host in LOCALHOST and address.port == own.port)


@derived
def _tried_from(cluster: Cluster) -> dict[Address, str]:
    """Each address that has something between it and the API servers, with one host: a worker, since they come last."""
    # A proxy on loopback goes by several names.
    tried = {
        ("localhost" if address.host in LOCALHOST else address.host, address.port): (address, host)
        for host, addresses in addresses_in_use(cluster).items()
        for address in addresses
        if "kubelet" in cluster.nodes[host].clients
        and not _is_direct(cluster, host, address)
        and cluster.reach(host, address).works
    }
    return dict(tried.values())


def _direct(cluster: Cluster, host: str, address: Address) -> str | None:
    """An API server's own address. On a run of workers alone, it is known from its answers."""
    live = (server for server in server_addresses(cluster).values() if server not in dead_addresses(cluster))
    answered = (attempt.backend for attempt in cluster.reach(host, address).attempts)
    return next(map(str, live), None) or next(filter(None, answered), None)


def collect(cluster: Cluster) -> Iterator[Request]:
    for address, host in _tried_from(cluster).items() if cluster.settings.idle_seconds else ():
        spec = {
            "op": "idle",
            "server": address.url,
            "direct": _direct(cluster, host, address) or "",
            "credential": cluster.nodes[host].clients["kubelet"].path,
            "idle": cluster.settings.idle_seconds,
            "delays": [0, _APART],
        }
        yield Request(host, f"idle {address}", spec, optional=True)


def _is_timer(first: IdleWatch, second: IdleWatch) -> bool:
    if first["ended"] == second["ended"] == "dropped":
        return True
    longer, later = second["lasted"] - first["lasted"], second["began"] - first["began"]
    return first["ended"] == second["ended"] == "closed" and abs(longer) < abs(later + longer)


def _fix(cluster: Cluster, host: str, address: Address, direct: IdleWatch) -> str:
    if address.host in LOCALHOST and (path := cluster.nodes[host].proxy_path(address.port)):
        where = f"in {path} on every node"
    elif direct.get("ended") == "finished":
        where = "of the load balancer"
    else:
        where = "of the load balancer, and of any firewall on the way"
    return (
        f"Raise the idle time-out {where} to an hour: `timeout client` and `timeout server` in haproxy, "
        "`proxy_timeout` in nginx."
    )


def _judge(cluster: Cluster, host: str, address: Address) -> Finding | OutOfScope | None:
    seconds, reading = cluster.settings.idle_seconds, cluster.reading(host, f"idle {address}")
    if reading is None:
        return OutOfScope(f"the idle time-out of {address}", "The snapshot does not have it.")
    watches: list[IdleWatch] = reading.get("through") or [IdleWatch(error=reading["error"])]
    if all(watch.get("ended") == "finished" and watch["lasted"] > seconds - 1 for watch in watches):
        return None
    error = next((watch["error"] for watch in watches if "error" in watch), None)
    if error or not _is_timer(*watches):
        why = error or "the watches ended early, as at a restart and not as by a time-out"
        return Finding(IDLE, UNKNOWN, str(address), f"Idle connections were not checked: {why}.", "Run again.", [host])
    lasted, direct = round(watches[0]["lasted"]), reading["direct"][0]
    if watches[0]["ended"] == "dropped":
        severity, found = ERROR, f"dropped without a word within {seconds} s"
    else:
        severity, found = ERROR if lasted <= _PING else WARNING, f"closed after {lasted} s"
    control = ", while one straight to an API server lasts" if direct.get("ended") == "finished" else ""
    victims = "Watches and `kubectl logs -f`" if severity == ERROR else "The watches of clients that send no pings"
    cause = f"An idle connection to {address} is {found}{control}. {victims} are cut whenever they are quiet."
    fix = _fix(cluster, host, address, direct)
    return Finding(IDLE, severity, str(address), cause, fix, [host], f"open for {seconds} s", found)


@rule(IDLE)
def idle_connections_last(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    if not cluster.settings.idle_seconds:
        yield OutOfScope("idle time-outs", "They take time to find. Set apiwire_idle_seconds, for example to 60.")
    elif not _tried_from(cluster):
        yield OutOfScope("idle time-outs", "No node of the run has a working path through a load balancer or proxy.")
    else:
        yield from filter(None, (_judge(cluster, host, address) for address, host in _tried_from(cluster).items()))
