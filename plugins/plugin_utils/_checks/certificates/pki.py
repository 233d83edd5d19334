"""The certificates that the paths need, when they end, who can sign them again, and who does not trust them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from ....module_utils._errors import InputError
from ....module_utils._kubeconfig import referenced_path
from ....module_utils._layout import HOME_CLIENTS
from ....module_utils._survey import CertificateFile
from ..._base.tbs_certificate import BACKDATE, DAY, LIFETIME, can_sign
from ..._base.x509 import Certificate, issued_by, read_certificates, share_a_ca, show_time, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, copies
from ..._cluster.edit_target import EditTarget, in_file
from ..._cluster.node import Client, Node
from ..._formats.kubeadm import KubeadmConfig
from ..._formats.kubeconfig import read_kubeconfig
from ..etcd.members import authority_keys

EXPIRED, EXPIRING = "certificate-expired", "certificate-expiring"
_NOTICE = 30 * DAY
_CLIENTS = ("admin", "super-admin", *HOME_CLIENTS, "kubelet", "controller-manager", "scheduler", "kube-proxy")


class Purpose(Enum):
    SERVING = auto()
    """The API server presents it to its clients."""
    ETCD = auto()
    """Either end of a connection to etcd presents it."""
    CLIENT = auto()


_API_SERVER_FLAGS = {
    "tls-cert-file": ("the API server", Purpose.SERVING),
    "etcd-certfile": ("the API server's etcd client", Purpose.ETCD),
    "kubelet-client-certificate": ("the API server's kubelet client", Purpose.CLIENT),
    "proxy-client-cert-file": ("the front-proxy client", Purpose.CLIENT),
}
_ETCD_FLAGS = {"cert-file": "etcd", "peer-cert-file": "etcd's peer"}


@dataclass(frozen=True)
class Leaf:
    """A certificate that a program or person presents."""

    host: str
    # The file that holds it, which is the kubeconfig itself if it is embedded.
    path: str
    # Who presents it, for a sentence.
    owner: str
    purpose: Purpose
    certificate: Certificate
    client: Client | None = None

    @property
    def client_name(self) -> str | None:
        return self.client.name if self.client else None

    @property
    def is_needed(self) -> bool:
        """The login user's kubeconfig is often a copy from the day of the install, which nobody has used since."""
        return self.client_name != "user"

    @property
    def embedded(self) -> bool:
        return bool(self.client and self.client.path == self.path)


@dataclass(frozen=True)
class Signer:
    host: str
    key_path: str
    certificate: Certificate


def etcd_flags(node: Node) -> dict[str, str]:
    if process := node.process("etcd"):
        return dict(process["flags"])
    return next((manifest.flags for manifest in node.manifests.values() if manifest.name == "etcd"), {})


def _server_files(node: Node) -> Iterator[tuple[str | None, str, Purpose]]:
    yield from (
        (node.api_server_flags.get(flag), owner, purpose) for flag, (owner, purpose) in _API_SERVER_FLAGS.items()
    )
    flags = etcd_flags(node)
    yield from ((flags.get(flag), owner, Purpose.ETCD) for flag, owner in _ETCD_FLAGS.items())
    if flags.get("cert-file"):
        # No flag names it, but kubeadm's join and upgrade reach etcd with it.
        path = os.path.join(os.path.dirname(flags["cert-file"]), "healthcheck-client.crt")
        yield path, "etcd's health check", Purpose.ETCD


def _leaves_of(cluster: Cluster, node: Node) -> list[Leaf]:
    by_file: dict[str, Leaf] = {}
    for path, owner, purpose in _server_files(node) if node.is_control_plane else ():
        if path and path in node.certificates:
            by_file.setdefault(path, Leaf(node.name, path, owner, purpose, node.certificates[path][0]))
    for client in filter(None, map(node.clients.get, _CLIENTS)):
        # A person's kubeconfig may be for another cluster.
        if client.certificate and (client.name not in HOME_CLIENTS or share_a_ca(client.authority, cluster.authority)):
            reference = client.config.cert_path
            path = referenced_path(client.path, reference) if reference else client.path
            leaf = Leaf(node.name, path, client.name, Purpose.CLIENT, client.certificate, client)
            by_file.setdefault(path if reference else node.files[path]["real"], leaf)
    return list(by_file.values())


@derived
def leaves(cluster: Cluster) -> dict[str, list[Leaf]]:
    """By host, in the order of renewal: a kubelet needs its API server, and a static pod needs the kubelet."""
    return {name: _leaves_of(cluster, node) for name, node in cluster.nodes.items()}


def control_plane_leaves(cluster: Cluster) -> list[Leaf]:
    return [leaf for node in cluster.control_plane for leaf in leaves(cluster)[node.name]]


@derived
def serving(cluster: Cluster) -> dict[str, Leaf]:
    """By host, the API server's certificate on disk."""
    return {leaf.host: leaf for leaf in control_plane_leaves(cluster) if leaf.purpose is Purpose.SERVING}


def about(cluster: Cluster, leaf: Leaf) -> CertificateFile:
    return {} if leaf.embedded else cluster.nodes[leaf.host].survey["certificates"][leaf.path]


def key_fault(cluster: Cluster, leaf: Leaf) -> str | None:
    """`mismatch`, `missing` or `unreadable`. An embedded pair is tried when a probe presents it."""
    if leaf.client and not (leaf.client.config.cert_path and leaf.client.config.key_path):
        probes = cluster.nodes[leaf.host].probes.get(leaf.client.address, [])
        tried = [probe["identity"] for probe in probes if probe.get("credential") == leaf.client.path]
        return "mismatch" if "mismatch" in tried else None
    state = about(cluster, leaf).get("key", "match")
    return None if state == "match" else state


def edit_target(cluster: Cluster, leaf: Leaf) -> EditTarget:
    if leaf.embedded:
        return in_file(cluster.nodes[leaf.host], leaf.path)
    file = about(cluster, leaf)
    return EditTarget(leaf.host, leaf.path, {"file": leaf.path}, [file["pem"]], [file["digest"]])


@derived
def _signers(cluster: Cluster) -> list[Signer]:
    on_nodes = [
        Signer(node.name, file["key_path"], node.certificates[path][0])
        for node in cluster.control_plane
        for path, file in node.survey["certificates"].items()
        if file.get("key") == "match" and path in node.certificates and node.certificates[path][0].is_authority
    ]
    return list(dict.fromkeys([*on_nodes, *(Signer(*key) for key in authority_keys(cluster))]))


def signer(cluster: Cluster, leaf: Leaf) -> Signer | None:
    """Where the key that signed it lies: on its own node, or else on another. None means an external CA."""
    able = [ca for ca in _signers(cluster) if issued_by(leaf.certificate, ca.certificate)]
    able = [ca for ca in able if can_sign(ca.certificate)]
    return max(able, key=lambda ca: (ca.certificate.not_after, ca.host == leaf.host), default=None)


def _clocks(cluster: Cluster) -> list[float]:
    return [cluster.now, *(node.survey["time"] for node in cluster.control_plane)]


@derived
def clock(cluster: Cluster) -> float:
    """The time for a new certificate: the earliest of the controller's and the API servers'."""
    return float(min(_clocks(cluster)))


@derived
def kubeadm_config(cluster: Cluster) -> KubeadmConfig | None:
    """Its ConfigMap cannot be read in an outage, but a file may hold it too."""
    files = (config for node in cluster.control_plane for config in node.kubeadm_files.values() if config.has_cluster)
    return cluster.kubeadm or next(files, None)


def _issued_for(certificate: Certificate) -> float:
    """kubeadm 1.31 and later start five minutes early. Earlier ones start with the CA, and always give a year."""
    span = certificate.not_after - certificate.not_before - BACKDATE
    days = round(span / DAY)
    return days * DAY if days > 0 and abs(span - days * DAY) < 60 else LIFETIME


def installer_renewal(cluster: Cluster, leaf: Leaf) -> str | None:
    """How to renew it, if the installer issues it itself and not through kubeadm."""
    return cluster.installed_by.etcd_renewal if leaf.purpose is Purpose.ETCD and leaf.path.endswith(".pem") else None


def lifetime(cluster: Cluster, leaf: Leaf) -> float:
    """How long the cluster's own tools would issue it for."""
    certificate = leaf.certificate
    if installer_renewal(cluster, leaf):
        return max(certificate.not_after - certificate.not_before, LIFETIME)
    config = kubeadm_config(cluster)
    period = (config.certificate_validity or LIFETIME) if config else _issued_for(certificate)
    # A kubelet's come from the controller manager, which gives a year by default.
    return min(period, LIFETIME) if leaf.client_name == "kubelet" else period


def expiry(cluster: Cluster, certificate: Certificate, rotates: bool = False, notice: float = _NOTICE) -> str | None:
    """The rule that its end falls under. One clock that runs ahead must not set off a renewal."""
    left = certificate.not_after - clock(cluster)
    if rotates:
        # A kubelet replaces its certificate by nine tenths of its life, however short that is.
        notice = min(notice, (certificate.not_after - certificate.not_before) / 10)
    return EXPIRED if left < 0 else EXPIRING if left < notice else None


def is_out_of_date(cluster: Cluster, certificate: Certificate) -> bool:
    """By the controller's clock and by every API server's. Where they disagree, the fault is a clock's."""
    return certificate.not_after < clock(cluster) or certificate.not_before > max(_clocks(cluster))


def leaf_expiry(cluster: Cluster, leaf: Leaf) -> str | None:
    days = cluster.settings.expiry_warning_days
    # A third, or a certificate for 30 days would be due on the day that it was issued.
    notice = min(_NOTICE, lifetime(cluster, leaf) / 3) if days is None else days * DAY
    return expiry(cluster, leaf.certificate, leaf.client_name == "kubelet" and not leaf.embedded, notice)


def has_expired(cluster: Cluster, leaf: Leaf) -> bool:
    return leaf_expiry(cluster, leaf) == EXPIRED


def is_ignored(cluster: Cluster, rule: str, subject: str, host: str) -> bool:
    """For a remedy that repairs several findings in one step, and must leave out those that the operator accepts."""
    return not {rule, f"{rule}:{subject}", f"{rule}:{host}"}.isdisjoint(cluster.settings.ignore)


def is_due(cluster: Cluster, leaf: Leaf) -> bool:
    """Whether this run is to renew it."""
    rule = leaf_expiry(cluster, leaf)
    is_selected = (rule == EXPIRED and leaf.is_needed) or rule in cluster.settings.also_repair
    return bool(rule and is_selected and not is_ignored(cluster, rule, leaf.path, leaf.host))


def cannot_sign(cluster: Cluster, by: Signer) -> str | None:
    if by.certificate.valid_at(clock(cluster)):
        return None
    start, end = (show_time(at) for at in (by.certificate.not_before, by.certificate.not_after))
    return f"the CA {by.certificate.common_name} is valid only from {start} to {end}"


def request_path(leaf: Leaf) -> str:
    """Where the CSR for an external CA is written. The signed certificate is expected beside it."""
    return os.path.splitext(leaf.path)[0] + ".csr"


def answer_path(leaf: Leaf) -> str:
    return os.path.splitext(leaf.path)[0] + "-signed.pem"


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
    """The kubeconfigs whose CA does not accept the API servers, each with that CA.

    A bundle that has others too, as during a rotation, is fine.
    """
    bundles = {copy: bundle for copy in copies(cluster) if (bundle := _authority_of(cluster, copy))}
    served = server_certificates(cluster)
    wrong = {
        bundle
        for bundle in set(bundles.values())
        if not all(trusted(leaf, bundle, cluster.intermediates) for leaf in served)
    }
    return {copy: bundle for copy, bundle in bundles.items() if bundle in wrong}


@derived
def foreign_nodes(cluster: Cluster) -> dict[str, None]:
    """The hosts of another cluster. A wrong CA alone is a stale file; these kubelets were signed by it too."""
    kubelets = {host: node.clients["kubelet"] for host, node in cluster.nodes.items() if "kubelet" in node.clients}
    return {
        host: None
        for host, kubelet in kubelets.items()
        if kubelet.certificate and not share_a_ca(kubelet.authority, cluster.authority)
        if trusted(kubelet.certificate, kubelet.authority) and not trusted(kubelet.certificate, cluster.authority)
    }
