"""Whether pods reach the `kubernetes` Service, and what stops them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....module_utils._firewall import Block
from ....module_utils._firewall_trace import in_network
from ..._base.address import Address
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.path import PathKind, Reach, State
from ..._cluster.wiring import wrong_servers
from ..endpoint.diagnosis import SLOW
from ..finding import ERROR, UNKNOWN, Finding, FixStep, OutOfScope, PathStatus, rule
from ..firewall import allow_steps, blamed, describe_block
from ..network.mtu import MTU, black_holes, pods_black_hole
from .collect import (
    ARRIVED,
    Trial,
    at_the_servers,
    endpoints_of,
    excuse,
    failures,
    has_lost_a_server,
    host_network_trials,
    judge_probe,
    needs_a_cause,
    pod_trials,
    pods_reading,
    route_of,
    silent_endpoints,
    why_untraced,
    witness,
)
from .endpoints import published
from .policies import enforces_policies
from .token_rules import credential_faults

UNREACHABLE, SUBJECT = "kubernetes-service-unreachable", "Service/default/kubernetes"
_EACH = "On each of these nodes"
_CERTIFICATE_RULES = {State.WRONG_NAME: "certificate-name-missing", State.EXPIRED: "certificate-expired"}


def _finding(cluster: Cluster, trial: Trial, why: str, fix: str, steps: Sequence[FixStep] = ()) -> Finding:
    clients = "Pods on these nodes" if trial.pods else "Pods on these nodes' own network"
    return Finding(
        UNREACHABLE,
        ERROR,
        SUBJECT,
        f"{clients} {'cannot' if trial.is_cut_off else 'do not always'} reach the API at {trial.service}. {why}",
        fix,
        [trial.host],
        expected=", ".join(map(str, published(cluster) or [])) or None,
        found=trial.service.url,
        follows_from=SLOW if trial.reach.is_late else None,
        steps=steps,
    )


def _pod_network(cluster: Cluster, trial: Trial) -> str | None:
    address = route_of(cluster, trial.host).get("client_address")
    subnets = cluster.kubeadm.pod_subnets if cluster.kubeadm and address and trial.pods else []
    return next((subnet for subnet in subnets if in_network(address, subnet)), None)


def _own_block(cluster: Cluster, trial: Trial) -> Block | None:
    """The node's rule that is to blame, unless a network policy's may be."""
    firewall = route_of(cluster, trial.host).get("firewall")
    if firewall and any(enforces_policies(block["table"], block["chain"]) for block in firewall["blocks"]):
        return None
    return blamed(firewall)


def _stopped_here(cluster: Cluster, trial: Trial) -> Finding | None:
    """A cause on the node, which no network policy accounts for."""
    # On a control-plane node, pods need no forwarding to reach its own API server.
    is_stopped = trial.is_cut_off or any(silent_endpoints(cluster, trial.host).values())
    if trial.pods and is_stopped and route_of(cluster, trial.host).get("forwarding") is False:
        setting = "net.ipv6.conf.all.forwarding" if ":" in trial.service.host else "net.ipv4.ip_forward"
        steps = [
            FixStep(f"{_EACH}, turn it on.", f"sysctl -w {setting}=1"),
            FixStep(
                "Correct the file that turns it off.",
                f"grep -rs {setting} /etc/sysctl.conf /etc/sysctl.d /usr/lib/sysctl.d",
            ),
        ]
        return _finding(cluster, trial, f"The nodes forward no packets: {setting} is 0.", "Turn forwarding on.", steps)
    block = _own_block(cluster, trial)
    if not block or not block["certain"]:
        return None
    stopped = trial.service if block["before_dnat"] else next(iter(endpoints_of(cluster, trial)))
    steps = allow_steps(block, _EACH, _pod_network(cluster, trial), stopped.port)
    why = f"Their node's firewall stops the connection, by {describe_block(block)}."
    return _finding(cluster, trial, why, "Change that rule, or make an exception for the API servers' port.", steps)


def _too_large(cluster: Cluster, trial: Trial) -> Finding | None:
    """Where only some endpoints are beyond the link, it shows in the probes of each."""
    routes = route_of(cluster, trial.host).get("endpoints", {}).values()
    reaches = (trial.reach, *(judge_probe(cluster, trial.host, route["from_client"]) for route in routes))
    if not (mtu := min((reach.mtu for reach in reaches if reach.mtu), default=None)):
        return None
    if trial.host in black_holes(cluster) or not trial.pods:
        why, fix = f"Packets of over {mtu} bytes are lost.", "Give every link on the way the same MTU."
        return replace(_finding(cluster, trial, why, fix), follows_from=MTU)
    return pods_black_hole(mtu, trial.service, trial.host)


def _block_at(cluster: Cluster, endpoint: Address, node_arrives: bool) -> tuple[str, Block] | None:
    request = at_the_servers(cluster).get((endpoint, node_arrives))
    block = blamed(cluster.reading(request.place, request.name)) if request else None
    return (request.place, block) if request and block else None


def _stopped_at_the_servers(cluster: Cluster, trial: Trial) -> Finding | None:
    """Only where the node is stopped too: a pod's packets may arrive with its own address or with its node's."""
    silent = silent_endpoints(cluster, trial.host)
    blocks = {endpoint: _block_at(cluster, endpoint, False) for endpoint, arrives in silent.items() if not arrives}
    certain = {endpoint: found for endpoint, found in blocks.items() if found and found[1]["certain"]}
    if not certain:
        return None
    rules = "; ".join(f"on {server}, {describe_block(block)}" for server, block in certain.values())
    steps = [
        step
        for endpoint, (server, block) in certain.items()
        for step in allow_steps(block, f"On {server}", None, endpoint.port)
    ]
    why = f"Pods bypass the load balancer, and an API server's firewall stops their node: {rules}."
    fix = "Open the API server's port to every node and pod."
    return _finding(cluster, trial, why, fix, list(dict.fromkeys(steps)))


def _suspect(cluster: Cluster, trial: Trial) -> str:
    """A sentence on a rule that is not proved to be at fault, if there is one."""
    if block := blamed(route_of(cluster, trial.host).get("firewall")):
        return f" It may be stopped on their node by {describe_block(block)}."
    for endpoint, node_arrives in silent_endpoints(cluster, trial.host).items():
        if found := _block_at(cluster, endpoint, node_arrives):
            return f" It may be stopped on {found[0]} by {describe_block(found[1])}."
    return ""


@derived
def _has_wrong_configmap(cluster: Cluster) -> bool:
    return any(copy.client == "kube-proxy" for copy in wrong_servers(cluster))


def _kube_proxy_fault(cluster: Cluster, host: str) -> str | None:
    """The rule that would say why this node's kube-proxy has written no rules."""
    if host in host_network_trials(cluster):
        return None
    if _has_wrong_configmap(cluster):
        return "kube-proxy-server"
    return "kube-proxy-not-synced" if cluster.nodes[host].process("kube-proxy") else "process-not-running"


def _as_seen(cluster: Cluster, trial: Trial) -> Finding:
    """No cause is proved, so this says how far the connection gets."""
    silent, worst = silent_endpoints(cluster, trial.host), trial.reach.worst
    # No program listens on a Service's address, even when it works.
    seen = "Connections are refused." if worst.state is State.REFUSED else f"{worst.why}."
    suspect = _suspect(cluster, trial)
    if unreached := [str(endpoint) for endpoint, node_arrives in silent.items() if not node_arrives]:
        why = f"{seen} The Service leads to {some(unreached)}, which the nodes cannot reach either.{suspect}"
    elif silent:
        why = f"{seen} Their node reaches {some([str(endpoint) for endpoint in silent])}, and they do not.{suspect}"
        fix = (
            "Read the network plugin's log on these nodes. Check that the control-plane nodes have a route back to "
            "these pods, and that no firewall or network policy between them drops the pods' addresses."
        )
        return _finding(cluster, trial, why, fix)
    elif route_of(cluster, trial.host).get("endpoints"):
        why = f"{seen} They reach each API server at its own address, so the Service's address is what fails.{suspect}"
        fix = "Read the log of kube-proxy on these nodes, or of the network plugin that replaces it."
        finding = _finding(cluster, trial, why, fix)
        return replace(finding, follows_from=finding.follows_from or _kube_proxy_fault(cluster, trial.host))
    else:
        error = why_untraced(cluster, trial.host)
        why = f"{seen} The connection could not be traced: {error}." if error else seen
    return _finding(
        cluster, trial, why, "Make each API server's --advertise-address and bind port reachable from these nodes."
    )


def _passed_since(cluster: Cluster, trial: Trial) -> Reach | None:
    """A second look found the Service and each of its endpoints working, as after a rule's update."""
    route = route_of(cluster, trial.host)
    again = judge_probe(cluster, trial.host, route["service"]) if route else None
    return again if again and again.works and not silent_endpoints(cluster, trial.host) else None


def _status(cluster: Cluster, trial: Trial) -> PathStatus:
    """The probe shows the route. The CA and the tokens that pods hold decide the rest."""
    faults = credential_faults(cluster, trial.host) if trial.reach.works else []
    state = faults[0].state if faults else trial.reach.state
    backends = sorted({attempt.backend for attempt in trial.reach.attempts if attempt.backend})
    return PathStatus("pods", trial.host, trial.service.url, state.value, backends, PathKind.PODS)


def _not_examined(reason: str, *hosts: str) -> OutOfScope:
    return OutOfScope(PathKind.PODS.description, reason, hosts, PathKind.PODS)


def _explain(cluster: Cluster, trial: Trial) -> Iterator[Finding | PathStatus | OutOfScope]:
    if again := _passed_since(cluster, trial):
        if trial.pods:
            yield _status(cluster, replace(trial, reach=again))
        return
    finding = _too_large(cluster, trial) or _stopped_here(cluster, trial) or _stopped_at_the_servers(cluster, trial)
    pod = witness(cluster, trial) if trial.is_cut_off else None
    if not finding and pod and (reason := excuse(cluster, pod)):
        yield _not_examined(f"The pods that were tried on these nodes do not reach it, and {reason}.", trial.host)
        trial = host_network_trials(cluster).get(trial.host, trial)
        if trial.pods or not needs_a_cause(cluster, trial):
            return
    yield _status(cluster, trial)
    yield finding or _as_seen(cluster, trial)


def _without_a_trial(cluster: Cluster, host: str) -> Finding | OutOfScope:
    reading = pods_reading(cluster, host)
    if reading is None:
        return _not_examined("The snapshot was taken without it.", host)
    if error := dict(reading).get("error"):
        cause, fix = f"Pods' path was not tried: {error}.", "Run as root, with a Python that has ctypes."
        return Finding(UNREACHABLE, UNKNOWN, SUBJECT, cause, fix, [host], leaves_unchecked=(PathKind.PODS,))
    if reading.get("service") == "":
        return _not_examined("No pod on these nodes shows the Service's address, and the API was not read.", host)
    return _not_examined("These nodes run no pod that has a network namespace of its own, to try it from.", host)


def _unexplained(cluster: Cluster, trial: Trial) -> Iterator[Finding | OutOfScope]:
    """For a failure whose cause is not sought here."""
    if trial.reach.state in ARRIVED:
        finding = _finding(cluster, trial, f"{trial.reach.worst.why}.", "Run repair with the control-plane nodes.")
        yield replace(finding, follows_from=_CERTIFICATE_RULES[trial.reach.state])
    elif trial.reach.checked and not trial.reach.works and not has_lost_a_server(cluster):
        reason = "Some connections fail, and the cause may be an API server that was not part of the run."
        yield _not_examined(reason, trial.host)


@rule(UNREACHABLE, MTU)
def pods_reach_the_api(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    if not cluster.context.hosts:
        yield _not_examined("It is tried from pods on the nodes, and the run had no inventory.")
    for host in cluster.nodes:
        trial, failure = pod_trials(cluster).get(host), failures(cluster).get(host)
        if not trial:
            yield _without_a_trial(cluster, host)
        elif trial is not failure:
            yield _status(cluster, trial)
            yield from _unexplained(cluster, trial)
        if failure:
            yield from _explain(cluster, failure)
