"""Add-ons that keep their own copy of the address."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace

from ..._base.address import Address
from ..._base.settings import DAEMONSET, DEPLOYMENT
from ..._cluster.cluster import Cluster
from ..._cluster.copies import Copy, copies
from ..._cluster.intent import intent
from ..._cluster.owners import HELM, OPERATOR
from ..._cluster.wiring import wrong_servers
from ..endpoint.repair import Move
from ..endpoint.rules import stale_finding
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep, OutOfScope, rule
from ..kubectl import kubectl, make_it_last, restart
from .collect import (
    is_reachable_from_nodes,
    not_restarted,
    self_dependent,
    tunnel_agents,
    tunnel_is_dead,
    tunnel_reach,
    tunnel_target,
    why_not_checked,
    why_pods_cannot_reach,
)
from .copies import (
    RULE,
    TUNNEL_RULE,
    AddonCopy,
    addon_addresses,
    holders,
    is_the_service,
    may_be_the_service,
    node_kubeconfigs,
    stays_in_cluster,
)
from .objects import Object, locations, objects_at, owner, rollout, was_read, workloads
from .repair import MoveAddon, MoveRouterFile, MoveTunnel, RestartReader, stale_in_objects
from .search import mentions
from .table import API_SERVER, IN_ENVIRONMENT, Indirect, Location, Unclear, search, service_variables

_CALICO_CONFIG = "kubernetes-services-endpoint"


def _helm_values(location: Location, address: Address) -> str:
    # Not str.format, since the operator's own entry may hold other braces.
    values = location.helm.replace("{host}", address.host).replace("{port}", str(address.port))
    return values.replace("{url}", address.url)


def _lasting(cluster: Cluster, copy: AddonCopy, to: Address, finding: Finding) -> Finding:
    """Where an owner would undo a patch, give the setting that lasts, and patch only on request."""
    if obstacle := why_pods_cannot_reach(cluster, copy, to):
        fix = (
            "Give it an address that its pods can reach. Off the host's network, "
            "the `kubernetes` Service is one: https://kubernetes.default.svc:443."
        )
        return replace(finding, cause=f"{finding.cause} {obstacle}.", fix=fix, expected=None)
    owned = owner(cluster, copy.holder)
    if not owned:
        return finding
    fix = f"{owned} would undo a patch, so set it to {copy.spell(to)} in {owned.source}."
    if owned.chart and copy.location.helm and not copy.listed:
        setting = _helm_values(copy.location, to)
        fix = f"{owned} would undo a patch, so set {setting} in {owned.source}."
        if owned.tool == HELM:
            fix += " Upgrade the release at the chart version that it has now."
    elif owned.tool == OPERATOR and copy.client == "calico":
        fix = "Tigera's operator copies it from ConfigMap/tigera-operator/kubernetes-services-endpoint. Repair that."
    return replace(finding, fix=f"{fix} To patch it now, add {copy.rule} to apiwire_also_repair.", opt_in=True)


def _stale(cluster: Cluster, copy: Copy, to: Address | None) -> Finding:
    finding = stale_finding(cluster, copy, to)
    if isinstance(copy, AddonCopy) and copy.address and (doubt := why_not_checked(cluster, copy, copy.address)):
        fix = f"Try it from one of its pods. If it is right, add {RULE}:{copy.subject} to apiwire_ignore."
        return replace(
            finding, severity=UNKNOWN, cause=f"{doubt}.", fix=fix, expected=None, remedies=[], same_cause=None
        )
    if not to or not finding.remedies:
        return finding
    if isinstance(copy, AddonCopy):
        return _lasting(cluster, copy, to, replace(finding, remedies=[MoveAddon(copy, to)]))
    if copy.client == "kube-router":
        return replace(finding, remedies=[MoveRouterFile(copy, to)])
    # The CNI plugin reads its file for each pod, and calico-node writes it anew from its own copy.
    if any(other.client == "calico" for other in stale_in_objects(cluster)):
        return replace(finding, remedies=[], fix="calico-node writes it from its own copy. Repair that one.")
    return finding


@rule(RULE)
def addon_servers_are_acceptable(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for copy, to in wrong_servers(cluster).items():
        if copy.rule == RULE:
            yield _stale(cluster, copy, to)
        elif copy.rule == "kube-proxy-server" and to and not intent(cluster).candidates:
            for router in workloads(cluster, DAEMONSET, "kube-router"):
                if router.namespace == "kube-system" and router.mounts("kube-proxy"):
                    cause, fix = f"It mounts {copy.subject}, which is wrong.", "Restart it once that is repaired."
                    remedies = [RestartReader(router, Move(copy, to))]
                    yield Finding(RULE, ERROR, router.subject, cause, fix, remedies=remedies, caused_by=[copy.rule])
    for addon in addon_addresses(cluster).copies:
        is_checked = addon.location.holds == API_SERVER and addon.address and not is_the_service(cluster, addon.address)
        if is_checked and addon.address and (inside := stays_in_cluster(addon.users, addon.address)):
            yield OutOfScope(addon.subject, f"{addon.written} is {inside}, which no node can reach as its pods do.")
    for node, client in node_kubeconfigs(cluster):
        if may_be_the_service(cluster, client.address):
            reason = "Without the API, its server cannot be told from the `kubernetes` Service."
            yield OutOfScope(client.path, reason, [node.name])


def _matches(cluster: Cluster, location: Location) -> bool:
    parts = (part for holder in objects_at(cluster, location) for part in holders(holder))
    return any(search(location.server or location.host or location.kubeconfig, part) for part in parts)


@rule("addon-unreadable")
def addon_copies_were_read(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    failures = addon_addresses(cluster).failures
    followed = {user for mention in mentions(cluster) for user in mention.get("overrides", [])}
    for _, holder, error in failures:
        if isinstance(error, Indirect):
            if holder.subject in followed:
                continue
            reason = (
                f"Its address was not checked: {error}. apiwire_extra_locations can name a ConfigMap that holds it."
            )
            yield OutOfScope(holder.subject, reason)
        elif isinstance(error, Unclear):
            cause = f"Its address could not be read: {error}."
            yield Finding("addon-unreadable", UNKNOWN, holder.subject, cause, "Check the value and the expression.")
        else:
            cause = f"It holds no address that a client could use: {error}."
            yield Finding("addon-unreadable", ERROR, holder.subject, cause, "Correct it by hand, and run again.")
    for location in locations(cluster):
        failed = any(failure.location is location for failure in failures)
        if location.is_extra and was_read(cluster, location) and not failed and not _matches(cluster, location):
            why = "its expression matches nothing" if objects_at(cluster, location) else "there is no such object"
            subject = "/".join([location.kind, *location.namespaces, location.name])
            cause = f"apiwire_extra_locations names it, but {why}."
            yield Finding("addon-unreadable", UNKNOWN, subject, cause, "Correct the entry, or take it out.")


@rule("addon-not-rolled-out")
def addon_pods_have_their_template(cluster: Cluster) -> Iterator[Finding]:
    right = (copy for copy in copies(cluster) if isinstance(copy, AddonCopy) and copy not in wrong_servers(cluster))
    for user in dict.fromkeys(user for copy in right if copy.location.holds == API_SERVER for user in copy.users):
        desired, updated, _ = rollout(user)
        if updated < desired:
            cause = f"Its address is right, but {desired - updated} of {desired} pods are older, and may use another."
            fix = f"Let the rollout finish: `{kubectl(user.subject, 'rollout status')}`."
            yield Finding("addon-not-rolled-out", UNKNOWN, user.subject, cause, fix)


@rule("addon-not-restarted")
def addon_pods_have_read_their_configmap(cluster: Cluster) -> Iterator[Finding]:
    for user, copy in not_restarted(cluster).items():
        desired, updated, _ = rollout(user)
        # The API tells when a writer last changed the ConfigMap, and not which key, so this is no proof.
        if copy.address and updated >= desired:
            cause = f"Some of its pods started before the last edit of {copy.subject}, and may use an earlier address."
            fix = f"Restart them: `{kubectl(user.subject, 'rollout restart')}`."
            remedies = [RestartReader(user, Move(copy, copy.address))]
            yield Finding("addon-not-restarted", WARNING, user.subject, cause, fix, remedies=remedies)


def _in_calicos_configmap(namespace: str, reader: str, to: Address) -> list[FixStep]:
    literals = (f"--from-literal={setting}" for setting in service_variables(to))
    create = shlex.join(["kubectl", "-n", namespace, "create", "configmap", _CALICO_CONFIG, *literals])
    command = f"{create} --dry-run=client -o yaml | kubectl apply -f -"
    return [FixStep(f"Put it in ConfigMap/{namespace}/{_CALICO_CONFIG}.", command), restart(reader)]


def _own_address(cluster: Cluster, addon: str, agent: Object, to: Address) -> list[FixStep]:
    owned = owner(cluster, agent)
    if addon == "calico" and owned and owned.tool == OPERATOR:
        return _in_calicos_configmap("tigera-operator", "Deployment/tigera-operator/tigera-operator", to)
    if agent.takes_environment_from(_CALICO_CONFIG):
        return _in_calicos_configmap(agent.namespace, agent.subject, to)
    # Cilium's agent waits for its operator, which has no Service either.
    operators = workloads(cluster, DEPLOYMENT, "cilium-operator") if addon == "cilium" else []
    steps = [
        FixStep(f"Set it on {user.subject}.", kubectl(user.subject, "set env", *service_variables(to)))
        for user in (*operators, agent)
    ]
    values = _helm_values(IN_ENVIRONMENT[f"{agent.kind}/{agent.name}"], to) if owned and owned.chart else ""
    return [*steps, *(make_it_last(owned, f"set {values}") if values else make_it_last(owned))]


@rule("addon-depends-on-itself")
def network_can_start_without_itself(cluster: Cluster) -> Iterator[Finding]:
    for addon, agent in self_dependent(cluster):
        to = intent(cluster).local or intent(cluster).endpoint
        yield Finding(
            "addon-depends-on-itself",
            # Some distributions build kube-proxy into another program, which the API does not show.
            ERROR if cluster.nodes or cluster.kubeadm else WARNING,
            agent.subject,
            "It replaces kube-proxy, yet reaches the API through the `kubernetes` Service, which it must itself "
            "set up first. It cannot start on a node that has just booted.",
            f"Give it {to} as its own address." if to else "Declare the endpoint with apiwire_endpoint.",
            steps=_own_address(cluster, addon, agent, to) if to else (),
        )


@rule(TUNNEL_RULE)
def agents_reach_their_server(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for copy, address in tunnel_agents(cluster):
        if not is_reachable_from_nodes(copy, address):
            yield OutOfScope(copy.subject, f"No examined node can connect to {address} as its pods do.")
            continue
        first, to = tunnel_reach(cluster, copy.hosts[0], address), tunnel_target(cluster, copy, address)
        dead = tunnel_is_dead(cluster, copy, address)
        if not first.checked:
            yield Finding(TUNNEL_RULE, UNKNOWN, copy.subject, f"{first.worst.why}.", "Run again.", copy.hosts[:1])
        elif dead or to:
            hosts = [host for host in copy.hosts if not dead or tunnel_is_dead(cluster, copy, address, host)]
            cause = f"{first.worst.why} on these nodes." if dead else "It names the host that the cluster is leaving."
            fix = f"Set it to {to}." if to else "Start the konnectivity server, and serve its port on that address."
            finding = Finding(
                TUNNEL_RULE, ERROR, copy.subject, cause, fix, hosts, str(to) if to else None, copy.written
            )
            # If it answers on some nodes, the fault lies with the others and not with the address.
            if to and len(hosts) == len(copy.hosts):
                finding = _lasting(cluster, copy, to, replace(finding, remedies=[MoveTunnel(copy, to)]))
            yield finding
