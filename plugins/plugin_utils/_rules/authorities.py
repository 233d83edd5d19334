"""A kubeconfig with another CA, and a cluster-info that a joining node would not believe."""

from __future__ import annotations

from collections.abc import Iterator

from .._certificates.x509 import trusted
from .._cluster.authorities import distrusting, strangers
from .._cluster.cluster import Cluster
from .._cluster.intent import intent
from .._cluster.leases import LEADERS, stale_leases
from .._rounds import API, CONTROLLER
from .._steps.authority import SetAuthority, named
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, OutOfScope, rule


@rule(Layer.CERTIFICATE, "kubeconfig-ca", "cluster-info-ca")
def kubeconfigs_trust_this_cluster(cluster: Cluster) -> Iterator[Finding]:
    expected = named(cluster.authority)
    for copy, bundle in distrusting(cluster).items():
        if copy.held.place in strangers(cluster):
            continue
        name, hosts, remedies = "cluster-info-ca", [], [SetAuthority(copy, bundle)]
        cause = "Its CA did not sign the API servers' certificates, so the next join fails."
        fix = "Put this cluster's ca.crt in its certificate-authority-data."
        if copy.held.place != API:
            name, hosts, node = "kubeconfig-ca", list(copy.hosts), cluster.nodes[copy.hosts[0]]
            cause, own = "Its CA did not sign the API servers' certificates.", node.clients[copy.client].certificate
            if (process := node.process(copy.client)) and process["started"] < node.files[copy.subject]["changed"]:
                cause += f" The running {copy.client} has not loaded this file, and will fail at its next restart."
            if own and not trusted(own, cluster.authority, cluster.intermediates):
                cause, remedies = "Both its CA and its client certificate belong to another cluster.", []
                fix = "Take this host out of the inventory, or run `kubeadm reset` on it and join it to this cluster."
        yield Finding(name, ERROR, copy.subject, cause, fix, hosts, expected, named(bundle), remedies)
    # root's kubeconfig may be for any cluster, unless it names this one's endpoint.
    for node in cluster.nodes.values():
        root = node.clients.get("root")
        if not root or root.address != intent(cluster).endpoint or not (root.authority and cluster.authority):
            continue
        if set(root.authority).isdisjoint(cluster.authority) and not root.config.proxy_url:
            cause = "It names this cluster's endpoint with another CA, as when the cluster was built again."
            fix = f"Replace it with {node.survey['directory']}/admin.conf from a control-plane node."
            yield Finding("kubeconfig-ca", WARNING, root.path, cause, fix, [node.name], expected, named(root.authority))


@rule(Layer.PROCESS, "cluster-info-signatures")
def cluster_info_is_signed(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    held, via = cluster.configmap("cluster-info"), cluster.snapshot.api.get("via")
    if not held or not via:
        return
    if via == CONTROLLER or not cluster.runs_controller_manager:
        why = "Checking them takes the bootstrap tokens, and a control-plane node with a controller manager."
        yield OutOfScope("cluster-info's signatures", why)
        return
    reading = cluster.reading(via, "signatures") or {"error": "they were not read"}
    if "error" in reading:
        cause = f"Its signatures could not be checked: {reading['error']}"
        yield Finding("cluster-info-signatures", UNKNOWN, held.subject, cause, "Run again once the API answers.")
    # With no leader, that is the finding.
    elif reading["unsigned"] and "kube-controller-manager" not in stale_leases(cluster).get(LEADERS, ()):
        cause = f"It has no valid signature for {reading['unsigned']} bootstrap token(s), so a join with one fails."
        fix = "Check that a controller manager leads, and that its --controllers flag includes bootstrapsigner."
        yield Finding("cluster-info-signatures", ERROR, held.subject, cause, fix)
