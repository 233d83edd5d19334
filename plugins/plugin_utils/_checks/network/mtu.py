"""A link that drops full-size packets and tells no one. The probe finds it, by trying smaller ones."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.address import Address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent
from ..._cluster.path import Reach
from ..finding import ERROR, Finding, FixStep, rule

MTU = "mtu-black-hole"
# An interface with less loses its IPv6 addresses.
_LEAST = 1280


def _steps(ip: str, mtu: int) -> list[FixStep]:
    device = f"ip -o route get {ip} | sed 's/.* dev \\([^ ]*\\).*/\\1/'"
    tool = "ip6tables" if ":" in ip else "iptables"
    return [
        FixStep(
            "On each of these nodes, lower the MTU of the interface that leads there.",
            f'ip link set dev "$({device})" mtu {mtu}',
        ),
        FixStep(
            "On each of these nodes, have its pods' connections keep to that size too.",
            f"{tool} -t mangle -I FORWARD -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --clamp-mss-to-pmtu",
        ),
        FixStep(
            "Then raise the MTU of the switch port or tunnel that drops the packets, and undo these. Or keep the "
            "lower one: set it in the nodes' network configuration, and lower the pod network's MTU by as much."
        ),
    ]


def black_hole(reach: Reach, address: Address, host: str) -> Finding | None:
    """For any path whose client is on the network of `host` itself, if this is why it fails."""
    if not reach.mtu:
        return None
    ip = next(attempt.ip or address.host for attempt in reach.attempts if attempt.mtu)
    can_lower = reach.mtu >= _LEAST
    lower = f", or lower that of these nodes to {reach.mtu}" if can_lower else ""
    cause = (
        f"Connections to {address} open and then hang, and they work with packets of up to {reach.mtu} bytes. "
        "A link on the way drops larger ones, and no ICMP message says so."
    )
    fix, steps = f"Give every link on the way the same MTU{lower}.", _steps(ip, reach.mtu) if can_lower else []
    found = f"MTU {reach.mtu}"
    return Finding(MTU, ERROR, str(address), cause, fix, [host], found=found, steps=steps, same_cause=found)


def pods_black_hole(mtu: int, service: Address, host: str) -> Finding:
    """For pods whose node's own connections work, as when the pod network's MTU leaves no room for its tunnel."""
    tool, headers = ("ip6tables", 60) if ":" in service.host else ("iptables", 40)
    cause = (
        f"Pods' connections to {service} open and then hang, and they work with packets of up to {mtu} bytes. "
        "The pod network's MTU is larger than that of a link on the way."
    )
    steps = [
        FixStep(
            "On each of these nodes, have its pods' connections keep to that size.",
            f"{tool} -t mangle -I FORWARD -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --set-mss {mtu - headers}",
        ),
        FixStep(f"To make that last, set the network plugin's MTU to {mtu} and create the pods again."),
    ]
    fix, found = "Lower the pod network's MTU.", f"MTU {mtu}"
    return Finding(MTU, ERROR, str(service), cause, fix, [host], found=found, steps=steps, same_cause=(MTU, service))


@derived
def black_holes(cluster: Cluster) -> dict[str, Finding]:
    """By host. One link spoils many of a node's paths, so it is told once, and of the endpoint if that is one."""
    findings, endpoint = {}, intent(cluster).endpoint
    for host, node in cluster.nodes.items():
        for address in sorted(node.probes, key=lambda address: (address != endpoint, address)):
            if finding := black_hole(cluster.reach(host, address), address, host):
                findings[host] = finding
                break
    return findings


@rule(MTU)
def full_size_packets_get_through(cluster: Cluster) -> Iterator[Finding]:
    yield from black_holes(cluster).values()
