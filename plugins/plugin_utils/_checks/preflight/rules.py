"""Judge a topology that has no cluster yet: its nodes, the routes between them, and those from the controller."""

from __future__ import annotations

import ipaddress
import itertools
from collections.abc import Collection, Iterator

from ..._base.address import Address, as_ip, covers, parse_server
from ..._base.rounds import CONTROLLER
from ..._cluster.path import Fault, PathKind, State
from ..._installers.model import PROBLEM_IDS, Range
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, PathStatus, rule
from .collect import CONTROL_PLANE_PORTS, KUBELET_PORT, direct_routes, external_routes, is_node_name
from .model import Site

# These concern only the exactness of the plan, and those below what a running API server says for itself.
_IRRELEVANT = ("facts-missing", "kubernetes-version-unknown")
_MOOT_WHEN_RUNNING = ("node-address-unknown", "duplicate-address")
_REASONS = {
    "refused": "the connection is refused",
    "no-route": "there is no route to it",
    "timeout": "nothing answers",
}
# A path's status in the report. Any other fault is "unreachable".
_STATUS = {State.UNCHECKED: "unchecked", State.UNRESOLVED: "unresolved", State.OTHER_CA: "wrong-server"}


@rule(*PROBLEM_IDS)
def plan_problems(site: Site) -> Iterator[Finding]:
    if site.proposal.tentative and site.nodes and not site.running and not site.proposal.owner:
        fix = "You: put the first nodes in the group kube_control_plane, or set apiwire_role on every node."
        yield Finding("no-control-plane", ERROR, "apiwire_role", "No host is meant to run an API server.", fix)
        return
    unexamined = any(host not in site.nodes for host in site.control_plane)
    for problem in site.proposal.problems:
        rule_id, variable = problem["rule"], problem["variable"]
        moot = rule_id in _MOOT_WHEN_RUNNING and (site.running or site.proposal.tentative)
        if rule_id not in _IRRELEVANT and not moot:
            # A node that could not be visited has given no facts, which is not the inventory's fault.
            severity = UNKNOWN if rule_id == "node-address-unknown" and unexamined else problem["severity"]
            yield Finding(rule_id, severity, variable, problem["message"], f"You: change {variable}.")


@rule("node-unreachable", "unknown-layout", "nothing-examined")
def coverage(site: Site) -> Iterator[Finding | OutOfScope]:
    machines, accepted = site.proposal.machines, site.context.settings.accept_unchecked
    lost = {host: {"error": "it failed earlier in this playbook"} for host in site.context.lost if host in machines}
    for host, reading in {**site.hosts, **lost}.items():
        if "error" in reading:
            cause = f"These nodes could not be examined: {reading['error']}"
            fix = "You: restore access, or accept the gap with -e apiwire_accept_unchecked=HOST."
            yield Finding("node-unreachable", UNKNOWN, "node", cause, fix, [host], accepted=host in accepted)
        elif "other_layout" in reading:
            cause = f"These are {reading['other_layout']} nodes, which a probe can change, so no route was tried."
            yield Finding("unknown-layout", UNKNOWN, "node", cause, "You: take them out of the inventory.", [host])
    if absent := [host for host in machines if host not in site.hosts and host not in lost]:
        yield OutOfScope("node", "These nodes were not part of the run.", absent)
    # kops creates its own machines, so its manifest is all that there is to examine.
    if not site.nodes and not site.installer.creates_machines:
        yield Finding("nothing-examined", ERROR, "cluster", "No node was examined.", "You: give an inventory with -i.")


@rule("route-unchecked", "listener-left")
def listeners(site: Site) -> Iterator[Finding]:
    for host in site.control_plane if site.probes else []:
        if why := site.listeners.get(host, {}).get("error"):
            cause, fix = f"No listener could be started: {why}", "You: run as root, with openssl installed."
        elif host in site.troubles and not site.troubles[host]:
            cause, fix = "The listener ended before the probes did.", "You: run again, with more forks."
        elif host not in site.answering and host in site.nodes and "api" in site.nodes[host]:
            cause, fix = "The API server does not answer on its own node.", "You: run apiwire.k8s.verify."
        else:
            continue
        yield Finding("route-unchecked", UNKNOWN, f"port {site.api_port(host)}", cause, fix, [host])
    for host, why in site.troubles.items():
        if why:
            fix = "You: wait three minutes before installing; it ends by itself."
            yield Finding(
                "listener-left", UNKNOWN, f"port {site.api_port(host)}", f"The listener may remain: {why}", fix, [host]
            )


def _is_foreign(site: Site, host: str) -> bool:
    """The host's advertised address is on none of its interfaces."""
    api = site.api(host)
    if not api or host not in site.nodes or not as_ip(api.host) or api.is_loopback:
        return False
    return api.host not in site.nodes[host]["addresses"]


@rule("address-not-local")
def addresses(site: Site) -> Iterator[Finding]:
    for host in site.control_plane:
        if not (api := site.api(host)) or not _is_foreign(site, host):
            continue
        usable = (ip for ip in map(ipaddress.ip_address, site.nodes[host]["addresses"]) if not ip.is_link_local)
        own = ", ".join([str(ip) for ip in usable if not ip.is_loopback][:5])
        variable = site.proposal.machines[host].address_variable or "apiwire_node_address"
        nat_setting = site.installer.nat_setting
        must_be_local = not site.running and site.installer.etcd_binds_advertised_address
        works = host in site.reached(site.probe(host, api)) and not must_be_local
        yield Finding(
            "address-not-local",
            WARNING if works else ERROR,
            api.host,
            "The API server would advertise an address that is on none of this node's interfaces.",
            f"You: set {variable} to one of the node's own. An address that NAT gives it belongs in {nat_setting}.",
            [host],
            expected=own or None,
            found=api.host,
        )


@rule("port-in-use")
def ports(site: Site) -> Iterator[Finding]:
    for host, node in site.nodes.items():
        needs: dict[int, str] = {}
        if not node["joined"] and "api" not in node:
            needs[KUBELET_PORT] = "the kubelet"
            if host in site.control_plane:
                needs |= dict(zip(CONTROL_PLANE_PORTS, ("the controller manager", "the scheduler"), strict=True))
        proxy_port = None if node["joined"] else site.proposal.machines[host].proxy_port
        taken = [
            (entry["port"], entry["program"], needs.get(entry["port"], "the node-local proxy"))
            for entry in node["listeners"]
            if (entry["port"] in needs and entry["program"] != "kubelet")
            or (entry["port"] == proxy_port and entry["address"] in ("127.0.0.1", "0.0.0.0", "::"))
        ]
        if site.listeners.get(host, {}).get("taken"):
            port = site.api_port(host)
            program = next((entry["program"] for entry in node["listeners"] if entry["port"] == port), "")
            taken.append((port, program, "the API server"))
        for port, program, user in taken:
            yield Finding(
                "port-in-use",
                ERROR,
                f"port {port}",
                f"{program or 'Another program'} listens on this port, which {user} needs.",
                "The node's owner: stop it or move it. A load balancer on a node needs a port of its own.",
                [host],
            )


def _overlap(severity: str, planned: Range, what: str, hosts: list[str]) -> Finding:
    cause = f"The {planned.kind} range overlaps {what}."
    fix = f"You, with the network's owner: set {planned.variable} to a range that is used nowhere else."
    return Finding("range-overlap", severity, planned.network, cause, fix, hosts)


@rule("range-overlap")
def ranges(site: Site) -> Iterator[Finding | OutOfScope]:
    if site.running:
        yield OutOfScope("address ranges", "The cluster is running, and has routes of its own for them.")
        return
    networks = [(planned, ipaddress.ip_network(planned.network)) for planned in site.proposal.ranges]
    for (planned, network), (other, second) in itertools.combinations(networks, 2):
        if planned.kind != other.kind and network.overlaps(second):
            moved, kept = (other, planned) if planned.kind == "node" else (planned, other)
            yield _overlap(ERROR, moved, f"the {kept.kind} range {kept.network} ({kept.variable})", [])
    if site.proposal.endpoint and not any(planned.kind == "pod" for planned in site.proposal.ranges):
        yield OutOfScope("the pod range", "None is declared, or pods take addresses of the nodes' network.")
    for planned, network in networks:
        if planned.kind == "node":
            continue
        for host, node in site.nodes.items():
            endpoint_ips = site.probe(host, site.endpoint).get("addresses", []) if site.endpoint else []
            routes = [route for route in node["routes"] if _claims(route["network"], network)]
            if any(ipaddress.ip_address(ip) in network for ip in node["addresses"]):
                yield _overlap(ERROR, planned, "these nodes' own addresses", [host])
            elif any(ipaddress.ip_address(ip) in network for ip in endpoint_ips):
                yield _overlap(ERROR, planned, "the endpoint's address", [host])
            elif routes:
                route = max(routes, key=lambda route: route["direct"])
                what = f"the route to {route['network']} on {route['device']}, which these nodes would lose"
                yield _overlap(ERROR if route["direct"] else WARNING, planned, what, [host])


def _claims(route: str, network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bool:
    # A VPN often writes its default route as two halves.
    destination = ipaddress.ip_network(route, strict=False)
    return destination.prefixlen > 3 and destination.overlaps(network)


def _fault(site: Site, place: str, server: Address, targets: Collection[str] | None = None) -> Fault | None:
    """What is wrong with a path that should lead to some of `targets`, or else of the control plane."""
    targets = site.control_plane if targets is None else targets
    reach, failures = site.reach(place, server, targets), site.failures(place, server)
    if (error := site.probe(place, server).get("error")) is not None:
        return Fault(State.UNCHECKED, error)
    if not set(reach.addresses).isdisjoint(site.installer.dns_placeholders):
        return Fault(State.NO_ROUTE, f"it still resolves to {site.installer.name}'s DNS placeholder")
    if failures and failures[0].state is State.UNRESOLVED:
        return Fault(State.UNRESOLVED, "the name does not resolve")
    # Where nothing can answer yet, the name is resolved and no connection is tried.
    if reach.works or not reach.checked:
        return None
    if not targets or not site.answering.issuperset(targets):
        return Fault(State.UNCHECKED, "some control-plane nodes had nothing listening, so a failure proves nothing")
    if not failures:
        return Fault(State.OTHER_CA, "it is answered with another server's certificate")
    first = failures[0]
    why = _REASONS.get(first.reason, first.detail)
    if first.stage == "tls":
        why = "it accepts the connection, but no TLS server is behind it"
    if first.ip and first.ip not in server.url:
        why += f" at {first.ip}"
    return Fault(first.state, f"on some attempts {why}" if len(failures) < len(reach.attempts) else why)


def _status(fault: Fault | None) -> str:
    return _STATUS.get(fault.state, "unreachable") if fault else "ok"


def _unchecked(server: Address, fault: Fault, hosts: list[str]) -> Finding:
    cause = f"This route could not be judged: {fault.why}."
    return Finding("route-unchecked", UNKNOWN, str(server), cause, "You: fix the other findings, and run again.", hosts)


def _backends(site: Site) -> str:
    return ", ".join(str(site.api(host) or f"{host}:{site.api_port(host)}") for host in site.control_plane)


def _seen_anywhere(site: Site) -> set[str]:
    return set().union(*site.seen.values())


def _lacks_hairpin(site: Site, host: str, endpoint: Address) -> bool:
    own = site.seen.get(host, set())
    if host in own or host not in _seen_anywhere(site) or host not in site.answering or not site.proposal.balanced:
        return False
    # A node that reaches no backend at all is more likely cut off from the load balancer.
    return host in site.alone or (bool(site.failures(host, endpoint)) and (bool(own) or len(site.control_plane) == 1))


def _endpoint_finding(site: Site, endpoint: Address, host: str, fault: Fault, external_only: bool) -> Finding:
    source, subject = site.proposal.source, str(endpoint)
    if external_only:
        cause = f"This address works from the controller, but on the nodes {fault.why}, and {source} sends them to it."
        fix = (
            f"You: set {source} to an address that the nodes reach, and list this one in apiwire_external_endpoints. "
            "Or the network's owner: give the name an internal address, or enable hairpin NAT."
        )
        return Finding("endpoint-outside-only", ERROR, subject, cause, fix, [host])
    if fault.state is State.UNRESOLVED:
        fix = f"The DNS owner: publish {endpoint.host} to these nodes, with the load balancer's address."
        return Finding("name-unresolved", ERROR, endpoint.host, "These nodes cannot resolve the endpoint.", fix, [host])
    if fault.state is State.OTHER_CA:
        cause = "This leads to another server, or to a load balancer that ends TLS and so stops client certificates."
        fix = f"The load balancer's owner: pass TCP through unchanged to {_backends(site)}."
        return Finding("endpoint-wrong-server", ERROR, subject, cause, fix, [host])
    if fault.state is State.UNCHECKED:
        return _unchecked(endpoint, fault, [host])
    fix = f"The load balancer's owner: forward TCP port {endpoint.port} to {_backends(site)}, and let the nodes in."
    return Finding("endpoint-unreachable", ERROR, subject, f"From these nodes, {fault.why}.", fix, [host])


def _before_the_installer(site: Site, endpoint: Address) -> Iterator[Finding | OutOfScope]:
    provider = site.proposal.provider
    yield OutOfScope(f"the route to {endpoint}", f"{provider} brings this endpoint up during the install.")
    for host in [] if site.proposal.owner else site.nodes:
        fault, reach = _fault(site, host, endpoint), site.reach(host, endpoint)
        if fault and (fault.state is State.UNRESOLVED or not reach.checked):
            yield _endpoint_finding(site, endpoint, host, fault, external_only=False)
        # A refusal may come from a firewall on the way, so only a connection proves that the address is taken.
        elif any(attempt.stage != "connect" for attempt in reach.attempts):
            cause = f"Something already answers at the address that {provider} is to claim."
            fix = "The network's owner: reserve an address that nothing uses."
            yield Finding("address-in-use", ERROR, str(endpoint), cause, fix, [host])


@rule(
    "address-in-use",
    "backend-missing",
    "endpoint-outside-only",
    "endpoint-unreachable",
    "endpoint-wrong-server",
    "name-unresolved",
    "no-hairpin",
    "route-unchecked",
)
def to_endpoint(site: Site) -> Iterator[Finding | PathStatus | OutOfScope]:
    endpoint = site.endpoint
    if endpoint and site.awaits_installer:
        yield from _before_the_installer(site, endpoint)
        return
    if not endpoint or not site.probes or endpoint in map(site.api, site.answering):
        return
    inside = any(site.seen.get(host) for host in site.nodes)
    external_only = not inside and bool(site.seen.get(CONTROLLER))
    for host in site.nodes:
        fault = _fault(site, host, endpoint)
        status = _status(fault)
        if inside and _lacks_hairpin(site, host, endpoint):
            status = "no-hairpin"
            cause = (
                "The load balancer leads others to these nodes, but a node's own connection fails when it is sent back."
            )
            fix = "The load balancer's owner: enable hairpin (source NAT), or turn off client address preservation."
            yield Finding("no-hairpin", ERROR, str(endpoint), cause, fix, [host])
        elif fault:
            yield _endpoint_finding(site, endpoint, host, fault, external_only and fault.state is not State.UNCHECKED)
        yield PathStatus("endpoint", host, endpoint.url, status, sorted(site.seen.get(host, ())))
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


@rule("api-server-unreachable", "route-unchecked")
def to_api_servers(site: Site) -> Iterator[Finding | PathStatus]:
    for host in site.nodes if site.probes else []:
        for address, target in direct_routes(site, host).items():
            fault, reached = _fault(site, host, address, [target]), site.reached(site.probe(host, address))
            yield PathStatus("api-server", host, address.url, _status(fault), sorted(reached))
            if not fault or (address == site.api(target) and _is_foreign(site, target) and as_ip(address.host)):
                continue
            if fault.state is State.UNCHECKED:
                yield _unchecked(address, fault, [host])
                continue
            users = "The kubernetes Service leads" if address == site.api(target) else "The node-local proxy forwards"
            cause = f"{users} to this address of {target}, but from these nodes {fault.why}."
            fix = f"The network's owner: route it, and open TCP port {address.port} between the nodes."
            yield Finding("api-server-unreachable", ERROR, str(address), cause, fix, [host])


@rule("name-unresolved", "outside-address-unreachable", "route-unchecked")
def external_endpoints(site: Site) -> Iterator[Finding | PathStatus | OutOfScope]:
    owner = site.proposal.owner
    for address in map(parse_server, site.proposal.external if CONTROLLER in site.probes else []):
        fault = _fault(site, CONTROLLER, address)
        setting = owner["dials_setting"] if owner and str(address) == owner["dials"] else None
        also = f" {site.proposal.installer} gives it to its own client too, from {setting}." if setting else ""
        if site.awaits_installer and (not fault or setting):
            yield OutOfScope(f"the route to {address}", "Nothing can answer there before the install.")
            continue
        reached = sorted(site.reached(site.probe(CONTROLLER, address)))
        yield PathStatus("operator", None, address.url, _status(fault), reached, PathKind.OPERATORS)
        if fault and fault.state is State.UNCHECKED:
            yield _unchecked(address, fault, [])
        elif fault and fault.state is State.UNRESOLVED:
            cause = f"The controller cannot resolve this external name.{also}"
            fix = f"The DNS owner: publish {address.host} in the external DNS. The nodes need not resolve it."
            yield Finding("name-unresolved", ERROR, address.host, cause, fix)
        elif fault:
            fix = f"The network's owner: forward TCP port {address.port} there, unchanged, to one of {_backends(site)}."
            yield Finding(
                "outside-address-unreachable", ERROR, str(address), f"From the controller, {fault.why}.{also}", fix
            )


@rule("installer-address")
def installer_address(site: Site) -> Iterator[Finding]:
    proposal, owner = site.proposal, site.proposal.owner
    if not owner or owner["dials"] in proposal.external or site.awaits_installer or CONTROLLER not in site.probes:
        return
    fault = _fault(site, CONTROLLER, parse_server(owner["dials"]))
    if fault and fault.state is not State.UNCHECKED and (explain := site.installer.explain_address):
        works = next((address for address in external_routes(site) if not _fault(site, CONTROLLER, address)), None)
        cause, fix = explain(owner, fault.why, works.url if works else None, None)
        yield Finding("installer-address", WARNING, owner["dials"], cause, fix)


@rule("outside-address-missing")
def missing_address(site: Site) -> Iterator[Finding | OutOfScope]:
    """Before an install: no SAN that the certificates will carry leads from here to an API server."""
    proposal = site.proposal
    if site.running or site.awaits_installer or proposal.external or CONTROLLER not in site.probes:
        return
    for address in external_routes(site):
        reached = site.reached(site.probe(CONTROLLER, address))
        if reached and all(covers(proposal.machines[host].names, address.host) for host in reached):
            return
    by_ssh = {}
    for host in filter(site.answering.__contains__, site.control_plane):
        if ssh := proposal.machines[host].ssh:
            address = Address(ssh, site.api_port(host))
            probe = site.probe(CONTROLLER, address)
            if host in site.reached(probe):
                own = {str(as_ip(ip)) for ip in probe.get("addresses", ())} & set(site.nodes[host]["addresses"])
                by_ssh[host] = address, not own
    if not by_ssh:
        yield OutOfScope(
            "access from outside", "The controller reaches no API server, and no external address is given."
        )
        return
    listed = ", ".join(str(address) for address, _ in by_ssh.values())
    behind_nat = any(nat for _, nat in by_ssh.values())
    setting = proposal.owner["names_setting"] if proposal.owner else "apiwire_external_endpoints"
    if site.installer.sans_setting:
        setting += f" and {site.installer.sans_setting}"
    yield Finding(
        "outside-address-missing",
        ERROR if behind_nat else WARNING,
        listed,
        f"The controller reaches the control plane only {'through NAT' if behind_nat else 'on another network'}, at "
        "addresses that no certificate will carry, so kubectl from here will fail on x509.",
        f"You: give the external address, or a name for it, in {setting}. Leave the nodes' endpoint as it is.",
        list(by_ssh),
    )


# In the order of a report.
RULES = (
    plan_problems,
    coverage,
    addresses,
    ports,
    ranges,
    listeners,
    to_endpoint,
    to_api_servers,
    external_endpoints,
    installer_address,
    missing_address,
)
RULE_IDS = tuple(sorted({rule_id for declared in RULES for rule_id in declared.ids}))
