"""Whether every API server reaches every kubelet, and whether each kubelet is the Node that it should be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....module_utils._kubelet_calls import Calls
from ..._base.rounds import CONTROLLER
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.path import PathKind, State
from ..._cluster.servers import absent_nodes, down_servers, lost_addresses, slow_servers
from ..endpoint.collect import listed_nodes
from ..endpoint.diagnosis import SLOW
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, PathStatus, rule
from ..processes.collect import NODES, by_node_name, stale_leases, unhindered
from . import steps
from .collect import CALLS, FailedCall, calls_by_place, failed_calls, has_own_finding
from .diagnosis import ADDRESS, APPROVE, CERTIFICATE, UNAUTHORIZED, UNREACHABLE, Diagnosis, diagnose
from .identity import is_another_machines, misnamed, namesakes, own_name

IDENTITY = "kubelet-identity"
_SUBJECT = "kubelet"
_UNCHECKED = "path-unchecked"
# An approver has had its chance by then, and a new kubelet has registered.
_APPROVAL_TAKES, _REGISTERING = 600, 60
_REJOIN = "run `kubeadm reset` on it, give it a host name of its own, and join it again"


def _gap(reason: str, hosts: Sequence[str] = ()) -> OutOfScope:
    return OutOfScope("the path to kubelets", reason, hosts, PathKind.KUBELETS)


def _unknown(cause: str, fix: str, hosts: Sequence[str], follows_from: str | None = None) -> Finding:
    kinds = (PathKind.KUBELETS,)
    return Finding(_UNCHECKED, UNKNOWN, _SUBJECT, cause, fix, hosts, follows_from=follows_from, leaves_unchecked=kinds)


def _path(place: str, status: str, node_names: Sequence[str]) -> PathStatus:
    """One line for all the nodes that fare alike, so that a report does not grow by API servers times nodes."""
    host = None if place == CONTROLLER else place
    return PathStatus("apiserver", host, "kubelets", status, node_names, PathKind.KUBELETS)


def _hosts(cluster: Cluster, node_names: Sequence[str]) -> list[str]:
    examined = by_node_name(cluster)
    return [examined[name].name if name in examined else name for name in node_names]


@derived
def _troubled(cluster: Cluster) -> set[str]:
    """The Nodes for which another rule has a finding that would make any call fail."""
    lost = {name for absent in absent_nodes(cluster) if absent.tried for name in absent.names}
    examined = (
        node.node_name
        for node in cluster.nodes.values()
        if has_own_finding(cluster, node) or node.name in lost_addresses(cluster)
    )
    return {*lost, *examined, *namesakes(cluster), *stale_leases(cluster).get(NODES, ())}


def _finding(diagnosis: Diagnosis, calls: list[FailedCall]) -> Finding:
    first = calls[0]
    servers = list(dict.fromkeys(call.place for call in calls if call.server))
    caller = f"The API server on {some(servers)}" if servers else "The API server"
    if answered_by := first.failure.get("answered_by"):
        seen = f"the kubelet of {answered_by} answers"
    else:
        seen = first.failure["message"]
    return Finding(
        diagnosis.rule,
        ERROR,
        _SUBJECT,
        f"{caller} cannot call the kubelets of these nodes, so `kubectl logs` and `exec` fail. {diagnosis.why}",
        diagnosis.fix,
        list(dict.fromkeys(call.host for call in calls)),
        expected="an answer from that node's kubelet",
        found=f"{first.node_name} at {first.address}: {seen}" if first.server and first.address.host else seen,
        follows_from=diagnosis.follows_from,
        steps=diagnosis.steps(calls) if diagnosis.steps else (),
    )


def _by_cause(diagnosed: dict[FailedCall, Diagnosis]) -> Iterator[Finding]:
    """One finding for the nodes that the same API servers fail to call for the same reason."""
    by_node: dict[tuple[Diagnosis, str], list[FailedCall]] = {}
    for call, diagnosis in diagnosed.items():
        by_node.setdefault((diagnosis, call.node_name), []).append(call)
    alike: dict[tuple[Diagnosis, tuple[str, ...]], list[FailedCall]] = {}
    for (diagnosis, _), calls in by_node.items():
        alike.setdefault((diagnosis, tuple(call.place for call in calls)), []).extend(calls)
    for (diagnosis, _), calls in alike.items():
        yield _finding(diagnosis, calls)


def _is_undecided(call: FailedCall) -> bool:
    return call.was_only_slow or (call.was_not_made and not call.direct)


@derived
def _diagnosed(cluster: Cluster) -> dict[FailedCall, Diagnosis]:
    calls = (call for call in failed_calls(cluster) if call.kubelet_status != 200 and not _is_undecided(call))
    return {call: diagnose(call) for call in calls}


@rule(ADDRESS, UNREACHABLE, CERTIFICATE, UNAUTHORIZED)
def api_servers_reach_kubelets(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    diagnosed = _diagnosed(cluster)
    statuses = {
        (place, State.OK): [*calls["reached"], *calls["unidentified"]]
        for place, calls in calls_by_place(cluster).items()
    }
    for call in failed_calls(cluster):
        otherwise = State.UNCHECKED if _is_undecided(call) else State.OK
        state = diagnosed[call].state if call in diagnosed else otherwise
        statuses.setdefault((call.place, state), []).append(call.node_name)
    yield from (_path(place, state.value, names) for (place, state), names in statuses.items() if names)
    explained = {call for call in diagnosed if call.node_name in _troubled(cluster)}
    if explained:
        yield _gap("Calls to them fail, which follows from their own findings.", sorted({c.host for c in explained}))
    yield from _by_cause({call: diagnosis for call, diagnosis in diagnosed.items() if call not in explained})


@rule(ADDRESS)
def nodes_have_addresses_of_their_own(cluster: Cluster) -> Iterator[Finding]:
    """Where the kubelets could not be asked who they are, equal addresses are all that there is to go by."""
    for calls in calls_by_place(cluster).values():
        unasked = {*calls["untried"], *calls["unidentified"]}
        for server, names in calls["shared"].items():
            if unasked.issuperset(names):
                cause = "These Nodes have the same address, so calls for all of them may reach one kubelet."
                fix = "Give each of these kubelets a --node-ip that its node alone has."
                yield Finding(ADDRESS, WARNING, _SUBJECT, cause, fix, _hosts(cluster, names), found=server)


@rule(CERTIFICATE)
def serving_requests_are_approved(cluster: Cluster) -> Iterator[Finding]:
    reported = {call.node_name for call, why in _diagnosed(cluster).items() if why.steps is steps.approve_pending}
    failing = {call.node_name for call in _diagnosed(cluster)}
    listed = listed_nodes(cluster) - reported
    waiting = {
        name: request["name"]
        for calls in calls_by_place(cluster).values()
        for name, request in calls.get("pending", {}).items()
        if name in listed and (name in failing or cluster.now - request["created"] > _APPROVAL_TAKES)
    }
    if waiting:
        cause = (
            "These kubelets have asked for a serving certificate, and nobody approves their requests. "
            "`kubectl logs` and `exec` fail while a kubelet has none that is valid."
        )
        hosts, procedure = _hosts(cluster, sorted(waiting)), steps.approve(sorted(waiting.values()))
        yield Finding(CERTIFICATE, WARNING, "CertificateSigningRequest", cause, APPROVE, hosts, steps=procedure)


def _left_out(cluster: Cluster, place: str, calls: Calls) -> Iterator[Finding | OutOfScope]:
    reasons = {
        "Their Nodes are not Ready.": calls["not_ready"],
        "They are virtual nodes.": calls["virtual"],
        "A kubelet answers for them, but does not say which node it is.": calls["unidentified"],
    }
    yield from (_gap(reason, _hosts(cluster, names)) for reason, names in reasons.items() if names)
    if calls["forbidden"]:
        yield _gap("It takes the permission to get nodes/proxy, which this run lacks.")
    elif calls["untried"]:
        cause = "The API server was slow, or so many calls failed, that these kubelets were not called."
        rules = [diagnosis.rule for call, diagnosis in _diagnosed(cluster).items() if call.place == place]
        hosts, fix = _hosts(cluster, calls["untried"]), "Resolve the other findings, and run again."
        yield _unknown(cause, fix, hosts, rules[0] if rules else SLOW)
    if place == CONTROLLER:
        yield _gap("The API alone shows only the API server that answers, and not its flags, route or firewall.")


def _not_asked(cluster: Cluster, server: Node) -> Finding | OutOfScope:
    reading, admin = cluster.reading(server.name, CALLS), server.clients.get("admin")
    if reading is None:
        return _gap("The snapshot does not hold these API servers' calls.", [server.name])
    if server.name in down_servers(cluster) or "apiserver" in server.not_running or not server.own_server:
        return _gap("No API server answers on these nodes.", [server.name])
    if not admin:
        return _gap("These nodes have no admin.conf with which to ask their API server.", [server.name])
    # Whatever keeps admin.conf from its own server, or the run from the list of Nodes, has a finding.
    own = cluster.reach(server.name, admin.address, admin.path, admin.config.tls_server_name)
    trusts = not set(admin.authority).isdisjoint(cluster.authority)
    if cluster.items("nodes") is None or not trusts or not own.works or "kubelet" in server.not_running:
        return _gap(f"The API server on these nodes could not be asked: {reading.get('error')}", [server.name])
    cause = f"The API server on these nodes could not be asked to call the kubelets: {reading.get('error')}"
    follows_from = SLOW if server.name in slow_servers(cluster) else "process-not-running"
    fix = "Run again once it answers."
    return _unknown(cause, fix, [server.name], follows_from)


@rule(_UNCHECKED)
def kubelets_were_called(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    by_place = calls_by_place(cluster)
    for place, calls in by_place.items():
        yield from _left_out(cluster, place, calls)
    for call in filter(_is_undecided, failed_calls(cluster)):
        cause = "The API server does not pass nodes/proxy on to an address that it cannot resolve, or to a local one."
        if call.was_only_slow:
            slow = "The API server did not get an answer from these kubelets in time, though its node connects to them."
            yield _unknown(slow, "Run again with a longer apiwire_timeout.", [call.host], SLOW)
        elif call.calls.get("tunnel"):
            yield _gap(f"{cause} Its tunnel may reach them all the same.", [call.host])
        else:
            fix = "Try `kubectl logs` for a pod there, or run verify with an inventory of the nodes."
            yield _unknown(cause, fix, [call.host])
    yield from (_not_asked(cluster, server) for server in cluster.control_plane if server.name not in by_place)
    if error := (cluster.reading(CONTROLLER, CALLS) or {}).get("error"):
        yield _gap(f"The Nodes could not be listed: {error}")
    elif not by_place and not cluster.control_plane:
        yield _gap("No API server was asked to call them.")
    elif CONTROLLER not in by_place and (others := [a.name for a in absent_nodes(cluster) if a.control_plane]):
        yield _gap("The API servers on these nodes were not asked.", others)


def _misnamed(cluster: Cluster, node: Node, name: str) -> Finding:
    cause = (
        f"The kubelet takes the name {name} when it starts, but its client certificate is for {node.node_name}. "
        "The API server lets it update no Node but that one."
    )
    if is_another_machines(cluster, node):
        fix, procedure = f"{node.node_name} is another machine, whose files this one has: {_REJOIN}.", []
    else:
        fix = f"Have the kubelet keep the name {node.node_name}."
        flag = steps.set_kubelet_flag(cluster, node, "hostname-override", node.node_name)
        procedure = [flag, *steps.make_it_last(cluster, "hostname-override")]
    return Finding(IDENTITY, ERROR, _SUBJECT, cause, fix, [node.name], node.node_name, name, steps=procedure)


@rule(IDENTITY)
def kubelets_are_their_nodes(cluster: Cluster) -> Iterator[Finding]:
    for host, name in misnamed(cluster).items():
        yield _misnamed(cluster, cluster.nodes[host], name)
    for name, hosts in namesakes(cluster).items():
        cause = f"The kubelets of these hosts all are the Node {name}, and overwrite each other's address and status."
        yield Finding(IDENTITY, ERROR, f"Node/{name}", cause, f"Keep one. For each other, {_REJOIN}.", hosts)
    if cluster.items("nodes") is None:
        return
    for (host, client), running in unhindered(cluster).items():
        node = running.node
        is_sound = client == "kubelet" and own_name(node) == node.node_name and running.age > _REGISTERING
        if is_sound and node.node_name not in listed_nodes(cluster):
            yield Finding(
                IDENTITY,
                ERROR,
                "Node",
                "The kubelet on these hosts runs, but has no Node. It registers one only when it starts.",
                "Run `systemctl restart kubelet` there, or `kubeadm reset` if the host was meant to leave.",
                [host],
            )
