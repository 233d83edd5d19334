"""The names in the API server's certificate."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import covers
from .._cluster.cluster import Cluster
from .._cluster.coverage import absent_nodes
from .._cluster.intent import intent
from .._cluster.names import MISSING, NOT_ISSUED, canonical_names, declared_names, lacking, needs
from .._cluster.pki import serving
from .._cluster.retired import RETIRED, leftovers
from .._steps.model import Phase, Remedy
from .._steps.names import ChangeName, RecordName, Reissue, WriteRequest, exchange
from ._model import ERROR, WARNING, Finding, Layer, OutOfScope, rule


def _mending(cluster: Cluster, name: str, hosts: list[str], phase: Phase) -> tuple[str, list[Remedy]]:
    change = f"Add {name} to" if phase is Phase.WIDEN else f"Take {name} out of"
    if owner := cluster.context.declared.owner:
        return f"{change} {owner['names_setting']}, and run `{owner['apply']}`.", []
    fix = f"{change} the API server's certificate and kubeadm's certSANs."
    if cluster.installer == "kubespray" and (phase is Phase.NARROW or not needs(cluster)[name].dialled):
        fix += " Do the same with supplementary_addresses_in_ssl_keys, or kubespray's next run undoes it."
    return fix, [ChangeName(name, phase), *(Reissue(host, phase) for host in hosts)]


def _is_a_guess(cluster: Cluster, name: str) -> bool:
    """The name of a recorded endpoint that leads nowhere. The record is the fault, and has its own finding."""
    meant = intent(cluster)
    if not meant.candidates or not meant.endpoint or name != meant.endpoint.host:
        return False
    return not any(cluster.reach(host, meant.endpoint).partly_ours for host in cluster.nodes)


@rule(Layer.CERTIFICATE, MISSING, NOT_ISSUED)
def certificates_have_their_names(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for name, hosts in lacking(cluster).items():
        if not _is_a_guess(cluster, name):
            need = needs(cluster)[name]
            cause = f"{need.why} {name}, but the API server's certificate on these nodes is not valid for that name."
            fix, remedies = _mending(cluster, name, hosts, Phase.WIDEN)
            yield Finding(need.rule, ERROR, name, cause, fix, hosts, expected=name, remedies=remedies)
    if left_out := [one.name for one in absent_nodes(cluster) if one.control_plane]:
        yield OutOfScope("the API server's certificate", "These control-plane nodes were not examined.", left_out)


@rule(Layer.CERTIFICATE, RETIRED)
def retired_names_are_gone(cluster: Cluster) -> Iterator[Finding]:
    for name, hosts in leftovers(cluster).items():
        holder = "the API server's certificate on these nodes" if hosts else "kubeadm's certSANs"
        cause = f"apiwire_retire_sans names {name}, but {holder} still has it."
        fix, remedies = _mending(cluster, name, hosts, Phase.NARROW)
        yield Finding(RETIRED, ERROR, name, cause, fix, hosts, found=name, remedies=remedies)


@rule(Layer.CERTIFICATE, "certificate-request-missing")
def external_authority_was_asked(cluster: Cluster) -> Iterator[Finding]:
    for host in () if cluster.context.declared.owner else serving(cluster):
        external = exchange(cluster, host)
        if external and external.waiting() and not external.is_requested:
            cause = "The certificate's names must change, no node has the CA's key, and no request has been written."
            fix, remedies = "Write the request, for the CA to sign.", [WriteRequest(host)]
            yield Finding(
                "certificate-request-missing", ERROR, external.request_path, cause, fix, [host], remedies=remedies
            )


@rule(Layer.CERTIFICATE, "certificate-name-unrecorded")
def declared_names_are_recorded(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.kubeadm:
        return
    recorded = [*canonical_names(cluster.kubeadm.cert_sans), *(address.host for address in cluster.api_servers)]
    recorded += [address.host for address in filter(None, [intent(cluster).recorded])]
    for name in declared_names(cluster):
        if name not in lacking(cluster) and not covers(recorded, name):
            yield Finding(
                "certificate-name-unrecorded",
                WARNING,
                "ConfigMap/kube-system/kubeadm-config",
                f"certSANs lacks {name}, so a control-plane node that joins later will lack it too.",
                f"Add {name} to apiServer.certSANs.",
                expected=name,
                remedies=[RecordName(name)],
            )
