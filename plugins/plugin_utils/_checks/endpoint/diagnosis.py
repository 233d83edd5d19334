"""Why a right address fails from a node. What the other nodes see at the same address tells the causes apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..._base.address import LOCALHOST, Address
from ..._base.text import some
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent, other_ports
from ..._cluster.path import Attempt, Reach, State
from ..._cluster.servers import SILENT, backend_node, down_servers, is_slow, server_addresses, slow_servers
from ..._cluster.wiring import addresses_in_use
from ..finding import ERROR, UNKNOWN, Finding
from ..local_proxy.collect import hosts_entry, working_addresses
from ..network.mtu import MTU, black_holes
from ..network.vip import DUPLICATE, NOT_HELD, vip_faults
from .collect import retried

_PLAIN = {
    State.UNCHECKED: ("path-unchecked", "Run again. If it stays, raise apiwire_timeout."),
    State.UNRESOLVED: ("name-unresolved", "Add the name to DNS, or to /etc/hosts on these nodes."),
    State.NO_ROUTE: ("endpoint-no-route", "Check the routes and firewalls between these nodes and that address."),
    State.REFUSED: ("endpoint-refused", "Start what should listen there, or correct the port."),
    State.TIMEOUT: ("endpoint-timeout", "Check the firewalls on the way, and the load balancer's backends."),
    State.NO_TLS: (
        "endpoint-no-tls",
        "Check that the load balancer passes TCP through, and that its backends are the API servers' bind port.",
    ),
    State.OTHER_CA: ("endpoint-other-ca", "Point the name or the load balancer at this cluster's API servers."),
    State.EXPIRED: ("endpoint-certificate", "Renew the API server's certificate."),
    State.WRONG_NAME: ("endpoint-certificate", "Add the name to the API server's certificate."),
    State.UNHEALTHY: ("endpoint-unhealthy", "Read the logs of the API servers and of etcd."),
}
PASS_THROUGH = "Make the load balancer pass TCP through: `mode tcp` with no `ssl` in haproxy, `stream` in nginx."
SLOW = "api-server-slow"
_NOT_CONNECTED = (State.NO_ROUTE, State.REFUSED, State.TIMEOUT)


@dataclass
class _Seen:
    """One address, as all the nodes that connect to it find it."""

    working: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)
    # The faults that some connections of a node meet while its others succeed.
    intermittent: set[tuple[State, object]] = field(default_factory=set)
    # The nodes whose API servers answered.
    answered: set[str | None] = field(default_factory=set)


@derived
def _seen(cluster: Cluster) -> dict[Address, _Seen]:
    by_address: dict[Address, _Seen] = {}
    for host, addresses in addresses_in_use(cluster).items():
        for address in addresses:
            seen, reach = by_address.setdefault(address, _Seen()), cluster.reach(host, address)
            good = [attempt for attempt in reach.attempts if attempt.state is State.OK]
            seen.answered.update(backend_node(cluster, attempt) for attempt in good)
            if reach.checked:
                (seen.working if reach.works else seen.failing).append(host)
            if good:
                seen.intermittent.update(attempt.fault for attempt in reach.attempts if attempt.state is not State.OK)
    return by_address


@dataclass(frozen=True)
class _Case:
    cluster: Cluster
    host: str
    address: Address
    reach: Reach
    seen: _Seen

    def finding(
        self, name: str, cause: str, fix: str, found: str | None = None, expected: str | None = None
    ) -> Finding:
        severity = ERROR if self.reach.checked else UNKNOWN
        return Finding(name, severity, str(self.address), cause, fix, [self.host], expected, found or self.address.url)


def _describe(certificate: Certificate) -> str:
    names = some(certificate.names) or certificate.common_name
    return f"a certificate for {names}, issued by {certificate.issuer} (SHA-256 {certificate.fingerprint[:16]})"


def slow_finding(cluster: Cluster, hosts: list[str]) -> Finding:
    seconds = cluster.settings.timeout
    cause = (
        "The API server is slow, or has stalled: it accepts connections, and some or all get no answer "
        f"within apiwire_timeout, which is {seconds} s."
    )
    fix = f"Check the load on these nodes and on etcd, and run again with -e apiwire_timeout={4 * seconds}."
    return Finding(SLOW, UNKNOWN, "kube-apiserver", cause, fix, hosts)


def _black_hole(case: _Case) -> Finding | None:
    """A node-local proxy makes connections of its own, so there the evidence is from the probes of its upstreams."""
    behind_proxy = case.address.host in LOCALHOST and case.reach.state in SILENT and case.reach.is_late
    return black_holes(case.cluster).get(case.host) if case.reach.mtu or behind_proxy else None


def _vip(case: _Case) -> Finding | None:
    faults = (vip_faults(case.cluster).get(ip) for ip in case.reach.addresses if case.reach.state in SILENT)
    return next((finding for finding in faults if finding and finding.severity == ERROR), None)


def _slow(case: _Case) -> Finding | None:
    hosts = slow_servers(case.cluster) or [case.host]
    return slow_finding(case.cluster, hosts) if is_slow(case.cluster, case.reach) else None


def _has_recovered(case: _Case) -> Finding | None:
    again = retried(case.cluster, case.address, case.host)
    if case.reach.state not in SILENT or not again or not all(reach.works for reach in again.values()):
        return None
    like, log = "The failover of a virtual address", "the load balancer, or of what announces the address"
    if case.address.host in LOCALHOST:
        like, log = "A proxy on a busy node", "the proxy"
    cause = (
        "Some connections to it failed, and all succeeded when it was tried again. "
        f"{like} looks like this, and so does a restart."
    )
    fix = f"Run again. If it comes back, read the log of {log}."
    return replace(case.finding("endpoint-intermittent", cause, fix), severity=UNKNOWN)


def _upstreams(case: _Case) -> dict[Address, Reach]:
    """Of a node-local proxy, each as it answers this node directly."""
    local = case.cluster.nodes[case.host].local_proxy(case.address.port) if case.address.host in LOCALHOST else None
    return {upstream: case.cluster.reach(case.host, upstream) for upstream in local[1].upstreams} if local else {}


def _suspect(case: _Case, attempt: Attempt) -> str | None:
    if node := backend_node(case.cluster, attempt):
        return f"the API server on {node}"
    states_at_ip = {other.state for other in case.reach.attempts if other.ip == attempt.ip}
    if len(case.reach.addresses) > 1 and states_at_ip == {attempt.state}:
        return f"the server at {attempt.ip}"
    if attempt.certificate:
        return f"the one that serves {_describe(attempt.certificate)}"
    if upstreams := _upstreams(case):
        return some([str(at) for at, reach in upstreams.items() if reach.checked and not reach.works]) or None
    down = [case.cluster.nodes[host].node_name for host in down_servers(case.cluster)]
    if unseen := down or [name for name in server_addresses(case.cluster) if name not in case.seen.answered]:
        return f"probably {some(unseen)}, from which no answer came"
    # Lost packets look the same.
    if attempt.state is State.TIMEOUT:
        return None
    return "one that is none of this cluster's API servers, since all of those answered"


def _one_backend(case: _Case) -> Finding | None:
    bad = case.reach.worst
    own = case.cluster.nodes[case.host].own_server
    is_one_server = case.address == own or case.cluster.server_at(case.address, [case.host])
    if bad.fault not in case.seen.intermittent or is_one_server or not (suspect := _suspect(case, bad)):
        return None
    cause = f"Some connections fail and others succeed. {bad.why}. The bad backend is {suspect}."
    fix = "Repair that backend or take it out of the load balancer, and have the load balancer check /readyz."
    return case.finding("endpoint-bad-backend", cause, fix, suspect)


def _no_listener(case: _Case) -> Finding | None:
    if case.address.host not in LOCALHOST or case.reach.state is not State.REFUSED:
        return None
    if local := case.cluster.nodes[case.host].local_proxy(case.address.port):
        cause = f"Nothing listens on {case.address} on these nodes, although {local[0]} sets a proxy up there."
        fix = "Start that proxy. If it is a static pod, check its manifest and the kubelet's log."
    else:
        cause = f"Nothing listens on {case.address} on these nodes, and they have no proxy set up there."
        fix = "Install the node-local proxy on them, or move the cluster to a shared endpoint with migrate."
    return replace(case.finding("loopback-no-listener", cause, fix), same_cause=("no listener", case.address.port, fix))


def _resolves_differently(case: _Case) -> Finding | None:
    elsewhere = working_addresses(case.cluster).get(case.address, Counter())
    if not case.reach.addresses or not elsewhere or any(ip in elsewhere for ip in case.reach.addresses):
        return None
    here, there = ", ".join(sorted(case.reach.addresses)), some([ip for ip, _ in elsewhere.most_common()])
    cause = f"{case.address.host} is {here} on these nodes, and {there} where it works. {case.reach.worst.why}."
    fix = "Give these nodes the same DNS answer as the others: check their resolvers, and flush their caches."
    return case.finding("name-resolves-differently", cause, fix, here, there)


def _hairpin(case: _Case) -> Finding | None:
    nodes = case.cluster.nodes
    if not nodes[case.host].is_control_plane or case.host in down_servers(case.cluster):
        return None
    if case.reach.state not in _NOT_CONNECTED or case.address in case.cluster.api_servers:
        return None
    if not case.seen.working or not all(nodes[host].is_control_plane for host in case.seen.failing):
        return None
    if nodes[case.host].node_name in {backend_node(case.cluster, attempt) for attempt in case.reach.attempts}:
        return None
    if any(
        not reach.works
        for host, reach in retried(case.cluster, case.address, case.host).items()
        if host in case.seen.working
    ):
        return None
    cause = (
        f"{case.reach.worst.why} from these control-plane nodes, while it works from the workers. "
        "Many load balancers cannot send a backend's connection back to that backend."
    )
    fix = (
        "Have the load balancer use its own source address (on AWS, turn off client IP preservation), "
        "or lead the endpoint to the node's own API server on these nodes."
    )
    works_from_a_worker = not nodes[case.seen.working[-1]].is_control_plane
    return case.finding("endpoint-hairpin", cause, fix) if works_from_a_worker else None


@derived
def _right_port(cluster: Cluster) -> Address | None:
    """Where the endpoint's host does lead to this cluster."""
    endpoint = intent(cluster).endpoint
    if not endpoint or endpoint.host in LOCALHOST:
        return None
    others = {address for node in cluster.nodes.values() for address in node.probes if address.host == endpoint.host}
    ordered = sorted(others - {endpoint}, key=lambda address: (address in other_ports(endpoint), address))
    return next(
        (address for address in ordered if any(cluster.reach(host, address).usable for host in cluster.nodes)), None
    )


def _wrong_port(case: _Case) -> Finding | None:
    if case.address != intent(case.cluster).endpoint or case.seen.working or case.reach.partly_ours:
        return None
    if not (right := _right_port(case.cluster)):
        return None
    cause = f"{case.reach.worst.why}, but this cluster answers at {right}."
    if case.cluster.bind_port in (case.address.port, right.port):
        cause += f" {case.cluster.bind_port} is the API servers' bind port, which need not be the load balancer's."
    fix = f"Open that port, or use the one that works: {case.cluster.context.command('repair', endpoint=str(right))}"
    return case.finding("endpoint-wrong-port", cause, fix, expected=right.url)


def _not_an_api_server(case: _Case) -> Finding | None:
    certificate = case.reach.worst.certificate
    if case.reach.state is not State.OTHER_CA or not certificate or "kubernetes.default" in certificate.names:
        return None
    cause = (
        f"{case.address} serves {_describe(certificate)}, which is no API server's. "
        "Whatever ends TLS there is not trusted by the nodes, and cannot pass their certificates on."
    )
    return case.finding("endpoint-ends-tls", cause, PASS_THROUGH)


_CAUSES: dict[str, Callable[[_Case], Finding | None]] = {
    MTU: _black_hole,
    SLOW: _slow,
    NOT_HELD: _vip,
    "endpoint-intermittent": _has_recovered,
    "loopback-no-listener": _no_listener,
    "name-resolves-differently": _resolves_differently,
    "endpoint-hairpin": _hairpin,
    "endpoint-bad-backend": _one_backend,
    "endpoint-wrong-port": _wrong_port,
    "endpoint-ends-tls": _not_an_api_server,
}
IDS = (*_CAUSES, DUPLICATE, *dict.fromkeys(name for name, _ in _PLAIN.values()))


def diagnose(cluster: Cluster, host: str, address: Address, reach: Reach) -> Finding:
    case = _Case(cluster, host, address, reach, _seen(cluster).get(address) or _Seen())
    for cause in _CAUSES.values() if reach.checked else ():
        if finding := cause(case):
            return finding
    name, fix = _PLAIN[reach.state]
    if reach.checked and not reach.partly_ours and (entry := hosts_entry(cluster.nodes[host], address.host)):
        fix += f" If the load balancer has moved, correct {entry[0]}, which has {', '.join(entry[1])} for this name."
    if reach.state is State.NO_TLS and _upstreams(case):
        fix = "Read the proxy's log. It closes a connection when no upstream accepts one within its connect time-out."
    partly = "Some connections fail and others succeed. " if reach.sometimes_works else ""
    return case.finding(name, f"{partly}{reach.worst.why}.", fix)
