"""What preflight can tell without dialling: the plan's own problems, addresses, ports and ranges."""

from __future__ import annotations

import ipaddress
import itertools
from collections.abc import Iterator

from .._address import as_ip
from .._context import Context
from .._rules._model import ERROR, UNKNOWN, WARNING, Finding, OutOfScope
from .model import Site
from .trial import CONTROL_PLANE_PORTS, KUBELET_PORT

# These concern only the exactness of the plan, and those below what a running API server says for itself.
_IRRELEVANT = ("facts-missing", "kubernetes-version-unknown")
_MOOT_WHEN_RUNNING = ("node-address-unknown", "duplicate-address")


def plan_problems(site: Site) -> Iterator[Finding]:
    if site.proposal.tentative and site.nodes and not site.running and not site.proposal.owner:
        fix = "You: put the first nodes in the group kube_control_plane, or set apiwire_role on every node."
        yield Finding("no-control-plane", ERROR, "apiwire_role", "No host is meant to run an API server.", fix)
        return
    unexamined = any(host not in site.nodes for host in site.control_plane)
    for problem in site.proposal.problems:
        rule, variable = problem["rule"], problem["variable"]
        moot = rule in _MOOT_WHEN_RUNNING and (site.running or site.proposal.tentative)
        if rule not in _IRRELEVANT and not moot:
            # A node that could not be visited has given no facts, which is not the inventory's fault.
            severity = UNKNOWN if rule == "node-address-unknown" and unexamined else problem["severity"]
            yield Finding(rule, severity, variable, problem["message"], f"You: change {variable}.")


def coverage(site: Site, context: Context) -> Iterator[Finding | OutOfScope]:
    machines, accepted = site.proposal.machines, context.settings.accept_unchecked
    lost = {host: {"error": "it failed earlier in this playbook"} for host in context.lost if host in machines}
    for host, found in {**site.hosts, **lost}.items():
        if "error" in found:
            cause = f"These nodes could not be examined: {found['error']}"
            fix = "You: restore access, or accept the gap with -e apiwire_accept_unchecked=HOST."
            yield Finding("node-unreachable", UNKNOWN, "node", cause, fix, [host], accepted=host in accepted)
        elif "other_layout" in found:
            cause = f"These are {found['other_layout']} nodes, which a probe can change, so no route was tried."
            yield Finding("unknown-layout", UNKNOWN, "node", cause, "You: take them out of the inventory.", [host])
    if absent := [host for host in machines if host not in site.hosts and host not in lost]:
        yield OutOfScope("node", "These nodes were not part of the run.", absent)
    # kops creates its own machines, so its manifest is all that there is to examine.
    if not site.nodes and site.proposal.installer != "kops":
        yield Finding("nothing-examined", ERROR, "cluster", "No node was examined.", "You: give an inventory with -i.")


def listeners(site: Site) -> Iterator[Finding]:
    for host in site.control_plane if site.probes else []:
        if why := site.listeners.get(host, {}).get("error"):
            cause, fix = f"No listener could be started: {why}", "You: run as root, with openssl installed."
        elif host in site.troubles and not site.troubles[host]:
            cause, fix = "The listener ended before the probes did.", "You: run again, with more forks."
        elif host not in site.answering and "api" in site.nodes.get(host, {}):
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


def is_foreign(site: Site, host: str) -> bool:
    """The host's advertised address is on none of its interfaces."""
    api = site.api(host)
    if not api or host not in site.nodes or not as_ip(api.host) or api.is_loopback:
        return False
    return api.host not in site.nodes[host]["addresses"]


def addresses(site: Site) -> Iterator[Finding]:
    for host in site.control_plane:
        if not (api := site.api(host)) or not is_foreign(site, host):
            continue
        usable = (ip for ip in map(ipaddress.ip_address, site.nodes[host]["addresses"]) if not ip.is_link_local)
        own = ", ".join([str(ip) for ip in usable if not ip.is_loopback][:5])
        variable = site.proposal.machines[host].address_variable or "apiwire_node_address"
        outside = "access_ip" if site.proposal.installer == "kubespray" else "apiwire_external_endpoints"
        # etcd binds this address under kubeadm and kubespray, but not under Pharos.
        works = host in site.reached(site.probe(host, api)) and (site.running or site.proposal.installer == "pharos")
        yield Finding(
            "address-not-local",
            WARNING if works else ERROR,
            api.host,
            "The API server would advertise an address that is on none of this node's interfaces.",
            f"You: set {variable} to one of the node's own. An address that NAT gives it belongs in {outside}.",
            [host],
            expected=own or None,
            found=api.host,
        )


def ports(site: Site) -> Iterator[Finding]:
    for host, found in site.nodes.items():
        needs: dict[int, str] = {}
        if not found["joined"] and "api" not in found:
            needs[KUBELET_PORT] = "the kubelet"
            if host in site.control_plane:
                needs |= dict(zip(CONTROL_PLANE_PORTS, ("the controller manager", "the scheduler"), strict=True))
        proxy_port = None if found["joined"] else site.proposal.machines[host].proxy_port
        held = [
            (entry, needs.get(entry["port"], "the node-local proxy"))
            for entry in found["listeners"]
            if (entry["port"] in needs and entry["program"] != "kubelet")
            or (entry["port"] == proxy_port and entry["address"] in ("127.0.0.1", "0.0.0.0", "::"))
        ]
        if site.listeners.get(host, {}).get("taken"):
            port = site.api_port(host)
            holder = next((entry for entry in found["listeners"] if entry["port"] == port), {"port": port})
            held.append((holder, "the API server"))
        for entry, user in held:
            yield Finding(
                "port-in-use",
                ERROR,
                f"port {entry['port']}",
                f"{entry.get('program') or 'Another program'} listens on this port, which {user} needs.",
                "The node's owner: stop it or move it. A load balancer on a node needs a port of its own.",
                [host],
            )


def _overlap(severity: str, one: dict[str, str], what: str, hosts: list[str]) -> Finding:
    cause = f"The {one['kind']} range overlaps {what}."
    fix = f"You, with the network's owner: set {one['variable']} to a range that is used nowhere else."
    return Finding("range-overlap", severity, one["network"], cause, fix, hosts)


def ranges(site: Site) -> Iterator[Finding | OutOfScope]:
    if site.running:
        yield OutOfScope("address ranges", "The cluster is running, and has routes of its own for them.")
        return
    planned = [(one, ipaddress.ip_network(one["network"])) for one in site.proposal.ranges]
    for (one, network), (other, second) in itertools.combinations(planned, 2):
        if one["kind"] != other["kind"] and network.overlaps(second):
            one, other = (other, one) if one["kind"] == "node" else (one, other)
            yield _overlap(ERROR, one, f"the {other['kind']} range {other['network']} ({other['variable']})", [])
    if site.proposal.endpoint and not any(one["kind"] == "pod" for one, _ in planned):
        yield OutOfScope("the pod range", "None is declared, or pods take addresses of the nodes' network.")
    for one, network in planned:
        for host, found in site.nodes.items() if one["kind"] != "node" else ():
            dialled = site.probe(host, site.endpoint).get("addresses", []) if site.endpoint else []
            routes = [route for route in found["routes"] if _claims(route["network"], network)]
            if any(ipaddress.ip_address(ip) in network for ip in found["addresses"]):
                yield _overlap(ERROR, one, "these nodes' own addresses", [host])
            elif any(ipaddress.ip_address(ip) in network for ip in dialled):
                yield _overlap(ERROR, one, "the endpoint's address", [host])
            elif routes:
                route = max(routes, key=lambda route: route["direct"])
                what = f"the route to {route['network']} on {route['device']}, which these nodes would lose"
                yield _overlap(ERROR if route["direct"] else WARNING, one, what, [host])


def _claims(route: str, network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bool:
    # A VPN often writes its default route as two halves.
    destination = ipaddress.ip_network(route, strict=False)
    return destination.prefixlen > 3 and destination.overlaps(network)
