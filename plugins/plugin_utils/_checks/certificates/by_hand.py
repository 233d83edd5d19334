"""How the operator issues a certificate again, where `repair` does not."""

from __future__ import annotations

import os
from shlex import quote

from ....module_utils._layout import HOME_CLIENTS
from ..._base.tbs_certificate import DAY
from ..._cluster.cluster import Cluster
from ..finding import FixStep
from . import pki
from .pki import Leaf

_KUBEADM_RENEWS = frozenset(
    {"apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "front-proxy-client"}
    | {"etcd-server", "etcd-peer", "etcd-healthcheck-client"}
    | {"admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf"}
)
_CERTIFICATE = "client-certificate-data: "


def _with_kubeadm(leaf: Leaf, by: pki.Signer) -> list[FixStep]:
    directory, name = os.path.split(leaf.path)
    name, certificates = name.removesuffix(".crt"), os.path.dirname(by.key_path)
    if os.path.basename(directory) == "etcd":
        name = f"etcd-{name}"
    if name not in _KUBEADM_RENEWS or by.host != leaf.host:
        return []
    command = f"kubeadm certs renew {name} --cert-dir {quote(certificates.removesuffix('/etcd'))}"
    return [FixStep("On each of these nodes, issue a new pair.", command)]


def _with_external_ca(cluster: Cluster, leaf: Leaf) -> list[FixStep]:
    """The request is made from the old certificate, so the key stays as it is."""
    path, stem = quote(leaf.path), os.path.splitext(os.path.basename(leaf.path))[0]
    old, request, new = (quote(stem + suffix) for suffix in ("-old.pem", ".csr", "-signed.pem"))
    to_request = f"openssl x509 -x509toreq -copy_extensions copy -out {request}"
    if leaf.embedded:
        take = (
            f"sed -n 's/.*{_CERTIFICATE}//p' {path} | base64 -d > {old}\n"
            f"sed -n 's/.*client-key-data: //p' {path} | base64 -d | {to_request} -in {old} -signkey /dev/stdin"
        )
        put = f'sed -i --follow-symlinks "s|{_CERTIFICATE}.*|{_CERTIFICATE}$(base64 -w0 {new})|" {path}'
    elif key := pki.about(cluster, leaf).get("key_path"):
        take = f"{to_request} -in {path} -signkey {quote(key)}"
        put = f"sed '1,/END CERTIFICATE/d' {path} >> {new} && cp {new} {path}"
    else:
        return []
    days = round(pki.lifetime(cluster, leaf) / DAY)
    sign = f"openssl x509 -req -copy_extensions copy -in {request} -CA ca.crt -CAkey ca.key -days {days} -out {new}"
    return [
        FixStep("On each of these nodes, write a certificate signing request with OpenSSL 3.", take),
        FixStep(f"Copy it to where the pair of {leaf.certificate.issuer} is, as ca.crt and ca.key, and sign it.", sign),
        FixStep("Copy the result back to its node, and put it in place.", put),
    ]


def by_hand(cluster: Cluster, leaf: Leaf) -> tuple[str, list[FixStep]]:
    """A sentence, and the steps where they can be known."""
    if renewal := pki.installer_renewal(cluster, leaf):
        return renewal, []
    if leaf.client_name in HOME_CLIENTS:
        return "Replace it with a current kubeconfig, such as a copy of admin.conf.", []
    if leaf.client_name == "kubelet":
        return (
            "Join the node again, or put a bootstrap-kubelet.conf with a new token beside kubelet.conf and restart "
            "the kubelet."
        ), []
    if by := pki.signer(cluster, leaf):
        steps = _with_kubeadm(leaf, by)
    else:
        steps = [] if pki.key_fault(cluster, leaf) else _with_external_ca(cluster, leaf)
    if leaf.client_name not in ("controller-manager", "scheduler"):
        return "Have its CA issue it again.", steps
    stop = f"crictl stop $(crictl ps -q --name kube-{leaf.client_name})"
    restart = [FixStep("Stop its container, which the kubelet starts again.", stop)] if steps else []
    return f"Have its CA issue it again, and restart the {leaf.owner}.", [*steps, *restart]
