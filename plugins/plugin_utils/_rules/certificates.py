"""Certificates that have ended or will, that do not match their key, or that are not the one in use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import lru_cache

from .._certificates.x509 import Certificate, issued_by, show_day, show_time
from .._cluster import pki
from .._cluster.cluster import Cluster
from .._cluster.node import Node
from .._cluster.pki import EXPIRED, EXPIRING, Leaf
from .._steps.model import Remedy
from .._steps.renew import AwaitLoad, CertifyKey, Renew, key_on_disk, why_not_renew
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, rule

_AUTHORITY_FLAGS = ("client-ca-file", "requestheader-client-ca-file", "etcd-cafile")
_KUBEADM_RENEWS = frozenset(
    {"apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "front-proxy-client"}
    | {"etcd-server", "etcd-peer", "etcd-healthcheck-client"}
    | {"admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf"}
)
# An API server reads its certificate again every minute, whether or not it was told of a change.
_RESYNC = 90


def _ends(rule_id: str, certificate: Certificate) -> str:
    # The day alone, since nodes that joined minutes apart have one cause.
    return f"{'expired' if rule_id == EXPIRED else 'expires'} on {show_day(certificate.not_after)}"


def _bundles(node: Node) -> Iterator[tuple[str, tuple[Certificate, ...]]]:
    paths = [*map(node.api_server_flags.get, _AUTHORITY_FLAGS), pki.etcd_flags(node).get("trusted-ca-file")]
    yield from ((path, node.certificates[path]) for path in paths if path and path in node.certificates)
    for client in node.clients.values():
        if client.name not in ("root", "bootstrap-kubelet", "discovery") and client.authority:
            yield client.path, client.authority


@lru_cache(maxsize=256)
def _in_use(bundle: tuple[Certificate, ...], signed: tuple[Certificate, ...]) -> Certificate:
    """A bundle may keep an old CA, or an old copy of the present one. What counts is the best that signed something."""
    issuers = [one for one in bundle if any(issued_by(leaf, one) for leaf in signed)]
    return max(issuers or bundle, key=lambda one: one.not_after)


@rule(Layer.CERTIFICATE, "ca-expired", "ca-expiring")
def authorities_last(cluster: Cluster) -> Iterator[Finding]:
    signed = tuple(leaf.certificate for node in cluster.control_plane for leaf in pki.leaves(cluster)[node.name])
    first_seen: dict[Certificate, str] = {}
    for node in cluster.nodes.values():
        found = [(path, _in_use(bundle, (*signed, *cluster.intermediates))) for path, bundle in _bundles(node)]
        chain = node.certificates.get(node.serving_path or "", ())
        found += [(node.serving_path or "", one) for one in chain[1:] if issued_by(chain[0], one)]
        for path, authority in found:
            if rule_id := pki.expiry(cluster, authority):
                yield Finding(
                    rule_id.replace("certificate", "ca"),
                    ERROR if rule_id == EXPIRED else WARNING,
                    first_seen.setdefault(authority, path),
                    f"The CA {authority.common_name} {_ends(rule_id, authority)}. Nothing that it signed outlasts it.",
                    "Issue the CA's certificate again with the same key and subject, put it in every file and "
                    "ConfigMap that holds the old one, and restart their readers. Then `repair` renews the rest.",
                    [node.name],
                )


def _by_hand(cluster: Cluster, leaf: Leaf) -> str:
    if pki.is_from_kubespray_script(cluster, leaf):
        return (
            "Run kubespray's cluster.yml, which issues etcd's certificates again with the key on the first etcd host, "
            "unless force_etcd_cert_refresh is false."
        )
    if leaf.owner == "root":
        return "Replace it with a current kubeconfig, such as a copy of admin.conf."
    if leaf.owner == "kubelet":
        return (
            "Join the node again, or put a bootstrap-kubelet.conf with a new token beside kubelet.conf and restart "
            "the kubelet."
        )
    directory, name = os.path.split(leaf.path)
    name = name.removesuffix(".crt")
    name = f"etcd-{name}" if os.path.basename(directory) == "etcd" else name
    restart = f", and restart the {leaf.owner}" if leaf.owner in ("controller-manager", "scheduler") else ""
    if name not in _KUBEADM_RENEWS:
        return f"Have its CA issue it again{restart}."
    return (
        f"Have its CA issue it again{restart}. With kubeadm, that is `kubeadm certs renew {name}`, or "
        "`kubeadm certs generate-csr` for an external CA."
    )


@rule(Layer.CERTIFICATE, EXPIRED, EXPIRING, "certificate-not-yet-valid")
def certificates_last(cluster: Cluster) -> Iterator[Finding]:
    owner = cluster.context.declared.owner
    for host, leaves in pki.leaves(cluster).items():
        for leaf in leaves:
            if rule_id := pki.leaf_expiry(cluster, leaf):
                fix, remedies = "Renew it.", [Renew(host)]
                if owner:
                    fix, remedies = f"Have the installer issue it again: `{owner['apply']}`.", []
                elif why := why_not_renew(cluster, leaf):
                    fix, remedies = f"It cannot be renewed from here: {why}. {_by_hand(cluster, leaf)}", []
                cause = f"The certificate of {leaf.owner} {_ends(rule_id, leaf.certificate)}."
                severity = ERROR if rule_id == EXPIRED else WARNING
                yield Finding(rule_id, severity, leaf.path, cause, fix, [host], remedies=remedies)
            elif pki.is_out_of_date(cluster, leaf.certificate):
                cause = f"The certificate of {leaf.owner} is not valid before {show_time(leaf.certificate.not_before)}."
                fix = f"Correct the clocks. If they are right, its signer's was not. {_by_hand(cluster, leaf)}"
                yield Finding("certificate-not-yet-valid", ERROR, leaf.path, cause, fix, [host])


@rule(Layer.CERTIFICATE, "certificate-key-mismatch")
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
            fix, remedies = f"Restore the pair from a backup. Or: {_by_hand(cluster, leaf)}", list[Remedy]()
            by, public_key = pki.signer(cluster, leaf), key_on_disk(cluster, leaf)
            if by and public_key and not cluster.context.declared.owner:
                fix, remedies = "Issue the certificate again, for that key.", [CertifyKey(leaf, by, public_key)]
            yield Finding("certificate-key-mismatch", ERROR, leaf.path, cause, fix, [host], remedies=remedies)


@rule(Layer.CERTIFICATE, "certificate-not-served")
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
