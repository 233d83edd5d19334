"""Certificates with the wrong dates, key or SANs, and clients with another CA."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._layout import HOME_CLIENTS
from ..._base.address import covers
from ..._base.rounds import API, CONTROLLER
from ..._base.x509 import Certificate, share_a_ca, show_day, show_time, trusted
from ..._cluster.cluster import Cluster
from ..._cluster.intent import intent
from ..._cluster.servers import absent_nodes
from ..._repair.model import Phase, Remedy
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, rule
from ..processes.collect import LEADERS, stale_leases
from . import pki
from .authorities import CA_EXPIRED, CA_EXPIRING
from .by_hand import by_hand
from .collect import (
    MISSING,
    NOT_ISSUED,
    RETIRED,
    canonical_sans,
    comes_by_itself,
    declared_sans,
    lacking,
    leftovers,
    needs,
)
from .pki import EXPIRED, EXPIRING, Leaf, distrusting, foreign_nodes, serving
from .repair_authorities import AfterItsCa
from .repair_ca import SetAuthority, show_bundle
from .repair_expiry import AwaitLoad, CertifyKey, Renew, key_on_disk, why_not_renew
from .repair_sans import ChangeSan, RecordSan, Reissue, WriteCsr, exchange

# An API server reads its certificate again every minute, whether or not it was told of a change.
_RESYNC = 90
SEVERAL_CLUSTERS = "several-clusters"


def _ends(rule_id: str, certificate: Certificate) -> str:
    # The day alone, since nodes that joined minutes apart have one cause.
    return f"{'expired' if rule_id == EXPIRED else 'expires'} on {show_day(certificate.not_after)}"


def _expiry(cluster: Cluster, leaf: Leaf, rule_id: str) -> Finding:
    cause = f"The certificate of {leaf.owner} {_ends(rule_id, leaf.certificate)}."
    severity = ERROR if rule_id == EXPIRED and leaf.is_needed else WARNING
    # Certificates that were issued together end together, and one action renews them all.
    finding = Finding(rule_id, severity, leaf.path, cause, "", [leaf.host], same_cause=rule_id)
    if owner := cluster.context.declared.owner:
        return replace(finding, fix=f"Have the installer issue it again: `{owner['apply']}`.")
    if not (why := why_not_renew(cluster, leaf)):
        remedies = [Renew(leaf.host), AfterItsCa()] if rule_id == EXPIRING else [Renew(leaf.host)]
        return replace(finding, fix="Renew each, with the key that it has.", remedies=remedies)
    fix, by = f"It cannot be renewed from here: {why}.", pki.signer(cluster, leaf)
    if by and by.certificate.not_after <= max(leaf.certificate.not_after, pki.clock(cluster)):
        caused_by = [CA_EXPIRED] if rule_id == EXPIRED else [CA_EXPIRED, CA_EXPIRING]
        return replace(finding, fix=f"{fix} Renew the CA first.", caused_by=caused_by)
    advice, steps = by_hand(cluster, leaf)
    return replace(finding, fix=f"{fix} {advice}", steps=steps)


@rule(EXPIRED, EXPIRING, "certificate-not-yet-valid")
def certificates_last(cluster: Cluster) -> Iterator[Finding]:
    for host, leaves in pki.leaves(cluster).items():
        for leaf in leaves:
            if rule_id := pki.leaf_expiry(cluster, leaf):
                yield _expiry(cluster, leaf, rule_id)
            elif pki.is_out_of_date(cluster, leaf.certificate):
                cause = f"The certificate of {leaf.owner} is not valid before {show_time(leaf.certificate.not_before)}."
                advice, steps = by_hand(cluster, leaf)
                fix = f"Correct the clocks. If they are right, its signer's was not. {advice}"
                yield Finding("certificate-not-yet-valid", ERROR, leaf.path, cause, fix, [host], steps=steps)


@rule("certificate-key-mismatch")
def keys_match(cluster: Cluster) -> Iterator[Finding]:
    for host, leaves in pki.leaves(cluster).items():
        for leaf in leaves:
            if not (fault := pki.key_fault(cluster, leaf)):
                continue
            key = pki.about(cluster, leaf).get("key_path", leaf.path)
            if fault == "unreadable":
                cause = f"{key} cannot be read, so it is not known whether it belongs to this certificate."
                yield Finding("certificate-key-mismatch", UNKNOWN, leaf.path, cause, "Run as root.", [host])
                continue
            state = "is missing" if fault == "missing" else "is not the key of this certificate"
            cause = f"The key in {key} {state}, so {leaf.owner} fails when it next loads them."
            advice, steps = by_hand(cluster, leaf)
            fix, remedies = f"Restore the pair from a backup. Or: {advice}", list[Remedy]()
            by, public_key = pki.signer(cluster, leaf), key_on_disk(cluster, leaf)
            if by and public_key and not cluster.context.declared.owner:
                fix, remedies = "Issue the certificate again, for that key.", [CertifyKey(leaf, by, public_key)]
                steps = []
            yield Finding(
                "certificate-key-mismatch", ERROR, leaf.path, cause, fix, [host], remedies=remedies, steps=steps
            )


@rule("certificate-not-served")
def disk_is_what_is_served(cluster: Cluster) -> Iterator[Finding]:
    for host, leaf in pki.serving(cluster).items():
        node = cluster.nodes[host]
        served = cluster.served(node)
        # A pair that does not match is never loaded, and with SNI certificates another may rightly answer.
        if (
            served in (None, leaf.certificate)
            or pki.key_fault(cluster, leaf)
            or "tls-sni-cert-key" in node.api_server_flags
        ):
            continue
        cause = "The API server serves another certificate than the one in this file."
        fix, remedies = "Restart the API server, once you are sure that the file is the right one.", []
        if node.survey["time"] - float(pki.about(cluster, leaf)["changed"]) < _RESYNC:
            fix, remedies = "The file has only just changed. Wait a minute for it to be loaded.", [AwaitLoad(leaf)]
        yield Finding("certificate-not-served", ERROR, leaf.path, cause, fix, [host], remedies=remedies)


def _san_fix(cluster: Cluster, san: str, hosts: list[str], phase: Phase) -> tuple[str, list[Remedy]]:
    change = f"Add {san} to" if phase is Phase.WIDEN else f"Take {san} out of"
    if owner := cluster.context.declared.owner:
        return f"{change} {owner['names_setting']}, and run `{owner['apply']}`.", []
    fix = f"{change} the API server's certificate and kubeadm's certSANs."
    setting = cluster.installed_by.sans_setting
    if phase is Phase.WIDEN and comes_by_itself(cluster, san):
        fix = f"{change} the API server's certificate."
    elif setting and (phase is Phase.NARROW or not needs(cluster)[san].clients):
        fix += f" Do the same with {setting}, or {cluster.installer}'s next run undoes it."
    return fix, [ChangeSan(san, phase), *(Reissue(host, phase) for host in hosts)]


def _is_a_guess(cluster: Cluster, san: str) -> bool:
    """The SAN of a recorded endpoint that leads nowhere. The record is the fault, and has its own finding."""
    meant = intent(cluster)
    if not meant.candidates or not meant.endpoint or san != meant.endpoint.host:
        return False
    return not any(cluster.reach(host, meant.endpoint).partly_ours for host in cluster.nodes)


@rule(MISSING, NOT_ISSUED)
def certificates_have_their_sans(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for san, hosts in lacking(cluster).items():
        if not _is_a_guess(cluster, san):
            need = needs(cluster)[san]
            cause = f"{need.why} {san}, but the API server's certificate on these nodes has no SAN for it."
            fix, remedies = _san_fix(cluster, san, hosts, Phase.WIDEN)
            yield Finding(need.rule, ERROR, san, cause, fix, hosts, expected=san, remedies=remedies)
    if left_out := [node.name for node in absent_nodes(cluster) if node.control_plane]:
        yield OutOfScope("the API server's certificate", "These control-plane nodes were not examined.", left_out)


@rule(RETIRED)
def retired_sans_are_gone(cluster: Cluster) -> Iterator[Finding]:
    for san, hosts in leftovers(cluster).items():
        holder = "the API server's certificate on these nodes" if hosts else "kubeadm's certSANs"
        cause = f"apiwire_retire_sans lists {san}, but {holder} still has it."
        fix, remedies = _san_fix(cluster, san, hosts, Phase.NARROW)
        yield Finding(RETIRED, ERROR, san, cause, fix, hosts, found=san, remedies=remedies)


@rule("certificate-request-missing")
def external_ca_has_its_csr(cluster: Cluster) -> Iterator[Finding]:
    for host in () if cluster.context.declared.owner else serving(cluster):
        external = exchange(cluster, host)
        if external and external.waiting() and not external.is_requested:
            cause = "The certificate's SANs must change, no node has the CA's key, and no CSR has been written."
            fix, remedies = "Write the CSR, for the CA to sign.", [WriteCsr(host)]
            finding = Finding("certificate-request-missing", ERROR, external.request_path, cause, fix, [host])
            yield replace(finding, remedies=remedies, caused_by=[MISSING, NOT_ISSUED, RETIRED])


@rule("certificate-name-unrecorded")
def declared_sans_are_recorded(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.kubeadm:
        return
    recorded = [*canonical_sans(cluster.kubeadm.cert_sans), *(address.host for address in cluster.api_servers)]
    recorded += [address.host for address in filter(None, [intent(cluster).recorded])]
    for san in declared_sans(cluster):
        if san not in lacking(cluster) and not covers(recorded, san):
            yield Finding(
                "certificate-name-unrecorded",
                WARNING,
                "ConfigMap/kube-system/kubeadm-config",
                f"certSANs lacks {san}, so a control-plane node that joins later will lack it too.",
                f"Add {san} to apiServer.certSANs.",
                expected=san,
                remedies=[RecordSan(san)],
            )


@rule("kubeconfig-ca", "cluster-info-ca")
def kubeconfigs_trust_this_cluster(cluster: Cluster) -> Iterator[Finding]:
    expected = show_bundle(cluster.authority)
    for copy, bundle in distrusting(cluster).items():
        if copy.edit_target.place in foreign_nodes(cluster):
            continue
        rule_id, hosts, remedies = "cluster-info-ca", [], [SetAuthority(copy, bundle)]
        cause = "Its CA did not sign the API servers' certificates, so the next join fails."
        fix = "Put this cluster's ca.crt in its certificate-authority-data."
        if copy.edit_target.place != API:
            rule_id, hosts, node = "kubeconfig-ca", list(copy.hosts), cluster.nodes[copy.hosts[0]]
            cause, own = "Its CA did not sign the API servers' certificates.", node.clients[copy.client].certificate
            if (process := node.process(copy.client)) and process["started"] < node.files[copy.subject]["changed"]:
                cause += f" The running {copy.client} has not loaded this file, and will fail at its next restart."
            if own and not trusted(own, cluster.authority, cluster.intermediates):
                cause, remedies = "Both its CA and its client certificate belong to another cluster.", []
                fix = "Take this host out of the inventory, or run `kubeadm reset` on it and join it to this cluster."
        yield Finding(rule_id, ERROR, copy.subject, cause, fix, hosts, expected, show_bundle(bundle), remedies)
    for node in cluster.nodes.values():
        for home in filter(None, map(node.clients.get, HOME_CLIENTS)):
            # It may be for any cluster, unless it names this one's endpoint.
            if home.address != intent(cluster).endpoint or not (home.authority and cluster.authority):
                continue
            if not share_a_ca(home.authority, cluster.authority) and not home.config.proxy_url:
                cause = "It names this cluster's endpoint with another CA, as when the cluster was built again."
                fix = f"Replace it with {node.survey['directory']}/admin.conf from a control-plane node."
                found = show_bundle(home.authority)
                yield Finding("kubeconfig-ca", WARNING, home.path, cause, fix, [node.name], expected, found)


@rule("cluster-info-signatures")
def cluster_info_is_signed(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    configmap, via = cluster.configmap("cluster-info"), cluster.snapshot.api.get("via")
    if not configmap or not via:
        return
    if via == CONTROLLER or not cluster.runs_controller_manager:
        why = "Checking them takes the bootstrap tokens, and a control-plane node with a controller manager."
        yield OutOfScope("cluster-info's signatures", why)
        return
    reading = cluster.reading(via, "signatures") or {"error": "they were not read"}
    if "error" in reading:
        cause = f"Its signatures could not be checked: {reading['error']}"
        yield Finding("cluster-info-signatures", UNKNOWN, configmap.subject, cause, "Run again once the API answers.")
    # With no leader, that is the finding.
    elif reading["unsigned"] and "kube-controller-manager" not in stale_leases(cluster).get(LEADERS, ()):
        cause = f"It has no valid signature for {reading['unsigned']} bootstrap token(s), so a join with one fails."
        fix = "Check that a controller manager leads, and that its --controllers flag includes bootstrapsigner."
        yield Finding("cluster-info-signatures", ERROR, configmap.subject, cause, fix)


@rule(SEVERAL_CLUSTERS)
def nodes_are_of_one_cluster(cluster: Cluster) -> Iterator[Finding]:
    if hosts := foreign_nodes(cluster):
        cause = "These nodes have joined another cluster than the rest, so nothing is repaired in this run."
        fix = "Run on one cluster at a time, with --limit. If they belong to this one, `kubeadm reset` and join them."
        yield Finding(SEVERAL_CLUSTERS, ERROR, "inventory", cause, fix, list(hosts))
