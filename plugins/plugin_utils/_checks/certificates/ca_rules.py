"""CAs that are running out, and whoever still holds the old certificate of one that was renewed."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....module_utils._root_ca import ROOT_CA, EarlierWorkload
from ..._base.rounds import CONTROLLER
from ..._base.text import counted, some
from ..._base.x509 import Certificate, show_day, trusted
from ..._cluster.cluster import Cluster
from ..._formats.kubeconfig import embed
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep, OutOfScope, rule
from ..processes.collect import LEADERS, stale_leases
from . import pki
from .authorities import (
    CA_EXPIRED,
    CA_EXPIRING,
    READING,
    Authority,
    authorities,
    best_of,
    bundle_in,
    ca_expiry,
    has_better,
    holder_at,
    hosts_of,
    is_asked_for,
    newest,
    own_signer,
    subjects,
)
from .ca_readers import (
    ROOT_CA_SUBJECT,
    behind,
    former_end,
    held_until,
    is_kube_proxy,
    pods_held_until,
    published,
    refusing,
    stale_proxies,
    stale_readers,
    stale_workloads,
    workloads_reading,
)
from .ca_restarts import describe, in_order
from .external_ca import RequestRenewal, external_cas
from .repair_authorities import (
    NOT_LOADED,
    PROXY_SUBJECT,
    NeedsNewPods,
    RenewAuthorities,
    is_examined,
    subject_of,
)
from .repair_ca import show_bundle

POD_CA, WORKLOAD_CA = "pod-ca-stale", "workload-ca-stale"
_PUBLISH = (
    "Restart the controller managers: the leader publishes what its --root-ca-file held when it started. "
    "Their --controllers must leave the root CA's publisher on."
)


def _ends(cluster: Cluster, end: float) -> str:
    return f"{'expired' if end < pki.clock(cluster) else 'expires'} on {show_day(end)}"


def _ending(cluster: Cluster, authority: Authority, held: Certificate, rule_id: str) -> Finding:
    """The finding about one of a CA's certificates, without its hosts."""
    places, best = subjects(cluster)[held], newest(cluster)[authority]
    cause = f"The CA {held.common_name} {_ends(cluster, held.not_after)}. Nothing that it signed outlasts it."
    cause += f" It is in {some(places)}." if len(places) > 1 else ""
    finding = Finding(rule_id, ERROR if rule_id == CA_EXPIRED else WARNING, places[0], cause, "", same_cause=rule_id)
    remedies = [RenewAuthorities()] if is_examined(cluster) else []
    spread = "in every file and ConfigMap that holds the old one, and restart their readers."
    if owner := cluster.context.declared.owner:
        return replace(finding, fix=f"Have the installer replace it, and run `{owner['apply']}`.")
    if has_better(cluster, authority, held):
        fix = f"It has been issued again, until {show_day(best.not_after)}. Put that certificate {spread}"
        return replace(finding, fix=fix, remedies=remedies)
    finding = replace(finding, opt_in=not is_asked_for(cluster, rule_id))
    if own_signer(cluster, authority):
        fix = f"Sign each such CA again with the same key, put it {spread}"
        return replace(finding, fix=fix, remedies=remedies)
    if not (external := external_cas(cluster).get(authority)):
        return replace(finding, fix="No control-plane node of this run has this CA. Run again with all of them.")
    signed, refusal = external.answer()
    if signed:
        return replace(
            finding, fix=f"Put the certificate in {external.exchange.answer_path} {spread}", remedies=remedies
        )
    why = "It is an intermediate CA" if external.key_path else "No host of this run has its key"
    fix = f"{why}, so have it issued again with the same key and subject." + (f" {refusal}." if refusal else "")
    request = [RequestRenewal(authority.identity)] if external.key_path and not external.exchange.is_requested else []
    steps = list(external.steps(cluster.context.command("repair", also_repair=rule_id)))
    return replace(finding, fix=fix, steps=steps, remedies=request if remedies else [])


@rule(CA_EXPIRED, CA_EXPIRING)
def authorities_last(cluster: Cluster) -> Iterator[Finding]:
    findings: dict[Certificate, Finding] = {}
    for authority in authorities(cluster).values():
        for holder, held in authority.held.items():
            if not holder.is_left_over and (rule_id := ca_expiry(cluster, held)):
                if held not in findings:
                    findings[held] = _ending(cluster, authority, held, rule_id)
                yield replace(findings[held], hosts=hosts_of(holder))


def _give_to_operator(cluster: Cluster, bundle: str) -> FixStep:
    settings = cluster.settings
    kubectl = f"KUBECONFIG={shlex.quote(settings.kubeconfig)} kubectl" if settings.kubeconfig else "kubectl"
    context = f" --context={shlex.quote(settings.context)}" if settings.context else ""
    name = f"$({kubectl} config view --minify{context} -o 'jsonpath={{.clusters[0].name}}')"
    command = f'{kubectl} config set "clusters.{name}.certificate-authority-data" {embed(bundle)}'
    return FixStep("On the controller, put the new certificate in it.", command)


@rule(CA_EXPIRED, CA_EXPIRING)
def operator_has_the_renewed_ca(cluster: Cluster) -> Iterator[Finding]:
    bundle = bundle_in((cluster.reading(CONTROLLER, "operator") or {}).get("authority"))
    for authority, best in newest(cluster).items():
        held = best_of(bundle, authority.identity)
        if held and (rule_id := ca_expiry(cluster, held)) and has_better(cluster, authority, held):
            yield Finding(
                rule_id,
                ERROR if rule_id == CA_EXPIRED else WARNING,
                "apiwire_kubeconfig",
                f"It has the old certificate of the CA {held.common_name}, which {_ends(cluster, held.not_after)}.",
                "Give it the renewed one. Its credential stays as it is.",
                steps=[_give_to_operator(cluster, "".join((best if ca == held else ca).pem for ca in bundle))],
            )


def _old_one(cluster: Cluster, end: float | None) -> str:
    return f"the old certificate, which {_ends(cluster, end)}" if end else "the old certificate"


def _not_loaded(cluster: Cluster, subject: str, cause: str, fix: str, end: float | None) -> Finding:
    """It can wait while the old certificate is known to be good, unless this run is to renew the CA."""
    can_wait = end and end > pki.clock(cluster) and not is_asked_for(cluster, CA_EXPIRED)
    remedies = [RenewAuthorities()] if is_examined(cluster) else []
    severity = WARNING if can_wait else ERROR
    return Finding(NOT_LOADED, severity, subject, cause, fix, remedies=remedies, same_cause=NOT_LOADED)


@rule(NOT_LOADED)
def processes_hold_the_present_ca(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for authority, stale in stale_readers(cluster).items():
        names, end = ", ".join(dict.fromkeys(map(describe, in_order(stale)))), held_until(cluster, authority)
        cause = (
            f"The CA {newest(cluster)[authority].common_name} was issued again after these started: {names}. "
            f"They hold {_old_one(cluster, end)}."
        )
        if authority in behind(cluster):
            cause += f" So that is what {ROOT_CA} gives to pods."
        if any(reader in refusing(cluster) for reader in stale):
            cause += " etcd refuses every new connection."
        finding = _not_loaded(cluster, subject_of(authority), cause, "Restart whatever holds an old CA.", end)
        yield replace(finding, hosts=list(dict.fromkeys(reader.host for reader in stale)))
    if hosts := stale_proxies(cluster):
        end = pods_held_until(cluster)
        cause = f"kube-proxy started before {ROOT_CA} had the renewed CA. It holds {_old_one(cluster, end)}."
        finding = _not_loaded(cluster, PROXY_SUBJECT, cause, "Replace its pods.", end)
        remedies = [NeedsNewPods(), *finding.remedies] if finding.remedies else []
        # While the ConfigMap is behind, that is the fault.
        if not behind(cluster):
            yield replace(finding, hosts=hosts, remedies=remedies)
    for host in cluster.nodes:
        if (taken := cluster.reading(host, READING)) is None:
            yield OutOfScope("the kubelet's client CA", "The snapshot is from a release that did not read it.", [host])
        elif "error" in taken:
            cause = f"The CA's files on these nodes could not be listed: {taken['error']}"
            yield Finding(NOT_LOADED, UNKNOWN, "CA", cause, "Run again.", [host])


def _why_not_published(cluster: Cluster, authority: Authority, given: Certificate) -> list[str]:
    """The rule that has the cause, if any has."""
    if any(reader.name == "controller-manager" for reader in stale_readers(cluster).get(authority, ())):
        return [NOT_LOADED]
    if any(held == given and holder.place in cluster.nodes for holder, held in authority.held.items()):
        return [ca_expiry(cluster, given) or CA_EXPIRING]
    return ["leader-lease-stale"] if "kube-controller-manager" in stale_leases(cluster).get(LEADERS, ()) else []


@rule(POD_CA)
def pods_are_given_the_present_ca(cluster: Cluster) -> Iterator[Finding]:
    for authority, given in behind(cluster).items():
        severity = ERROR if ca_expiry(cluster, given) == CA_EXPIRED else WARNING
        cause = f"It gives pods the old certificate of the CA, which {_ends(cluster, given.not_after)}."
        remedies = [RenewAuthorities()] if is_examined(cluster) else []
        caused_by = _why_not_published(cluster, authority, given)
        yield Finding(POD_CA, severity, ROOT_CA_SUBJECT, cause, _PUBLISH, remedies=remedies, caused_by=caused_by)


def _verifies_servers(cluster: Cluster, bundle: Sequence[Certificate]) -> bool:
    # With SNI certificates, pods may be meant to meet another than the usual one.
    if any("tls-sni-cert-key" in node.api_server_flags for node in cluster.control_plane):
        return True
    return all(trusted(leaf, bundle, cluster.intermediates) for leaf in pki.server_certificates(cluster))


def _wrong_root_ca_files(cluster: Cluster) -> Iterator[Finding]:
    for node in cluster.control_plane:
        process = node.process("controller-manager")
        holder = holder_at(cluster, node.name, process["flags"].get("root-ca-file")) if process else None
        if holder and not _verifies_servers(cluster, holder.bundle):
            cause = (
                "It is the controller manager's --root-ca-file, and has no CA that signed the API servers' "
                "certificates. Pods are given it while one of these nodes leads, and then fail TLS."
            )
            fix = "Put the cluster's CA in that file, or have the flag name one that has it. Then restart them."
            expected, found = show_bundle(cluster.authority), show_bundle(holder.bundle)
            yield Finding(POD_CA, ERROR, holder.subject, cause, fix, [node.name], expected, found)


@rule(POD_CA)
def pods_are_given_this_clusters_ca(cluster: Cluster) -> Iterator[Finding]:
    yield from (wrong_files := list(_wrong_root_ca_files(cluster)))
    bundle = published(cluster)
    if bundle is not None and not wrong_files and not _verifies_servers(cluster, bundle):
        cause = "It gives pods no CA that signed the API servers' certificates."
        expected, found = show_bundle(cluster.authority), show_bundle(bundle)
        yield Finding(POD_CA, ERROR, ROOT_CA_SUBJECT, cause, _PUBLISH, expected=expected, found=found)


def _restart_workload(workload: EarlierWorkload) -> FixStep:
    namespace, kind, name = workload["namespace"], workload["kind"], workload["name"]
    if kind == "Pod":
        return FixStep(f"Replace the pod {namespace}/{name}, which no rollout restarts.")
    command = shlex.join(["kubectl", "rollout", "restart", "-n", namespace, f"{kind.lower()}/{name}"])
    return FixStep(f"Restart the {kind} {namespace}/{name}.", command)


@rule(WORKLOAD_CA)
def workloads_have_the_renewed_ca(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    end = former_end(cluster)
    if workloads := [workload for workload in stale_workloads(cluster) if not is_kube_proxy(workload)]:
        names = [f"{workload['kind']}/{workload['namespace']}/{workload['name']}" for workload in workloads]
        yield Finding(
            WORKLOAD_CA,
            WARNING,
            ROOT_CA_SUBJECT,
            f"The pods of {counted(len(names), 'workload')} started before it had the renewed CA. Most clients read it "
            f"once, so those that use the API still hold {_old_one(cluster, end)}.",
            "Restart those that use the API.",
            found=some(names),
            steps=list(map(_restart_workload, workloads)),
        )
    if end and end > pki.clock(cluster):
        why = f"Those from before the CA's renewal work until {show_day(end)}. Give each the new ca.crt."
        yield OutOfScope("kubeconfigs outside the nodes", why)
    if error := (workloads_reading(cluster) or {}).get("error"):
        yield OutOfScope("workloads that hold an old CA", f"They could not be listed: {error}")
