"""A backend that the API server cannot connect to, or sends to a proxy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._cluster.cluster import Cluster
from .._cluster.wire import State
from .._extensions import asks
from .._extensions.sightings import Sighting, Sightings
from .._extensions.targets import Backend, Target
from .._extensions.vantage import api_server_nodes, dials_endpoints, proxied
from ._extension_findings import fault, listed, unread
from ._model import UNKNOWN, WARNING, Finding

_HOW = {
    State.UNRESOLVED: "the name does not resolve",
    State.NO_ROUTE: "there is no route",
    State.TIMEOUT: "connections time out",
    State.REFUSED: "connections are refused",
    State.NO_TLS: "no TLS handshake is completed",
}


def unchecked(target: Target, why: str, hosts: Sequence[str] = ()) -> Finding:
    fix = "Run again with an inventory of the control-plane nodes, or accept the gap with apiwire_accept_unchecked."
    return Finding("extension-unchecked", UNKNOWN, target.subject, why, fix, hosts)


def _dead_port(target: Target, state: State, dead: list[Sighting]) -> Finding:
    ports = listed(one.backend.address.port for one in dead)
    where = listed(one.backend.pod or one.backend.address.host for one in dead)
    cause = f"Nothing listens on port {ports} of {where}."
    if state is State.NO_TLS:
        cause = f"Port {ports} of {where} accepts connections but does not speak TLS."
    pods = filter(None, (target.pod(one.backend) for one in dead))
    if declared := listed(port for pod in pods for port in pod.ports if isinstance(port, int)):
        cause += f" The pods declare {declared}."
    fix = f"Start the server, or set {'the address' if target.is_outside else 'targetPort'} to where it serves TLS."
    hosts = list(dict.fromkeys(host for one in dead for host in one.hosts))
    return fault("extension-port", target.subject, target.callers, cause, fix, hosts=hosts)


def _no_route(target: Target, cause: str, fix: str, host: str | None) -> Finding:
    return fault("extension-route", target.subject, target.callers, cause, fix, hosts=[host] if host else [])


def connection_faults(cluster: Cluster, seen: Sightings, own: list[Sighting]) -> Iterator[Finding]:
    """`own` leaves out the pods of other workloads."""
    target = seen.target
    states: dict[Backend, set[State]] = {}
    for one in own:
        states.setdefault(one.backend, set()).add(one.state)
    dead: dict[State, list[Sighting]] = {}
    cut_off: dict[tuple[str | None, State], list[Sighting]] = {}
    unseen: dict[tuple[str | None, str], list[Backend]] = {}
    for one in own:
        if one.state is State.UNCHECKED:
            forbidden = unread(cluster, one.want)
            yield from forbidden
            if not forbidden:
                unseen.setdefault((one.host, one.detail.rpartition("portforward: ")[2]), []).append(one.backend)
        elif one.state in (State.REFUSED, State.NO_TLS) and State.OK not in states[one.backend]:
            dead.setdefault(one.state, []).append(one)
        elif one.state is not State.OK:
            cut_off.setdefault((one.host, one.state), []).append(one)
    yield from (_dead_port(target, state, found) for state, found in dead.items())
    for (host, why), backends in unseen.items():
        yield unchecked(target, f"No certificate of {listed(backends)} was seen: {why}.", [host] if host else [])

    reaching = {one.host for one in own if one.state is State.OK}
    through_service = {one.host for one in seen.of_cluster_ip if one.state is State.OK}
    for (host, state), found in cut_off.items():
        where = listed(
            f"{one.backend.pod} at {one.backend.address}" if one.backend.pod else one.backend for one in found
        )
        if host in through_service - reaching:
            why = f"Its cluster IP answers these nodes, but {where} cannot be dialled directly."
            yield unchecked(target, why, found[0].hosts)
        else:
            cause = f"These API servers cannot reach {where}: {_HOW[state]}."
            fix = "Open the way from these nodes: see their routes, the pod network, firewalls and NetworkPolicies."
            yield _no_route(target, cause, fix, host)

    troubled = {one.host for one in seen.all if one.state is not State.OK}
    for one in seen.of_cluster_ip:
        if one.host not in troubled and one.state in _HOW:
            cause = f"Its pods answer these nodes, but its cluster IP {one.backend} does not: {_HOW[one.state]}."
            fix = "Run kube-proxy, or what replaces it, on these nodes, or set --enable-aggregator-routing=true."
            yield _no_route(target, cause, fix, one.host)


def proxy_faults(cluster: Cluster, target: Target) -> Iterator[Finding]:
    """A webhook's request is matched against NO_PROXY by its Service's name, and an aggregated API's by address."""
    if not target.address:
        raise AssertionError("the caller passes only targets that have an address")
    hooks = [caller for caller in target.callers if not caller.discovery]
    apis = [caller for caller in target.callers if caller.discovery]
    answering = all("object" in asks.answer(cluster, asks.discovery(caller.discovery or "")) for caller in apis)
    for node in api_server_nodes(cluster):
        endpoints = dials_endpoints(node) or not target.cluster_ip
        addresses = [backend.address for backend in target.backends] if endpoints else [target.cluster_ip]
        network = "the pod network's CIDR" if endpoints else "the Service network's CIDR"
        for suffering, dialled, entry in ((hooks, [target.address], ".svc"), (apis, addresses, network)):
            verdicts = {address: proxied(node, address) for address in dialled if address and suffering}
            if sent := [address.host for address, verdict in verdicts.items() if verdict]:
                cause = f"These API servers have HTTPS_PROXY set, and their NO_PROXY omits {listed(sent)}."
                fix = f"Add {entry} to NO_PROXY in the API server's manifest, and where your installer takes it from."
                found = fault("extension-no-proxy", target.subject, suffering, cause, fix, hosts=[node.name])
                if suffering is apis and answering:
                    found = replace(found, severity=WARNING, cause=f"{cause} Calls succeed, but through the proxy.")
                yield found
            elif None in verdicts.values():
                why = "These API servers have HTTPS_PROXY set, and a part of their NO_PROXY could not be read."
                yield unchecked(target, why, [node.name])
