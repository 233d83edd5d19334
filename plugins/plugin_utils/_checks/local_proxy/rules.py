"""A stale copy in a node's local proxy or in its hosts file."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.cluster import Cluster
from ..finding import ERROR, WARNING, Finding, OutOfScope, rule
from .collect import proxy_addresses, stale_pins, unloaded_proxies, wrong_upstreams
from .repair import ReloadProxy, SetPin, SetUpstreams, listed


@rule("local-proxy-upstreams", "not-loaded")
def local_proxies_lead_to_the_api_servers(cluster: Cluster) -> Iterator[Finding]:
    lasting = ""
    if setting := cluster.installed_by.upstreams_setting:
        lasting = f" {cluster.installer} writes this file from {setting}, so correct that too."
    for proxy, wrong in wrong_upstreams(cluster).items():
        kept = (upstream for upstream in proxy.upstreams if upstream not in wrong.stale)
        right, causes = tuple(dict.fromkeys([*kept, *wrong.missing])), []
        if wrong.stale:
            causes.append(f"forwards to {listed(wrong.stale)}, where this cluster has no API server")
        if wrong.missing:
            causes.append(f"leaves out {listed(wrong.missing)}")
        yield Finding(
            "local-proxy-upstreams",
            ERROR if wrong.stale else WARNING,
            proxy.path,
            f"The proxy on {proxy.address} {', and '.join(causes)}.",
            f"Set its upstreams to {listed(right)}, and reload it.{lasting}",
            [proxy.host],
            expected=listed(right),
            found=listed(proxy.upstreams),
            remedies=[SetUpstreams(proxy, right)],
        )
    for proxy in unloaded_proxies(cluster):
        yield Finding(
            "not-loaded",
            ERROR,
            proxy.path,
            "The upstreams are right, but the running proxy has not loaded them.",
            "Reload the proxy on these nodes.",
            [proxy.host],
            expected=listed(proxy.upstreams),
            remedies=[ReloadProxy(proxy)],
        )


@rule()
def local_proxies_were_read(cluster: Cluster) -> Iterator[OutOfScope]:
    for host, addresses in proxy_addresses(cluster).items():
        node = cluster.nodes[host]
        for address in addresses:
            if (listening := node.proxy_processes(address.port)) and not node.proxy_path(address.port):
                name = listening[0]["name"]
                reason = f"{name} listens there, but no file in /etc/{name} sets that up."
                yield OutOfScope(f"the upstreams of the proxy on {address}", reason, [host])


@rule("hosts-entry")
def hosts_files_lead_to_the_cluster(cluster: Cluster) -> Iterator[Finding]:
    for pin in stale_pins(cluster).values():
        name, written = pin.address.host, ", ".join(pin.written)
        yield Finding(
            "hosts-entry",
            ERROR,
            pin.path,
            f"It sends {name} to {written}. {cluster.reach(pin.host, pin.address).worst.why} there.",
            f"Give {name} the address {pin.right.host}, or remove it if DNS has the name."
            if pin.right
            else f"Remove {name} from the file, or give it the address that it has on the other nodes.",
            [pin.host],
            expected=pin.right.host if pin.right else None,
            found=written,
            remedies=[SetPin(pin, pin.right)] if pin.right else [],
        )
