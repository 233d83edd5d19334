"""Judge the routes from the nodes to the endpoint and to each API server."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .._address import Address, as_ip
from .._rounds import CONTROLLER
from .._rules._model import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, Path
from .._topology.owner import KOPS_PLACEHOLDER
from .model import Reading, Site
from .nodes import is_foreign
from .trial import direct_routes, failures, is_node_name

_REASONS = {
    "refused": "the connection is refused",
    "no-route": "there is no route to it",
    "timeout": "nothing answers",
}


@dataclass(frozen=True)
class Fault:
    # unresolved, unreachable, wrong-server or unchecked.
    status: str
    why: str


def fault_of(site: Site, probe: Reading, targets: set[str]) -> Fault | None:
    """What is wrong with a route that should lead to some of `targets`."""
    if "error" in probe:
        return Fault("unchecked", probe["error"])
    if KOPS_PLACEHOLDER in probe["addresses"] and site.proposal.installer == "kops":
        return Fault("unreachable", "it still resolves to kops's DNS placeholder")
    attempts, failed = probe["attempts"], failures(probe)
    if failed and failed[0]["stage"] == "resolve":
        return Fault("unresolved", "the name does not resolve")
    served = [attempt["certificate"] for attempt in attempts if "certificate" in attempt]
    if all(targets & site.owners.get(certificate, set()) for certificate in served) and not failed:
        return None
    if not targets <= site.answering or not targets:
        return Fault("unchecked", "some control-plane nodes had nothing listening, so a failure proves nothing")
    if not failed:
        return Fault("wrong-server", "it is answered with another server's certificate")
    first = failed[0]
    why = _REASONS.get(first.get("reason", ""), first["detail"])
    why = "it accepts the connection, but no TLS server is behind it" if first["stage"] == "tls" else why
    at = f" at {first['address']}" if first.get("address") and first["address"] not in probe["server"] else ""
    return Fault("unreachable", f"{'on some attempts ' * bool(served)}{why}{at}")


def unchecked(server: Address, fault: Fault, hosts: list[str]) -> Finding:
    cause = f"This route could not be judged: {fault.why}."
    return Finding(
        "route-unchecked", UNKNOWN, str(server), cause, "You: mend the other findings, and run again.", hosts
    )


def backends(site: Site) -> str:
    return ", ".join(str(site.api(host) or f"{host}:{site.api_port(host)}") for host in site.control_plane)


def _seen_anywhere(site: Site) -> set[str]:
    return set().union(*site.seen.values())


def _lacks_hairpin(site: Site, host: str, endpoint: Address) -> bool:
    own = site.seen.get(host, set())
    if host in own or host not in _seen_anywhere(site) or host not in site.answering or not site.proposal.balanced:
        return False
    # A node that reaches no backend at all is more likely cut off from the load balancer.
    return host in site.alone or (
        bool(failures(site.probe(host, endpoint))) and (bool(own) or len(site.control_plane) == 1)
    )


def _endpoint_finding(site: Site, endpoint: Address, host: str, fault: Fault, outside_only: bool) -> Finding:
    source, subject = site.proposal.source, str(endpoint)
    if outside_only:
        cause = (
            f"This address works from the controller, but on the nodes {fault.why}, and {source} makes them dial it."
        )
        fix = (
            f"You: set {source} to an address that the nodes reach, and list this one in apiwire_external_endpoints. "
            "Or the network's owner: give the name an inside address, or enable hairpin NAT."
        )
        return Finding("endpoint-outside-only", ERROR, subject, cause, fix, [host])
    if fault.status == "unresolved":
        fix = f"The DNS owner: publish {endpoint.host} to these nodes, with the load balancer's address."
        return Finding("name-unresolved", ERROR, endpoint.host, "These nodes cannot resolve the endpoint.", fix, [host])
    if fault.status == "wrong-server":
        cause = "This leads to another server, or to a load balancer that ends TLS and so stops client certificates."
        fix = f"The load balancer's owner: pass TCP through unchanged to {backends(site)}."
        return Finding("endpoint-wrong-server", ERROR, subject, cause, fix, [host])
    if fault.status == "unchecked":
        return unchecked(endpoint, fault, [host])
    fix = f"The load balancer's owner: forward TCP port {endpoint.port} to {backends(site)}, and let the nodes in."
    return Finding("endpoint-unreachable", ERROR, subject, f"From these nodes, {fault.why}.", fix, [host])


def _before_the_installer(site: Site, endpoint: Address) -> Iterator[Finding | OutOfScope]:
    provider = site.proposal.provider
    yield OutOfScope(f"the route to {endpoint}", f"{provider} brings this endpoint up during the install.")
    for host in [] if site.proposal.owner else site.nodes:
        probe = site.probe(host, endpoint)
        fault = fault_of(site, probe, set(site.control_plane))
        if fault and (fault.status == "unresolved" or "error" in probe):
            yield _endpoint_finding(site, endpoint, host, fault, outside_only=False)
        # A refusal may come from a firewall on the way, so only a connection proves that the address is held.
        elif any(attempt["stage"] != "connect" for attempt in probe["attempts"]):
            cause = f"Something already answers at the address that {provider} is to claim."
            fix = "The network's owner: reserve an address that nothing uses."
            yield Finding("address-in-use", ERROR, str(endpoint), cause, fix, [host])


def to_endpoint(site: Site) -> Iterator[Finding | Path | OutOfScope]:
    endpoint = site.endpoint
    if endpoint and site.awaits_installer:
        yield from _before_the_installer(site, endpoint)
        return
    if not endpoint or not site.probes or endpoint in map(site.api, site.answering):
        return
    inside = any(site.seen.get(host) for host in site.nodes)
    outside_only = not inside and bool(site.seen.get(CONTROLLER))
    for host in site.nodes:
        fault = fault_of(site, site.probe(host, endpoint), set(site.control_plane))
        status = fault.status if fault else "ok"
        if inside and _lacks_hairpin(site, host, endpoint):
            status = "no-hairpin"
            cause = (
                "The load balancer leads others to these nodes, but a node's own connection fails when it is sent back."
            )
            fix = "The load balancer's owner: enable hairpin (source NAT), or turn off client address preservation."
            yield Finding("no-hairpin", ERROR, str(endpoint), cause, fix, [host])
        elif fault:
            yield _endpoint_finding(site, endpoint, host, fault, outside_only and status != "unchecked")
        yield Path("endpoint", host, endpoint.url, status, sorted(site.seen.get(host, ())))
    seen = _seen_anywhere(site)
    for host in site.control_plane if inside and site.proposal.balanced else []:
        if host in site.answering and host not in seen:
            yield _missing_backend(site, endpoint, host)


def _missing_backend(site: Site, endpoint: Address, host: str) -> Finding:
    if host in site.alone:
        severity, cause = ERROR, "The load balancer did not lead to this node, even when no other was listening."
    elif is_node_name(site):
        severity, cause = WARNING, "The endpoint is a name for other control-plane nodes, and fails with them."
    else:
        severity, cause = WARNING, "No connection through the endpoint reached this node. It may be a standby."
    fix = (
        f"The load balancer's owner: make {site.api(host) or host} a backend. If its health checks are slow, raise "
        "apiwire_preflight_wait."
    )
    return Finding("backend-missing", severity, str(endpoint), cause, fix, [host], expected=str(site.api(host) or host))


def to_api_servers(site: Site) -> Iterator[Finding | Path]:
    for host in site.nodes if site.probes else []:
        for address, target in direct_routes(site, host).items():
            probe = site.probe(host, address)
            fault = fault_of(site, probe, {target})
            yield Path("api-server", host, address.url, fault.status if fault else "ok", sorted(site.reached(probe)))
            if not fault or (address == site.api(target) and is_foreign(site, target) and as_ip(address.host)):
                continue
            if fault.status == "unchecked":
                yield unchecked(address, fault, [host])
                continue
            users = "The kubernetes Service leads" if address == site.api(target) else "The node-local proxy forwards"
            cause = f"{users} to this address of {target}, but from these nodes {fault.why}."
            fix = f"The network's owner: route it, and open TCP port {address.port} between the nodes."
            yield Finding("api-server-unreachable", ERROR, str(address), cause, fix, [host])
