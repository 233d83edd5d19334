"""The kubeconfigs whose CA does not accept this cluster's API servers."""

from __future__ import annotations

from ....module_utils._errors import InputError
from ..._base.x509 import Certificate, read_certificates, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, copies
from ..._formats.kubeconfig import read_kubeconfig


def certificates_on_disk(cluster: Cluster) -> list[Certificate | None]:
    """Each API server's, or None where it could not be read."""
    return [node.certificates.get(node.serving_path or "", [None])[0] for node in cluster.control_plane]


@derived
def server_certificates(cluster: Cluster) -> list[Certificate]:
    """Those that this cluster's CA signed, as the nodes meet them or else as they lie on disk."""
    met = {
        attempt.certificate: None
        for copy in copies(cluster)
        if copy.client == "kubelet" and copy.address
        for host in copy.hosts
        for attempt in cluster.reach(host, copy.address).attempts
    }
    met.update(dict.fromkeys(certificates_on_disk(cluster)))
    return [leaf for leaf in met if leaf and trusted(leaf, cluster.authority, cluster.intermediates)]


def _authority_of(cluster: Cluster, copy: Copy) -> tuple[Certificate, ...]:
    """Empty where there is none to judge: a pod's is mounted, and one that cannot be read is reported as such."""
    if copy.rule == "kubeconfig-server":
        client = cluster.nodes[copy.hosts[0]].clients[copy.client]
        return () if client.config.insecure else client.authority
    if copy.rule == "cluster-info-server":
        try:
            return read_certificates(read_kubeconfig(copy.edit_target.text, copy.subject).ca_pem or "", copy.subject)
        except InputError:
            pass
    return ()


@derived
def distrusting(cluster: Cluster) -> dict[Copy, tuple[Certificate, ...]]:
    """Each with the CA that it holds. A bundle that has others too, as during a rotation, is fine."""
    bundles = {copy: bundle for copy in copies(cluster) if (bundle := _authority_of(cluster, copy))}
    leaves = server_certificates(cluster)
    wrong = {
        bundle
        for bundle in set(bundles.values())
        if not all(trusted(leaf, bundle, cluster.intermediates) for leaf in leaves)
    }
    return {copy: bundle for copy, bundle in bundles.items() if bundle in wrong}


@derived
def foreign_nodes(cluster: Cluster) -> dict[str, None]:
    """The hosts of another cluster. A wrong CA alone is a stale file; these kubelets were signed by it too."""
    kubelets = {host: node.clients["kubelet"] for host, node in cluster.nodes.items() if "kubelet" in node.clients}
    return {
        host: None
        for host, kubelet in kubelets.items()
        if kubelet.certificate and set(kubelet.authority).isdisjoint(cluster.authority)
        if trusted(kubelet.certificate, kubelet.authority) and not trusted(kubelet.certificate, cluster.authority)
    }
