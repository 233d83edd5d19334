"""kube-vip announces the endpoint's address. Changing that cuts every client off, so it is never repaired."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ....module_utils._errors import InputError
from ..._base.address import Address, split_address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import copies
from ..._cluster.intent import intent, is_alive
from ..finding import ERROR, WARNING, Finding, rule
from ..local_proxy.collect import hosts_entry
from .copies import found_addresses, holders
from .table import KUBE_VIP, VIP, Location, containers, search, values_in, variable

_STATIC = Location("kube-vip", "Pod", "kube-vip", holds=VIP, default_port=6443, **KUBE_VIP)


@dataclass(frozen=True)
class _Announcer:
    subject: str
    hosts: tuple[str, ...]
    address: Address
    container: dict[str, Any]
    pod: dict[str, Any]
    is_static: bool

    def setting(self, name: str) -> str:
        return next((str(one) for one in search(variable(name), self.container)), "")


def _candidates(cluster: Cluster) -> Iterator[_Announcer]:
    for node in cluster.control_plane:
        for path, manifest in node.manifests.items():
            pod = manifest.document["spec"]
            for container in containers(pod) if "kube-vip" in manifest.name else ():
                with contextlib.suppress(InputError):
                    for value in values_in(_STATIC, container, path):
                        yield _Announcer(path, (node.name,), value.address, container, pod, True)
    for copy in found_addresses(cluster).copies:
        if copy.location.holds == VIP and copy.address:
            yield _Announcer(copy.subject, copy.hosts, copy.address, next(holders(copy.holder)), copy.holder.pod, False)


@derived
def _announcers(cluster: Cluster) -> list[_Announcer]:
    """One that only serves Services has nothing to do with the endpoint."""
    enabled = [one for one in _candidates(cluster) if one.setting("cp_enable").lower() == "true"]
    # Of a dual-stack pair, one address is enough to serve the endpoint.
    chosen: dict[tuple[str, tuple[str, ...]], _Announcer] = {}
    for one in enabled:
        if (one.subject, one.hosts) not in chosen or _leads_to(cluster, intent(cluster).endpoint, one):
            chosen[one.subject, one.hosts] = one
    return list(chosen.values())


def _leads_to(cluster: Cluster, address: Address | None, one: _Announcer) -> bool:
    if address is None:
        return False
    resolved = (ip for host in one.hosts[:1] for ip in cluster.reach(host, address).addresses)
    return one.address.host in (address.host, *resolved)


@rule("kube-vip-address")
def kube_vip_announces_the_endpoint(cluster: Cluster) -> Iterator[Finding]:
    endpoint = intent(cluster).endpoint
    if endpoint is None or not cluster.nodes:
        return
    outside = {split_address(address)[0] for address in cluster.context.declared.external_endpoints}
    serving = [one for one in _announcers(cluster) if _leads_to(cluster, endpoint, one)]
    static = [one.hosts for one in serving if one.is_static]
    for one in _announcers(cluster):
        severity, expected = ERROR, endpoint.host
        if one in serving:
            if one.address.port in (cluster.bind_port, endpoint.port):
                continue
            cause, expected = "Its `port` is not the API servers', so it cannot take its lease.", str(cluster.bind_port)
        elif one.is_static and static and one.hosts not in static:
            cause = "Other nodes announce the endpoint, which goes away whenever one of these holds the lease."
        elif not serving and not is_alive(cluster, endpoint):
            cause = "The endpoint does not answer, and no kube-vip announces its address."
        elif serving or one.address.host in outside or cluster.server_at(endpoint, one.hosts) or endpoint.is_loopback:
            continue  # It serves people outside, while the nodes go another way.
        else:
            severity, cause = WARNING, "It announces an address that is not the endpoint, so no node uses it."
        found = str(one.address.port) if one in serving else one.address.host
        fix = "Correct it one node at a time. If it is for people outside, add it to apiwire_external_endpoints."
        yield Finding("kube-vip-address", severity, one.subject, cause, fix, one.hosts, expected, found)


def _own_server(one: _Announcer) -> Address | None:
    with contextlib.suppress(InputError):
        if written := one.setting("kubernetes_addr") or one.setting("KUBERNETES_SERVICE_HOST"):
            host, port = split_address(written)
            return Address(host, port or one.address.port)
    return None


def _loop(cluster: Cluster, one: _Announcer) -> tuple[str, str] | None:
    if own := _own_server(one):
        return (ERROR, "It dials the API at the address that it announces") if _leads_to(cluster, own, one) else None
    if not one.is_static:
        proxies = (copy.address for copy in copies(cluster) if copy.rule == "kube-proxy-server")
        through = "It dials the `kubernetes` Service, and kube-proxy dials the address that it announces"
        return (WARNING, through) if any(_leads_to(cluster, address, one) for address in proxies) else None
    # It replaces admin.conf's server with the name `kubernetes`, or with cp_detect tries its own node's addresses.
    if one.setting("cp_detect").lower() == "true":
        return None
    pinned = hosts_entry(cluster.nodes[one.hosts[0]], "kubernetes")
    addresses = search("hostAliases[?contains(hostnames || `[]`, 'kubernetes')].ip", one.pod) or (pinned and pinned[1])
    if not addresses:
        return WARNING, "It dials the name `kubernetes`, for which it has no host alias, so that it depends on DNS"
    through = "It dials the name `kubernetes`, which leads to the address that it announces"
    return (ERROR, through) if one.address.host in addresses else None


@rule("addon-depends-on-itself")
def kube_vip_can_start_without_itself(cluster: Cluster) -> Iterator[Finding]:
    for one in _announcers(cluster):
        # Only the holder of a lease announces, and a lease needs the API.
        if one.setting("vip_leaderelection").lower() == "true" and (loop := _loop(cluster, one)):
            cause = f"{loop[1]}. Without the API, no node can take the lease that brings the address up."
            fix = "Have it dial its own node's API server, as the manifest from `kube-vip manifest pod` does."
            yield Finding("addon-depends-on-itself", loop[0], one.subject, cause, fix, one.hosts)
