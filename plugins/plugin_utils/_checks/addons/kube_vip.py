"""kube-vip announces the endpoint's address. Changing that cuts every client off, so it is never repaired."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ....module_utils._errors import InputError
from ..._base.address import Address, parse_port, split_address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import copies
from ..._cluster.intent import intent, is_alive
from ..api_server_steps import IN_TURN, edit_static_pod
from ..finding import ERROR, WARNING, Finding, FixStep, rule
from ..kubectl import kubectl
from ..local_proxy.collect import hosts_entry
from .copies import addon_addresses, holders
from .table import KUBE_VIP, VIP, Fields, Location, containers, search, values_in, variable

_STATIC = Location("kube-vip", "Pod", "kube-vip", holds=VIP, default_port=6443, **KUBE_VIP)


@dataclass(frozen=True)
class _Announcer:
    subject: str
    hosts: tuple[str, ...]
    address: Address
    container: Fields
    pod: Fields
    is_static: bool

    def setting(self, name: str) -> str:
        return next((str(value) for value in search(variable(name), self.container)), "")


def _candidates(cluster: Cluster) -> Iterator[_Announcer]:
    for node in cluster.control_plane:
        for path, manifest in node.manifests.items():
            pod = manifest.document["spec"]
            for container in containers(pod) if "kube-vip" in manifest.name else ():
                with contextlib.suppress(InputError):
                    for value in values_in(_STATIC, container, path):
                        yield _Announcer(path, (node.name,), value.address, container, pod, True)
    for copy in addon_addresses(cluster).copies:
        if copy.location.holds == VIP and copy.address:
            yield _Announcer(copy.subject, copy.hosts, copy.address, next(holders(copy.holder)), copy.holder.pod, False)


@derived
def announcers(cluster: Cluster) -> list[_Announcer]:
    """One that only serves Services has nothing to do with the endpoint."""
    enabled = [vip for vip in _candidates(cluster) if vip.setting("cp_enable").lower() == "true"]
    # Of a dual-stack pair, one address is enough to serve the endpoint.
    chosen: dict[tuple[str, tuple[str, ...]], _Announcer] = {}
    for vip in enabled:
        if (vip.subject, vip.hosts) not in chosen or _leads_to(cluster, intent(cluster).endpoint, vip):
            chosen[vip.subject, vip.hosts] = vip
    return list(chosen.values())


def _leads_to(cluster: Cluster, address: Address | None, vip: _Announcer) -> bool:
    if address is None:
        return False
    resolved = (ip for host in vip.hosts[:1] for ip in cluster.reach(host, address).addresses)
    return vip.address.host in (address.host, *resolved)


def _pace(vip: _Announcer) -> str:
    return ", on one node at a time: the pod restarts" if vip.is_static else ""


def _set_variable(cluster: Cluster, vip: _Announcer, name: str, value: str) -> list[FixStep]:
    if not vip.is_static:
        return [FixStep("Set it, which replaces the pods.", kubectl(vip.subject, "set env", f"{name}={value}"))]
    node, script = cluster.nodes[vip.hosts[0]], f"""/name: {name}\\s*$/{{n; s|value:.*|value: "{value}"|}}"""
    # sed can edit only the layout that kube-vip and kubespray write.
    if not re.search(rf"name: {name}\s*\n +value:", node.files[vip.subject]["text"]):
        return []
    return [edit_static_pod(node, vip.subject, f"{IN_TURN}, edit the manifest.", script)]


@rule("kube-vip-address")
def kube_vip_announces_the_endpoint(cluster: Cluster) -> Iterator[Finding]:
    endpoint = intent(cluster).endpoint
    if endpoint is None or not cluster.nodes:
        return
    external = {split_address(address)[0] for address in cluster.context.declared.external_endpoints}
    serving = [vip for vip in announcers(cluster) if _leads_to(cluster, endpoint, vip)]
    static = [vip.hosts for vip in serving if vip.is_static]
    for vip in announcers(cluster):
        severity, expected = ERROR, endpoint.host
        if vip in serving:
            if vip.address.port in (cluster.bind_port, endpoint.port):
                continue
            cause, expected = "Its `port` is not the API servers', so it cannot take its lease.", str(cluster.bind_port)
        elif vip.is_static and static and vip.hosts not in static:
            cause = "Other nodes announce the endpoint, which goes away whenever one of these holds the lease."
        elif not serving and not is_alive(cluster, endpoint):
            cause = "The endpoint does not answer, and no kube-vip announces its address."
        elif serving or vip.address.host in external or cluster.server_at(endpoint, vip.hosts) or endpoint.is_loopback:
            continue  # It serves external clients, while the nodes go another way.
        else:
            severity, cause = WARNING, "It announces an address that is not the endpoint, so no node uses it."
        actual = str(vip.address.port) if vip in serving else vip.address.host
        name = "port" if vip in serving else "address" if vip.setting("address") else "vip_address"
        # kube-vip takes a name too, but then asks DNS or DHCP for its address.
        resolved = [] if vip in serving else cluster.reach(vip.hosts[0], endpoint).addresses if vip.hosts else []
        value = next(iter(resolved), expected)
        fix, steps = f"Set its variable {name} to {value}{_pace(vip)}.", _set_variable(cluster, vip, name, value)
        if severity == WARNING:
            fix = f"If it is for external clients, add {vip.address.host} to apiwire_external_endpoints. Or else: {fix}"
        yield Finding("kube-vip-address", severity, vip.subject, cause, fix, vip.hosts, expected, actual, steps=steps)


def _own_server(vip: _Announcer) -> Address | None:
    with contextlib.suppress(InputError):
        if written := vip.setting("kubernetes_addr") or vip.setting("KUBERNETES_SERVICE_HOST"):
            host, port = split_address(written)
            return Address(host, port or parse_port(vip.setting("KUBERNETES_SERVICE_PORT") or vip.address.port))
    return None


def _to_own_server(cluster: Cluster, vip: _Announcer) -> str:
    if vip.setting("kubernetes_addr"):
        return "Remove its variable kubernetes_addr"
    if vip.is_static and not _own_server(vip):
        return "Set its hostAliases to [{ip: 127.0.0.1, hostnames: [kubernetes]}]"
    if vip.is_static:
        return "Remove its variables KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT"
    # Each API server's certificate has its node's address, and under kubeadm no loopback name.
    host = "KUBERNETES_SERVICE_HOST to a fieldRef of status.hostIP"
    return f"Set its variables {host}, and KUBERNETES_SERVICE_PORT to {cluster.bind_port}"


def _loop(cluster: Cluster, vip: _Announcer) -> tuple[str, str] | None:
    """The severity and the cause, if it may need its own address to reach the API."""
    if own := _own_server(vip):
        return (ERROR, "It connects to the address that it announces") if _leads_to(cluster, own, vip) else None
    if not vip.is_static:
        proxies = (copy.address for copy in copies(cluster) if copy.rule == "kube-proxy-server")
        through = "It uses the `kubernetes` Service, and kube-proxy connects to the address that it announces"
        return (WARNING, through) if any(_leads_to(cluster, address, vip) for address in proxies) else None
    # It replaces admin.conf's server with the name `kubernetes`, or with cp_detect tries its own node's addresses.
    if vip.setting("cp_detect").lower() == "true":
        return None
    pinned = hosts_entry(cluster.nodes[vip.hosts[0]], "kubernetes")
    addresses = search("hostAliases[?contains(hostnames || `[]`, 'kubernetes')].ip", vip.pod) or (pinned and pinned[1])
    if not addresses:
        return WARNING, "It connects to the name `kubernetes` and has no host alias for it, so it depends on DNS"
    through = "It connects to the name `kubernetes`, which leads to the address that it announces"
    return (ERROR, through) if vip.address.host in addresses else None


@rule("addon-depends-on-itself")
def kube_vip_can_start_without_itself(cluster: Cluster) -> Iterator[Finding]:
    for vip in announcers(cluster):
        # Only the holder of a lease announces, and a lease needs the API.
        if vip.setting("vip_leaderelection").lower() == "true" and (loop := _loop(cluster, vip)):
            severity, how = loop
            cause = f"{how}. Without the API, no node can take the lease that brings the address up."
            fix = f"Have it connect to its own node's API server. {_to_own_server(cluster, vip)}{_pace(vip)}."
            yield Finding("addon-depends-on-itself", severity, vip.subject, cause, fix, vip.hosts)
