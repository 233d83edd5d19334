"""Put a listener on each control-plane node that has no API server, try every route, and take the listeners away."""

from __future__ import annotations

from typing import Any

from ..._base.address import Address, as_ip, parse_server
from ..._base.rounds import CONTROLLER, Conversation, read
from ..._cluster.context import Context
from .model import Proposal, Reading, Site

# The kubelet's, the controller manager's and the scheduler's.
KUBELET_PORT, CONTROL_PLANE_PORTS = 10250, (10257, 10259)
# How long a listener outlives its last probe, besides the wait for the load balancer.
_LEASE = 120


def try_out(context: Context, proposal: Proposal) -> Conversation[Site]:
    hosts = [host for host in context.hosts if host in proposal.machines]
    ports = {KUBELET_PORT, *CONTROL_PLANE_PORTS, proposal.api_port}
    for machine in proposal.machines.values():
        ports.update(filter(None, [machine.proxy_port, parse_server(machine.api).port if machine.api else None]))
    spec = {"op": "network", "ports": sorted(ports)}
    replies = yield from read("Examine the nodes", {host: {"network": spec} for host in hosts})
    site = Site(context, proposal, {host: replies[host]["network"] for host in hosts})
    # A probe is not harmless on every distribution.
    if not proposal.endpoint or any("other_layout" in reading for reading in site.hosts.values()):
        return site
    bare = []
    for host in filter(site.nodes.__contains__, site.control_plane):
        if "api" not in site.nodes[host]:
            bare.append(host)
        elif certificate := site.nodes[host]["api"]["certificate"]:
            site.owners.setdefault(certificate, set()).add(host)
    yield from _switch(site, "Listen where the API servers will", start=bare, stop=[])
    listening = [host for host in bare if "certificate" in site.listeners[host]]
    yield from _await_balancer(site)
    yield from _try_routes(site)
    for host in _doubtful(site, listening):
        start = [] if host in listening else [host]
        stop, listening = [other for other in listening if other != host], [host]
        yield from _switch(site, f"Listen on {host} alone", start, stop)
        yield from _try_alone(site, host)
    # A host whose reply was lost may be listening too.
    unsure = [host for host in bare if "error" in site.listeners[host]]
    yield from _switch(site, "Remove the listeners", start=[], stop=list(dict.fromkeys(listening + unsure)))
    return site


def _switch(site: Site, title: str, start: list[str], stop: list[str]) -> Conversation[None]:
    lease = _LEASE + site.proposal.patience
    specs: dict[str, dict[str, Any]] = {host: {"op": "stop_listening"} for host in stop}
    specs |= {host: {"op": "listen", "bind": site.proposal.machines[host].bind, "lease": lease} for host in start}
    replies = yield from read(
        title, {host: {"it": {**spec, "port": site.api_port(host)}} for host, spec in specs.items()}
    )
    for host in start:
        site.listeners[host] = reply = replies[host]["it"]
        if "certificate" in reply:
            site.owners[reply["certificate"]] = {host}
    for host in stop:
        if not replies[host]["it"].get("stopped") and "certificate" in site.listeners[host]:
            site.troubles[host] = replies[host]["it"].get("error")


def _await(site: Site, certificates: list[str], patience: int) -> Reading:
    server = site.endpoint.url if site.endpoint else ""
    return {
        "op": "await_backends",
        "server": server,
        "samples": min(2 * len(site.control_plane) + 1, 15),
        "certificates": certificates,
        "patience": patience,
    }


def _note(site: Site, place: str, probe: Reading) -> None:
    site.seen.setdefault(place, set()).update(site.reached(probe))


def _await_balancer(site: Site) -> Conversation[None]:
    if not site.proposal.balanced or site.awaits_installer or not site.owners:
        return
    # Running API servers are in service already, so a few more samples are all that can help.
    spec = _await(site, list(site.owners), site.proposal.patience if site.listeners else 2)
    places = [host for host in site.control_plane if host in site.nodes]
    replies = yield from read("Wait for the load balancer", {host: {"it": spec} for host in places})
    for host in places:
        _note(site, host, replies[host]["it"])


def direct_routes(site: Site, host: str) -> dict[Address, str]:
    """The single API servers that a node must reach. The `kubernetes` Service leads to their advertised addresses."""
    routes = {}
    for target in filter(site.answering.__contains__, site.control_plane):
        access = site.proposal.machines[target].access
        if access and site.proposal.machines[host].proxy_port:
            routes[parse_server(access)] = target
        if api := site.api(target):
            routes[api] = target
    return routes


def external_routes(site: Site) -> list[Address]:
    """All that the operator might connect to."""
    proposal = site.proposal
    routes = [parse_server(text) for text in proposal.external]
    if site.awaits_installer:
        return routes
    if proposal.owner:
        routes.append(parse_server(proposal.owner["dials"]))
    others = [site.endpoint]
    for host in [] if site.running else filter(site.answering.__contains__, site.control_plane):
        machine = proposal.machines[host]
        others += [site.api(host), parse_server(machine.access) if machine.access else None]
        others += [Address(machine.ssh, site.api_port(host))] if machine.ssh else []
    return list(dict.fromkeys([*routes, *(address for address in others if address and not address.is_loopback)]))


def _try_routes(site: Site) -> Conversation[None]:
    endpoint = site.endpoint
    readings: dict[str, dict[str, Reading]] = {}
    for host in site.nodes:
        routes = direct_routes(site, host)
        readings[host] = {str(api): site.path(host, api, [target]).probe() for api, target in routes.items()}
        # kops has yet to create its name, which could meanwhile lead anywhere.
        if endpoint and not (site.awaits_installer and site.proposal.owner):
            # A proxy of the operator's own on each node has its own health checks.
            waits = endpoint.is_loopback and site.listeners
            readings[host][str(endpoint)] = _await(site, [], site.proposal.patience if waits else 0)
    never = list(site.installer.dns_placeholders)
    readings[CONTROLLER] = {
        str(address): {"op": "handshake", "server": address.url, "resolve_only": site.awaits_installer, "never": never}
        for address in external_routes(site)
    }
    site.probes = yield from read("Try every route", {place: named for place, named in readings.items() if named})
    for place in site.probes if endpoint else []:
        _note(site, place, site.probes[place].get(str(endpoint), {}))


def is_node_name(site: Site) -> bool:
    """The endpoint is only a name for API servers' own addresses, so nothing can steer it to another."""
    endpoint, apis = site.endpoint, set(map(site.api, site.control_plane))
    if endpoint is None:
        return False
    resolved = {ip for host in site.nodes for ip in site.probe(host, endpoint).get("addresses", ())}
    return {Address(str(as_ip(ip)), endpoint.port) for ip in resolved} <= apis


def _doubtful(site: Site, listening: list[str]) -> list[str]:
    """The hosts that the endpoint has not led back to themselves, though nothing failed.

    A balancer that keeps standbys, or that sticks to one backend for each client, shows these only when no other
    listens. That is also how it will find the first node during the install.
    """
    endpoint = site.endpoint
    if not endpoint or not site.proposal.balanced or set(listening) != set(site.control_plane) or is_node_name(site):
        return []
    return [
        host
        for host in listening
        if site.seen.get(host) and host not in site.seen[host] and not site.failures(host, endpoint)
    ]


def _try_alone(site: Site, host: str) -> Conversation[None]:
    if "certificate" not in site.listeners[host]:
        return
    witnesses = [other for other in site.nodes if other != host and site.seen.get(other)][:1]
    spec = _await(site, [site.listeners[host]["certificate"]], site.proposal.patience)
    title = f"Wait for the load balancer to find {host}"
    # A witness that sees the node first may just have tried later, so the node itself gets a second try.
    for places in ([host, *witnesses], [host]):
        replies = yield from read(title, {place: {"it": spec} for place in places})
        for place, reply in replies.items():
            _note(site, place, reply["it"])
        if any("error" in reply["it"] for reply in replies.values()):
            return
        if host in site.seen[host] or not any(host in site.seen[other] for other in witnesses):
            break
    site.alone.add(host)
