"""A virtual address that the nodes themselves announce: two hold it, none does, or none stands by."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from ....module_utils._network import Holding, VirtualAddresses
from ..._base.address import Address, is_loopback
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent
from ..._cluster.path import Reach, State
from ..._cluster.requests import Request
from ..._cluster.servers import sees_every_server, server_addresses
from ..addons.kube_vip import announcers as kube_vip_announcers
from ..finding import ERROR, WARNING, Finding, FixStep, OutOfScope, rule

DUPLICATE, NOT_HELD, FRAGILE = "vip-duplicate", "vip-not-held", "single-point-of-failure"
_KEEPALIVED, _KUBE_VIP = "keepalived", "kube-vip"


@dataclass(frozen=True)
class Vip:
    """An IP address of the endpoint, which some node has or is set up to take."""

    ip: str
    address: Address
    # The hosts that have it on any device.
    holders: tuple[str, ...]
    # By host, the program that is set up to announce it.
    announcers: dict[str, str]
    # Routers choose among its holders, so that every node may have it.
    is_routed: bool


@derived
def shared_address(cluster: Cluster) -> Address | None:
    """Where the nodes meet a load balancer or a virtual address, if they do."""
    return intent(cluster).balancer or intent(cluster).endpoint


@derived
def reaches(cluster: Cluster) -> dict[str, Reach]:
    """By host, how that address answers."""
    address = shared_address(cluster)
    tried = {host: cluster.reach(host, address) for host in cluster.nodes} if address else {}
    return {host: reach for host, reach in tried.items() if reach.checked}


def _first_look(cluster: Cluster, host: str) -> VirtualAddresses | None:
    return cluster.nodes[host].survey.get("virtual_addresses")


def _request(host: str, vip: Vip) -> Request:
    return Request(host, f"holds {vip.ip}", {"op": "virtual_addresses", "addresses": [vip.ip]}, optional=True)


def _second_look(cluster: Cluster, host: str, vip: Vip) -> VirtualAddresses | None:
    reading = cluster.reading(host, _request(host, vip).name) or {}
    return cast("VirtualAddresses", reading) if "held" in reading else None


def _describe(cluster: Cluster, address: Address, ip: str) -> Vip:
    kube_vips = [announcer for announcer in kube_vip_announcers(cluster) if announcer.address.host == ip]
    announcers = {host: _KUBE_VIP for announcer in kube_vips for host in announcer.hosts if host in cluster.nodes}
    for host in cluster.nodes:
        if (seen := _first_look(cluster, host)) and ip in seen["keepalived"]:
            announcers[host] = _KEEPALIVED
    modes = (announcer.setting(name).lower() for announcer in kube_vips for name in ("bgp_enable", "vip_routingtable"))
    holders = tuple(host for host, node in cluster.nodes.items() if ip in node.survey["addresses"])
    return Vip(ip, address, holders, announcers, "true" in modes)


@derived
def vips(cluster: Cluster) -> list[Vip]:
    if not (address := shared_address(cluster)):
        return []
    ips = sorted({ip for reach in reaches(cluster).values() for ip in reach.addresses if not is_loopback(ip)})
    return [vip for ip in ips if (vip := _describe(cluster, address, ip)).holders or vip.announcers]


def _runs(cluster: Cluster, host: str, program: str) -> bool:
    return cluster.nodes[host].process(program) is not None


def _rivals(vip: Vip, looks: dict[str, VirtualAddresses | None]) -> dict[str, Holding]:
    """The holders that compete for its packets. Where routers or a cloud choose, each node may have the address."""
    held = {host: look["held"][vip.ip] for host, look in looks.items() if look and vip.ip in look["held"]}
    rivals = {host: at for host, at in held.items() if at["subnet"] or vip.announcers.get(host) == _KEEPALIVED}
    return rivals if len(rivals) > 1 and not vip.is_routed else {}


def _may_be_duplicate(cluster: Cluster, vip: Vip) -> bool:
    return bool(_rivals(vip, {host: _first_look(cluster, host) for host in vip.holders}))


def _may_be_unheld(cluster: Cluster, vip: Vip) -> bool:
    if vip.holders or not all(_first_look(cluster, host) for host in vip.announcers):
        return False
    attempts = (attempt for reach in reaches(cluster).values() for attempt in reach.attempts)
    # A refusal comes from a host that has the address, so no node must be told to take it.
    unanswered = (
        attempt.stage in ("resolve", "connect") and attempt.state is not State.REFUSED for attempt in attempts
    )
    return sees_every_server(cluster) and all(unanswered)


def collect(cluster: Cluster) -> Iterator[Request]:
    """Nodes are not read at one moment, so a failover between two of them looks like either fault until asked again."""
    for vip in vips(cluster):
        if _may_be_duplicate(cluster, vip):
            yield from (_request(host, vip) for host in vip.holders)
        elif _may_be_unheld(cluster, vip):
            yield from (_request(host, vip) for host in vip.announcers)


def _release(vip: Vip, holding: Holding) -> str:
    return f"ip address del {vip.ip}/{holding['prefix']} dev {holding['device']}"


def _let_vrrp_in(vip: Vip, rivals: dict[str, Holding]) -> list[FixStep]:
    steps = []
    for host, holding in rivals.items():
        # VRRP for IPv6 comes from link-local addresses.
        tool, source = ("ip6tables", "fe80::/10") if ":" in vip.ip else ("iptables", holding["subnet"])
        match = f"-i {holding['device']}" + (f" -s {source}" if source else "")
        steps.append(FixStep(f"On {host}, let VRRP in.", f"{tool} -I INPUT {match} -p 112 -j ACCEPT"))
    return [
        *steps,
        FixStep(
            "If one of them then lets go, make that rule last. If none does, allow IP protocol 112 in the network "
            "between them, and compare virtual_router_id, authentication and unicast_peer in their keepalived.conf."
        ),
    ]


def _why_duplicate(cluster: Cluster, vip: Vip, rivals: dict[str, Holding]) -> tuple[str, str, list[FixStep]]:
    """The cause, the fix and its steps."""
    tended = [host for host in rivals if _runs(cluster, host, _KEEPALIVED) or _runs(cluster, host, _KUBE_VIP)]
    if len(tended) == 1:
        left = [host for host in rivals if host not in tended]
        return (
            f"It is announced by {tended[0]}, and left over on {some(left)}, where no keepalived or kube-vip runs.",
            f"Remove it from {some(left)}, and from the network configuration there if it is in it.",
            [FixStep(f"On {host}, remove the address.", _release(vip, rivals[host])) for host in left],
        )
    if all(vip.announcers.get(host) == _KEEPALIVED and host in tended for host in rivals):
        cause = "keepalived runs on each and none gives way, as when they do not hear each other."
        return cause, "Let VRRP pass between these nodes.", _let_vrrp_in(vip, rivals)
    steps = [FixStep(f"On {host}, unless it is that one:", _release(vip, at)) for host, at in rivals.items()]
    which = FixStep("Find the one that should have it: the leader of whatever announces the address.")
    return "Only one should have it.", "Remove it from all but one.", [which, *steps]


def _duplicate(cluster: Cluster, vip: Vip) -> Finding | None:
    if not (rivals := _rivals(vip, {host: _second_look(cluster, host, vip) for host in vip.holders})):
        return None
    why, fix, steps = _why_duplicate(cluster, vip, rivals)
    cause = f"These nodes all hold {vip.ip}, so connections break whenever a neighbour turns to another of them. {why}"
    # With no program that elects one holder, the network may have its own way to choose.
    may_be_meant = not vip.announcers and all(reach.ours for reach in reaches(cluster).values())
    return Finding(DUPLICATE, WARNING if may_be_meant else ERROR, vip.ip, cause, fix, list(rivals), steps=steps)


def _start(cluster: Cluster, host: str, program: str) -> FixStep:
    is_pod = program == _KUBE_VIP or any(program in pod.name for pod in cluster.nodes[host].manifests.values())
    if is_pod:
        logs = f"crictl logs $(crictl ps -a -q -l --name {program})"
        return FixStep(f"On {host}, read why {program} does not take the address.", logs)
    if _runs(cluster, host, program):
        text = f"On {host}, read why keepalived does not take the address. A track_script may fail."
        return FixStep(text, "journalctl --no-pager -n 50 -u keepalived")
    return FixStep(f"On {host}, start keepalived.", "systemctl enable --now keepalived")


def _not_held(cluster: Cluster, vip: Vip) -> Finding | None:
    looks = [_second_look(cluster, host, vip) for host in vip.announcers]
    if not _may_be_unheld(cluster, vip) or not all(look and vip.ip not in look["held"] for look in looks):
        return None
    programs = " or ".join(sorted(set(vip.announcers.values())))
    running = [host for host, program in vip.announcers.items() if _runs(cluster, host, program)]
    return Finding(
        NOT_HELD,
        ERROR,
        vip.ip,
        f"No node holds {vip.ip}, so nothing answers at {vip.address}. {programs} is set up to announce it on these "
        f"nodes, and runs on {some(running) or 'none of them'}.",
        f"Get {programs} to take the address.",
        list(vip.announcers),
        steps=[_start(cluster, host, program) for host, program in vip.announcers.items()],
    )


@derived
def vip_faults(cluster: Cluster) -> dict[str, Finding]:
    """By IP address."""
    findings = {vip.ip: _duplicate(cluster, vip) or _not_held(cluster, vip) for vip in vips(cluster)}
    return {ip: finding for ip, finding in findings.items() if finding}


def _no_standby(cluster: Cluster, vip: Vip) -> Finding | None:
    if len(vip.holders) != 1 or len(server_addresses(cluster)) < 2 or not sees_every_server(cluster):
        return None
    holder = vip.holders[0]
    if not cluster.nodes[holder].is_control_plane:
        return None
    program = vip.announcers.get(holder)
    # A snapshot with no first look does not list these programs either.
    if not program or not all(_first_look(cluster, host) for host in vip.announcers):
        return None
    if any(_runs(cluster, host, program) for host in cluster.nodes if host != holder):
        return None
    cause = f"{holder} holds {vip.ip}, and {program} runs on no other node, so the endpoint goes down with {holder}."
    fix = f"Run {program} for this address on the other control-plane nodes too."
    steps = [_start(cluster, host, theirs) for host, theirs in vip.announcers.items() if host != holder]
    return Finding(FRAGILE, WARNING, str(vip.address), cause, fix, [holder], found=holder, steps=steps)


def _unread(cluster: Cluster, vip: Vip) -> list[str]:
    if _may_be_duplicate(cluster, vip):
        return [host for host in vip.holders if not _second_look(cluster, host, vip)]
    return [host for host in vip.holders if not _first_look(cluster, host)]


@rule(DUPLICATE, NOT_HELD, FRAGILE)
def one_node_holds_the_vip(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for vip in vips(cluster):
        if finding := vip_faults(cluster).get(vip.ip) or _no_standby(cluster, vip):
            yield finding
        elif len(vip.holders) > 1 and (unread := _unread(cluster, vip)):
            reason = "Several nodes have the address, and their devices were not read."
            yield OutOfScope(f"whether nodes compete for {vip.ip}", reason, unread)
