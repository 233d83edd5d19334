"""A Service that leads nowhere or to other pods, and a backend that the API server cannot connect to."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..._base.address import as_ip
from ..._base.text import some
from ..._cluster.cluster import Cluster
from ..._cluster.node import Node
from ..._cluster.owners import Owner, owner_of
from ..._cluster.path import PathKind, State
from ..._cluster.requests import Request
from ..._cluster.wiring import wrong_servers
from ..._plan.policy import KUBE_PROXY
from ..api_server_steps import IN_TURN, adding_to_no_proxy, edit_manifest
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep
from ..kubectl import kubectl, make_it_last, patch
from . import queries
from .backends import BackendProbe, BackendProbes
from .collect import Mix, applications, narrowed
from .queries import api_server_nodes, environment, proxied, resolves_webhooks_first, routes_to_endpoints
from .repair import NarrowSelector
from .targets import Backend, Caller, Target, targets, what_is_blocked

_KIND = (PathKind.EXTENSIONS,)
_RESOURCE = re.compile(r"/namespaces/([^/]+)/(\w+)")
_HOW = {
    State.UNRESOLVED: "the name does not resolve",
    State.NO_ROUTE: "there is no route",
    State.TIMEOUT: "connections time out",
    State.REFUSED: "connections are refused",
    State.NO_TLS: "no TLS handshake is completed",
}


def fault(rule: str, subject: str, affected: Sequence[Caller], cause: str, fix: str, **more: Any) -> Finding:
    """An error that says what it blocks, or a warning while nothing makes the API server call."""
    severity = WARNING if all(caller.idle for caller in affected) else ERROR
    return Finding(rule, severity, subject, f"{cause} {what_is_blocked(affected)}", fix, opt_in=True, **more)


def listed(things: Iterable[object]) -> str:
    return some(sorted(set(map(str, things))))


def lasting(owner: Owner | None) -> str:
    return f" {owner} would undo a patch: make the change in {owner.source}." if owner else ""


def unread(cluster: Cluster, request: Request) -> list[Finding]:
    """A request that failed. All that lack the same permission make one finding."""
    answer = queries.answer(cluster, request)
    if "error" not in answer:
        return []
    if request.spec.get("op") == "forwarded_probe":
        permission = "get and create pods/portforward"
    else:
        match = _RESOURCE.search(request.spec["path"])
        permission = f"{'list' if request.spec.get('list') else 'get'} {match[2] if match else request.spec['path']}"
    if answer.get("status") == 403:
        cause = "This identity lacks a permission, so webhooks and aggregated APIs were not checked in full."
        fix = "Grant it, as examples/rbac.yaml does."
        return [Finding("api-forbidden", UNKNOWN, permission, cause, fix, leaves_unchecked=_KIND)]
    if "path" not in request.spec or request.spec.get("op"):
        return []
    subject = request.spec["path"].partition("?")[0]
    fix = "Run again once the API answers."
    return [Finding("object-unreadable", UNKNOWN, subject, answer["error"], fix, leaves_unchecked=_KIND)]


def unchecked(target: Target, why: str, hosts: Sequence[str] = (), same_cause: Hashable = None) -> Finding:
    fix = "Run again with an inventory of the control-plane nodes, or accept the gap with apiwire_accept_unchecked."
    return Finding(
        "extension-unchecked", UNKNOWN, target.subject, why, fix, hosts, leaves_unchecked=_KIND, same_cause=same_cause
    )


def _to_declared_port(target: Target) -> list[FixStep]:
    """Where the pods declare one port between them, that is the one that was meant."""
    declared = {port for pod in (target.pods or {}).values() for port in pod.ports if isinstance(port, int)}
    port = target.port or {}
    if len(declared) != 1 or any(port.get("targetPort") in pod.ports for pod in (target.pods or {}).values()):
        return []
    (number,) = declared
    change = patch(target.subject, {"spec": {"ports": [{"port": port["port"], "targetPort": number}]}}, "strategic")
    owner = owner_of((target.service or {}).get("metadata", {}))
    return [FixStep(f"Send it to port {number}, which the pods declare.", change), *make_it_last(owner)]


def _dead_port(target: Target, state: State, dead: list[BackendProbe]) -> Finding:
    ports = listed(probe.backend.address.port for probe in dead)
    where = listed(probe.backend.pod or probe.backend.address.host for probe in dead)
    cause = f"Nothing listens on port {ports} of {where}."
    if state is State.NO_TLS:
        cause = f"Port {ports} of {where} accepts connections but does not speak TLS."
    pods = filter(None, (target.pod(probe.backend) for probe in dead))
    if declared := listed(port for pod in pods for port in pod.ports if isinstance(port, int)):
        cause += f" The pods declare {declared}."
    fix = f"Start the server, or set {'the address' if target.is_external else 'targetPort'} to where it serves TLS."
    if steps := _to_declared_port(target):
        fix = "Correct its targetPort."
    hosts = list(dict.fromkeys(host for probe in dead for host in probe.hosts))
    return fault("extension-port", target.subject, target.callers, cause, fix, hosts=hosts, steps=steps)


def _no_route(target: Target, cause: str, fix: str, host: str | None, **more: object) -> Finding:
    return fault("extension-route", target.subject, target.callers, cause, fix, hosts=[host] if host else [], **more)


def _no_cluster_ip(cluster: Cluster, target: Target, probe: BackendProbe) -> Finding:
    cause = f"Its pods answer these nodes, but its cluster IP {probe.backend} does not: {_HOW[probe.state]}."
    fix = "Run kube-proxy, or what replaces it, on these nodes."
    cut_off = [
        copy.rule
        for copy in wrong_servers(cluster)
        if copy.client == KUBE_PROXY and copy.address and probe.host in copy.hosts
        if not cluster.reach(probe.host or "", copy.address).usable
    ]
    return _no_route(target, cause, fix, probe.host, same_cause=("no cluster IPs", probe.host), caused_by=cut_off)


def connection_faults(cluster: Cluster, probes: BackendProbes, own: list[BackendProbe]) -> Iterator[Finding]:
    """`own` leaves out the pods of other workloads."""
    target = probes.target
    states: dict[Backend, set[State]] = {}
    for probe in own:
        states.setdefault(probe.backend, set()).add(probe.state)
    dead: dict[State, list[BackendProbe]] = {}
    cut_off: dict[tuple[str | None, State], list[BackendProbe]] = {}
    unseen: dict[tuple[str | None, str], list[Backend]] = {}
    for probe in own:
        if probe.state is State.UNCHECKED:
            forbidden = unread(cluster, probe.request)
            yield from forbidden
            if not forbidden:
                unseen.setdefault((probe.host, probe.detail.rpartition("portforward: ")[2]), []).append(probe.backend)
        elif probe.state in (State.REFUSED, State.NO_TLS) and State.OK not in states[probe.backend]:
            dead.setdefault(probe.state, []).append(probe)
        elif probe.state is not State.OK:
            cut_off.setdefault((probe.host, probe.state), []).append(probe)
    yield from (_dead_port(target, state, failing) for state, failing in dead.items())
    for (host, why), backends in unseen.items():
        cause = f"No certificate of {listed(backends)} was seen: {why}."
        yield unchecked(target, cause, [host] if host else [], ("no certificate", why))

    reaching = {probe.host for probe in own if probe.state is State.OK}
    through_service = {probe.host for probe in probes.of_cluster_ip if probe.state is State.OK}
    for (host, state), failing in cut_off.items():
        where = listed(
            f"{probe.backend.pod} at {probe.backend.address}" if probe.backend.pod else probe.backend
            for probe in failing
        )
        if host in through_service - reaching:
            why = f"Its cluster IP answers these nodes, but {where} cannot be reached directly."
            yield unchecked(target, why, failing[0].hosts)
        else:
            cause = f"These API servers cannot reach {where}: {_HOW[state]}."
            fix = "Open the way from these nodes: see their routes, the pod network, firewalls and NetworkPolicies."
            beyond = target.backends[0].address.host if target.is_external else "the pod network"
            yield _no_route(target, cause, fix, host, same_cause=("no route", host, beyond, state))

    troubled = {probe.host for probe in probes.all if probe.state is not State.OK}
    for probe in probes.of_cluster_ip:
        if probe.host not in troubled and probe.state in _HOW:
            yield _no_cluster_ip(cluster, target, probe)


def _pod_network(node: Node) -> str | None:
    manager = node.process("controller-manager")
    return manager["flags"].get("cluster-cidr") if manager else None


def proxy_faults(cluster: Cluster, target: Target) -> Iterator[Finding]:
    """NO_PROXY is matched by address, but until Kubernetes 1.37 by the Service's name for a webhook."""
    if not target.address:
        raise AssertionError("the caller passes only targets that have an address")
    hooks = [caller for caller in target.callers if not caller.discovery]
    apis = [caller for caller in target.callers if caller.discovery]
    answering = all("object" in queries.answer(cluster, queries.discovery(caller.discovery or "")) for caller in apis)
    for node in api_server_nodes(cluster):
        endpoints = routes_to_endpoints(node) or not target.cluster_ip
        addresses = [backend.address for backend in target.backends] if endpoints else [target.cluster_ip]
        network = _pod_network(node) if endpoints else node.api_server_flags.get("service-cluster-ip-range")
        named = network or f"the {'pod' if endpoints else 'Service'} network's CIDR"
        # A proxy may well reach what an ExternalName stands for.
        addresses = [] if target.is_external else addresses
        by_hook = (addresses, named) if resolves_webhooks_first(cluster, node) else ([target.address], ".svc")
        for affected, called, entry in ((hooks, *by_hook), (apis, addresses, named)):
            verdicts = {address: proxied(node, address) for address in called if address and affected}
            if sent := [address.host for address, verdict in verdicts.items() if verdict]:
                cause = f"These API servers have HTTPS_PROXY set, and their NO_PROXY omits {listed(sent)}."
                where = node.api_server_manifest or "the API server's environment"
                fix = f"Add {entry} to NO_PROXY in {where}, on one node at a time, and where your installer sets it."
                more = {"hosts": [node.name], "same_cause": "NO_PROXY"}
                finding = fault("extension-no-proxy", target.subject, affected, cause, fix, **more)
                if network:
                    script = adding_to_no_proxy(environment(node), f".svc,{network}")
                    finding = replace(finding, steps=[edit_manifest(node, f"{IN_TURN}, exempt Services", script)])
                if affected is apis and answering:
                    finding = replace(finding, severity=WARNING, cause=f"{cause} Calls succeed, but through the proxy.")
                yield finding
            elif None in verdicts.values():
                why = "These API servers have HTTPS_PROXY set, and a part of their NO_PROXY could not be read."
                yield unchecked(target, why, [node.name])


def _to_endpoints(cluster: Cluster, probes: BackendProbes) -> list[FixStep]:
    """From an ExternalName to a Service whose endpoints are what that name resolves to."""
    key = probes.target.reference
    resolved = filter(None, (as_ip(text) for path in probes.paths for text in path.reach(cluster).addresses))
    # An endpoint may not be on loopback, and a Service has addresses of one family.
    ips = list(dict.fromkeys(ip for ip in resolved if not ip.is_loopback))
    has_one_port = sum(other.subject == probes.target.subject for other in targets(cluster)) == 1
    if not (key and ips and has_one_port):
        return []
    family, ports = f"IPv{ips[0].version}", [{"name": "https", "port": key.port}]
    # Older API servers read only Endpoints, and the controller manager makes the newer ones a slice from it.
    endpoints = {
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": {"name": key.name, "namespace": key.namespace},
        "subsets": [{"addresses": [{"ip": str(ip)} for ip in ips if ip.version == ips[0].version], "ports": ports}],
    }
    spec = {"type": "ClusterIP", "externalName": None, "selector": None, "ipFamilies": [family], "ports": ports}
    create = f"echo {shlex.quote(json.dumps(endpoints, separators=(',', ':')))} | kubectl apply -f -"
    return [
        FixStep("Give it the addresses that its name has now. They do not follow a change in DNS.", create),
        FixStep("Make it a ClusterIP Service.", patch(probes.target.subject, {"spec": spec})),
    ]


def external_name_faults(cluster: Cluster, probes: BackendProbes) -> Iterator[Finding]:
    target = probes.target
    if hosts := [node.name for node in api_server_nodes(cluster) if routes_to_endpoints(node)]:
        cause = "It is an ExternalName, and with --enable-aggregator-routing the API server calls only endpoints."
        fix = "Make it a ClusterIP Service with no selector, and give it the server's address as its endpoint."
        fix += lasting(owner_of((target.service or {}).get("metadata", {})))
        steps = _to_endpoints(cluster, probes)
        yield fault("extension-service", target.subject, target.callers, cause, fix, hosts=hosts, steps=steps)


def missing_service(target: Target) -> Iterator[Finding]:
    cause, same = f"{target.subject} does not exist.", ("no Service", target.subject)
    if hooks := [caller for caller in target.callers if not caller.discovery]:
        fix = "Install what serves it again, or correct the name in the webhook's clientConfig."
        fix += lasting(owner_of(hooks[0].metadata))
        yield fault("extension-service", target.subject, hooks, cause, fix, same_cause=same)
    for caller in target.callers:
        if caller.discovery:
            name, owner = caller.metadata["name"], owner_of(caller.metadata)
            fix = f"Install what serves it again. If that was removed for good: `kubectl delete apiservice {name}`."
            yield fault("apiservice-orphaned", caller.subject, [caller], cause, fix + lasting(owner), same_cause=same)


def _why_no_endpoint(target: Target) -> tuple[str, str]:
    selector, port = queries.show_labels(target.selector), (target.port or {}).get("targetPort")
    if not selector:
        return "It has no selector, and nothing has given it a ready endpoint.", "Start what keeps its EndpointSlices."
    if target.pods is None:
        return "It has no ready endpoint.", f"Start the pods that {selector} selects."
    if not target.pods:
        return f"Its selector {selector} matches no pod.", "Start its workload, or correct the selector."
    if isinstance(port, str) and not any(port in pod.ports for pod in target.pods.values()):
        return f"Its targetPort is {port}, but no pod that it selects has a port of that name.", "Correct targetPort."
    describe = kubectl(f"Pod/{target.namespace}/{min(target.pods)}", "describe")
    return f"None of its pods is ready ({listed(target.pods)}).", f"See why: `{describe}`."


def _to_only_port(target: Target, ports: list[int]) -> list[FixStep]:
    steps = []
    for caller in target.callers if len(ports) == 1 else ():
        change = patch(
            caller.subject, [{"op": "add", "path": caller.pointer("service", "port"), "value": ports[0]}], "json"
        )
        steps += [FixStep(f"Change it in {caller.hook or caller.subject}.", change)]
        steps += make_it_last(owner_of(caller.metadata))
    return steps


def service_faults(cluster: Cluster, target: Target) -> Iterator[Finding]:
    """Of a Service that exists and has endpoints of its own."""
    if not (target.service and target.address):
        raise AssertionError("the caller passes only Services that exist")
    owned = lasting(owner_of(target.service.get("metadata", {})))

    def finding(cause: str, fix: str, **more: object) -> Finding:
        return fault("extension-service", target.subject, target.callers, cause, fix, **more)

    if not target.port:
        ports = [port["port"] for port in target.spec.get("ports") or [] if port.get("protocol") == "TCP"]
        cause = f"It is called on port {target.address.port}, which it does not have."
        steps, found = _to_only_port(target, ports), f"port {some(list(map(str, ports)))}" if ports else "no port"
        fix = f"Have it called on {found}." if steps else "Add that port to it, or correct the caller's." + owned
        yield finding(cause, fix, expected=f"port {target.address.port}", found=found, steps=steps)
    elif not target.backends:
        is_named = isinstance(target.port.get("targetPort"), str)
        yield finding(*_why_no_endpoint(target), steps=_to_declared_port(target) if is_named else ())
    elif not target.cluster_ip and (
        hosts := [node.name for node in api_server_nodes(cluster) if not routes_to_endpoints(node)]
    ):
        cause = "It is headless, and without --enable-aggregator-routing the API server connects only to a cluster IP."
        yield finding(cause, "Create it again with a cluster IP." + owned, hosts=hosts)


def mixed_pods(cluster: Cluster, mix: Mix) -> Finding:
    target = mix.target
    selector, better = queries.show_labels(target.selector), narrowed(cluster, mix)
    names = [name for probe, served in mix.probes.served if probe.backend in mix.foreign for name in served.names[:1]]
    how = f"serve certificates for {listed(names)}, not {target.name}" if names else "complete no TLS handshake"
    cause = (
        f"Its selector {selector} matches the pods of {listed(pod.workload for pod in mix.foreign.values())}, "
        f"which {how}. A call fails whenever it meets one: {len(mix.foreign)} of {len(target.backends)} ready pods."
    )
    if better:
        fix = f"Set its selector to {queries.show_labels(better)}."
    else:
        own = listed(pod.workload for pod in mix.own.values()) or "the workload that should serve it"
        fix = f"Give the pods of {own} a label that the others lack, and add it to the selector."
    return fault(
        "extension-selector",
        target.subject,
        target.callers,
        cause,
        fix + lasting(owner_of((target.service or {}).get("metadata", {}))),
        expected=better and queries.show_labels(better),
        found=selector,
        remedies=[NarrowSelector(mix)],
    )


def several_applications(target: Target) -> Iterator[Finding]:
    """Where no certificate tells the pods apart, their labels still give a hint."""
    if len(names := applications(target)) > 1:
        selector = queries.show_labels(target.selector)
        cause = f"Its selector {selector} matches the pods of several applications: {some(names)}."
        fix = "Unless each of them serves these calls, add app.kubernetes.io/name to the selector."
        yield Finding("extension-selector", WARNING, target.subject, cause, fix, found=selector)
