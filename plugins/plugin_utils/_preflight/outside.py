"""Judge the routes from the controller, which stands for the people outside."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import Address, as_ip, covers, parse_server
from .._rounds import CONTROLLER
from .._rules._model import ERROR, WARNING, Finding, OutOfScope, Path
from .._topology.owner import bridge
from .model import Site
from .routes import Fault, backends, fault_of, unchecked
from .trial import outside_routes


def _fault(site: Site, address: Address) -> Fault | None:
    return fault_of(site, site.probe(CONTROLLER, address), set(site.control_plane))


def external_endpoints(site: Site) -> Iterator[Finding | Path | OutOfScope]:
    owner = site.proposal.owner or {}
    for address in map(parse_server, site.proposal.external if CONTROLLER in site.probes else []):
        fault, dialled = _fault(site, address), str(address) == owner.get("dials")
        if site.awaits_installer and (not fault or dialled):
            yield OutOfScope(f"the route to {address}", "Nothing can answer there before the install.")
            continue
        reached = sorted(site.reached(site.probe(CONTROLLER, address)))
        yield Path("operator", None, address.url, fault.status if fault else "ok", reached)
        also = (
            f" {site.proposal.installer} gives it to its own client too, from {owner['dials_setting']}."
            if dialled
            else ""
        )
        if fault and fault.status == "unchecked":
            yield unchecked(address, fault, [])
        elif fault and fault.status == "unresolved":
            cause = f"The controller cannot resolve this outside name.{also}"
            fix = f"The DNS owner: publish {address.host} outside. The nodes need not resolve it."
            yield Finding("name-unresolved", ERROR, address.host, cause, fix)
        elif fault:
            fix = f"The network's owner: forward TCP port {address.port} there, unchanged, to one of {backends(site)}."
            yield Finding(
                "outside-address-unreachable", ERROR, str(address), f"From the controller, {fault.why}.{also}", fix
            )


def installer_address(site: Site) -> Iterator[Finding]:
    proposal, owner = site.proposal, site.proposal.owner
    if not owner or owner["dials"] in proposal.external or site.awaits_installer or CONTROLLER not in site.probes:
        return
    fault = _fault(site, parse_server(owner["dials"]))
    if fault and fault.status != "unchecked":
        works = next((address for address in outside_routes(site) if not _fault(site, address)), None)
        cause, fix = bridge(proposal.installer or "", owner, fault.why, works.url if works else None, None)
        yield Finding("installer-address", WARNING, owner["dials"], cause, fix)


def missing_address(site: Site) -> Iterator[Finding | OutOfScope]:
    """Before an install: no name that the certificates will carry leads from here to an API server."""
    proposal = site.proposal
    if site.running or site.awaits_installer or proposal.external or CONTROLLER not in site.probes:
        return
    for address in outside_routes(site):
        reached = site.reached(site.probe(CONTROLLER, address))
        if reached and all(covers(proposal.machines[host].names, address.host) for host in reached):
            return
    found = {}
    for host in filter(site.answering.__contains__, site.control_plane):
        if ssh := proposal.machines[host].ssh:
            address = Address(ssh, site.api_port(host))
            probe = site.probe(CONTROLLER, address)
            if host in site.reached(probe):
                own = {str(as_ip(ip)) for ip in probe.get("addresses", ())} & set(site.nodes[host]["addresses"])
                found[host] = address, not own
    if not found:
        yield OutOfScope(
            "access from outside", "The controller reaches no API server, and no outside address is given."
        )
        return
    listed, behind_nat = ", ".join(str(address) for address, _ in found.values()), any(nat for _, nat in found.values())
    setting = proposal.owner["names_setting"] if proposal.owner else "apiwire_external_endpoints"
    if proposal.installer == "kubespray":
        setting += " and supplementary_addresses_in_ssl_keys"
    yield Finding(
        "outside-address-missing",
        ERROR if behind_nat else WARNING,
        listed,
        f"The controller reaches the control plane only {'through NAT' if behind_nat else 'on another network'}, at "
        "addresses that no certificate will carry, so kubectl from here will fail on x509.",
        f"You: give the outside address, or a name for it, in {setting}. Leave the nodes' endpoint as it is.",
        list(found),
    )
