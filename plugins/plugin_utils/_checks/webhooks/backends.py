"""What each backend serves, whether the API server would accept it, and what the workload's Secrets hold."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from ....module_utils._probe import SYSTEM
from ..._base.address import Address
from ..._base.text import some
from ..._base.x509 import Certificate, issued_by, show_time, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.path import AnyCertificate, Attempt, Kind, Path, Reach, State
from ..._cluster.requests import Request
from . import queries
from .queries import ApiObject, calling_nodes, is_managed, proxied, resolves_webhooks_first, routes_to_endpoints
from .targets import Backend, Target, certificates_in, targets

_UNREACHED = (State.UNRESOLVED, State.NO_ROUTE, State.TIMEOUT)
# A URL may lead to a load balancer, whose backends no object lists.
_SAMPLES = 4
Bundle = tuple[Certificate, ...] | None


@dataclass(frozen=True)
class BackendPath:
    backend: Backend
    path: Path
    request: Request

    @property
    def host(self) -> str | None:
        """The API server's host. None for a port-forward."""
        return None if self.path.kind is Kind.PORT_FORWARD else self.path.place

    def reach(self, cluster: Cluster) -> Reach:
        return self.path.judge(queries.answer(cluster, self.request))

    def verifying(self, bundle: Bundle) -> BackendPath:
        """The same probe by a client that verifies. Only that can use the intermediates that the server sends."""
        ca = SYSTEM if bundle is None else "".join(certificate.pem for certificate in bundle)
        spec = {key: value for key, value in self.request.spec.items() if key != "pair"}
        name = f"{self.request.name} trusting {hashlib.sha256(ca.encode()).hexdigest()[:12]}"
        return replace(self, request=Request(self.request.place, name, {**spec, "ca": ca, "path": None}))


@dataclass(frozen=True)
class BackendProbe(BackendPath):
    """One way in which connections on that path ended."""

    # OK means that a certificate was shown, and no more.
    state: State
    detail: str
    certificate: Certificate | None
    # The server's TLS alert, if it turned down the client's certificate or the lack of one.
    alert: str | None

    @property
    def hosts(self) -> list[str]:
        return [self.host] if self.host else []


def _backend_probe(path: BackendPath, attempt: Attempt) -> BackendProbe:
    state, detail, alert = attempt.state, attempt.detail, attempt.alert
    if state is State.UNCHECKED:
        detail = attempt.why if attempt.stage else detail or "it was not probed"
    elif state is State.NO_TLS and alert:
        state, detail = State.UNCHECKED, f"it ends the handshake with {alert}, so it may need a client certificate"
    refusal = alert if alert and ("CERTIFICATE" in alert or "UNKNOWN_CA" in alert) else None
    return BackendProbe(path.backend, path.path, path.request, state, detail, attempt.certificate, refusal)


class BackendProbes:
    """The paths to one target's backends, and what was seen on them."""

    def __init__(self, cluster: Cluster, target: Target) -> None:
        self.cluster, self.target = cluster, target
        self.nodes = calling_nodes(cluster)
        if target.is_external and target.backends:
            # What a proxy would find at an address says nothing about what the node finds there.
            self.nodes = [node for node in self.nodes if proxied(node, self._in_url(node)) is False]

    def _in_url(self, node: Node) -> Address:
        """Of a URL or an ExternalName, what the API server matches against NO_PROXY."""
        target = self.target
        by_name = any(not caller.discovery for caller in target.callers)
        if target.address and by_name and not resolves_webhooks_first(self.cluster, node):
            return target.address
        return target.backends[0].address

    @cached_property
    def paths(self) -> list[BackendPath]:
        if self.nodes:
            return [self._from_node(node, backend) for backend in self.target.backends for node in self.nodes]
        return [self._forwarded(backend) for backend in self.target.backends if backend.pod]

    def _from_node(self, node: Node, backend: Backend) -> BackendPath:
        target = self.target
        path = Path(Kind.EXTENSION, node.name, backend.address, AnyCertificate(), target.name)
        spec = path.probe(samples=_SAMPLES) if target.is_external else path.probe()
        pair = [node.api_server_flags.get(f"proxy-client-{part}-file") for part in ("cert", "key")]
        if (discovery := next(filter(None, (caller.discovery for caller in target.callers)), None)) and all(pair):
            # In TLS 1.3 a refused certificate shows only once something is read. No user is named in the request.
            spec.update(pair=pair, path=queries.discovery(discovery).spec["path"])
        request = Request(node.name, f"extension {target.address} at {backend.address}", spec)
        # All backends are probed at once, which can be too much for a busy node. So a time-out is tried again.
        attempts = queries.answer(self.cluster, request).get("attempts", [])
        if any(attempt.get("reason") == "timeout" for attempt in attempts):
            request = replace(request, name=f"{request.name} again")
        return BackendPath(backend, path, request)

    def _forwarded(self, backend: Backend) -> BackendPath:
        target, port = self.target, backend.address.port
        path = Path(Kind.PORT_FORWARD, self.cluster.snapshot.api["via"], backend.address, AnyCertificate(), target.name)
        spec = {"namespace": target.namespace, "pod": backend.pod, "port": port, "server_name": target.name}
        name = f"extension {target.address} in {backend.pod}"
        return BackendPath(backend, path, Request(path.place, name, {"op": "forwarded_probe", **spec}))

    @cached_property
    def cluster_ip_paths(self) -> list[BackendPath]:
        address = self.target.cluster_ip
        if not address or not self.target.backends:
            return []
        return [self._from_node(node, Backend(address)) for node in self.nodes if not routes_to_endpoints(node)]

    def _probes(self, paths: list[BackendPath]) -> list[BackendProbe]:
        return [_backend_probe(path, attempt) for path in paths for attempt in path.reach(self.cluster).attempts]

    @cached_property
    def of_cluster_ip(self) -> list[BackendProbe]:
        return self._probes(self.cluster_ip_paths)

    @cached_property
    def _first(self) -> list[BackendProbe]:
        return [probe if probe.host else self._doubt(probe) for probe in self._probes(self.paths)]

    def _doubt(self, probe: BackendProbe) -> BackendProbe:
        """A port-forward has failures of its own, and ends on loopback, where the server may not listen."""
        pod, port = self.target.pod(probe.backend), probe.backend.address.port
        if probe.state is State.REFUSED and not (pod and pod.ports and port not in pod.ports):
            detail = f"nothing listens on port {port} of its loopback, which is all that a port-forward reaches"
            return replace(probe, state=State.UNCHECKED, detail=detail)
        return replace(probe, state=State.UNCHECKED) if probe.state in _UNREACHED else probe

    @cached_property
    def second_look(self) -> list[Request]:
        """A pod that does not answer may just have been replaced."""
        key = self.target.reference
        failed = (probe for probe in self._first if probe.state is not State.OK and probe.backend.pod)
        if key and any(queries.answer(self.cluster, probe.request) for probe in failed):
            return [queries.slices(key.namespace, key.name, again=True)]
        return []

    @cached_property
    def all(self) -> list[BackendProbe]:
        for request in self.second_look:
            if "items" in queries.answer(self.cluster, request):
                ready = set(self.target.ready_in(request))
                return [probe for probe in self._first if probe.state is State.OK or probe.backend in ready]
        return self._first

    @cached_property
    def served(self) -> list[tuple[BackendProbe, Certificate]]:
        """Each certificate of each backend, once."""
        distinct: dict[object, tuple[BackendProbe, Certificate]] = {}
        for probe in self.all:
            if probe.certificate:
                distinct.setdefault((probe.backend, probe.certificate), (probe, probe.certificate))
        return list(distinct.values())

    @cached_property
    def _hosts(self) -> dict[Backend, list[str]]:
        hosts: dict[Backend, list[str]] = {}
        for probe in self.all:
            if probe.certificate:
                hosts.setdefault(probe.backend, []).extend(probe.hosts)
        return hosts

    def hosts_meeting(self, backends: list[Backend]) -> list[str]:
        return list(dict.fromkeys(host for backend in backends for host in self._hosts.get(backend, [])))


@derived
def backend_probes(cluster: Cluster) -> list[BackendProbes]:
    return [BackendProbes(cluster, target) for target in targets(cluster)]


def allows(certificate: Certificate, usage: x509.ObjectIdentifier) -> bool:
    try:
        usages = certificate.parsed.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    except x509.ExtensionNotFound:
        return True
    return usage in usages or ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE in usages


def _out_of_date(certificate: Certificate, now: float) -> str | None:
    if now > certificate.not_after:
        return f"expired on {show_time(certificate.not_after)}"
    return f"is not valid before {show_time(certificate.not_before)}" if now < certificate.not_before else None


def own_fault(certificate: Certificate, name: str, now: float) -> str | None:
    """What no caBundle could make up for, as the end of a sentence that starts "a certificate that"."""
    if not certificate.names:
        return "has no subject alternative name, and the API server ignores a common name"
    if not certificate.covers(name):
        return f"is valid for {some(certificate.names)}, not {name}"
    if not allows(certificate, ExtendedKeyUsageOID.SERVER_AUTH):
        return "is not for servers: its extended key usage lacks serverAuth"
    return _out_of_date(certificate, now)


def current(bundle: tuple[Certificate, ...], now: float) -> list[Certificate]:
    return [certificate for certificate in bundle if certificate.valid_at(now)]


def may_sign(issuer: Certificate) -> bool:
    """Go's rule, which holds for a certificate in the caBundle too. One of version 1 has no extensions to go by."""
    usages = (extension.value for extension in issuer.parsed.extensions if isinstance(extension.value, x509.KeyUsage))
    is_marked = issuer.is_authority or issuer.parsed.version is x509.Version.v1
    return is_marked and all(usage.key_cert_sign for usage in usages)


def _issuers(certificates: tuple[Certificate, ...], now: float) -> list[Certificate]:
    return list(filter(may_sign, current(certificates, now)))


def bundles(target: Target) -> list[Bundle]:
    return list(dict.fromkeys(caller.bundle for caller in target.callers if caller.verifies))


def _needs_handshake(probe: BackendProbe, served: Certificate, bundle: Bundle) -> bool:
    if bundle is None:
        # The controller's own CAs say nothing about the API server's.
        return probe.host is not None
    return bool(bundle) and not trusted(served, bundle) and not issued_by(served, served)


def verifications(probes: BackendProbes) -> Iterator[Request]:
    for bundle in bundles(probes.target):
        for probe, served in probes.served:
            if served.covers(probes.target.name) and _needs_handshake(probe, served, bundle):
                yield probe.verifying(bundle).request


def is_trusted(cluster: Cluster, probe: BackendProbe, served: Certificate, bundle: Bundle) -> bool | None:
    """Whether a chain leads from the bundle to this certificate, whose own dates are left aside. None if unknown."""
    if not _needs_handshake(probe, served, bundle):
        if bundle is None:
            # No public CA signs for .svc, and a provider's API server has no other.
            return False if is_managed(cluster) or issued_by(served, served) else None
        return served in bundle or trusted(served, _issuers(bundle, cluster.now))
    verdicts = set()
    for attempt in probe.verifying(bundle).reach(cluster).attempts:
        detail = attempt.detail
        if attempt.stage == "done" or attempt.alert:
            verdicts.add(True)
        elif attempt.reason == "tls" and not detail.isupper():
            # OpenSSL words a verdict on a certificate in lower case, and gives other failures as codes.
            verdicts.add(not served.valid_at(cluster.now) and ("expired" in detail or "not yet valid" in detail))
    return all(verdicts) if verdicts else None


@dataclass(frozen=True, eq=False)
class Secret:
    subject: str
    metadata: ApiObject
    chain: tuple[Certificate, ...]
    declared: tuple[Certificate, ...]

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    def is_trusted_by(self, bundle: tuple[Certificate, ...], now: float) -> bool:
        is_pinned = self.leaf in current(bundle, now)
        return is_pinned or trusted(self.leaf, _issuers(bundle, now), _issuers(self.chain[1:], now))

    def authority(self, now: float) -> tuple[Certificate, ...]:
        """ca.crt, or else the root that ends tls.crt. Empty unless that vouches for the certificate."""
        authority = self.declared or tuple(root for root in self.chain[-1:] if issued_by(root, root))
        return authority if self.is_trusted_by(authority, now) else ()


def secret_lookups(target: Target, backend: Backend) -> list[Request]:
    pod = target.pod(backend)
    return [queries.secret(target.namespace, name) for name in pod.secrets] if pod else []


def source(cluster: Cluster, target: Target, backend: Backend, served: Certificate) -> Secret | None:
    """The mounted Secret that holds the served certificate, or else the one that holds its successor."""
    mounted = []
    for request in secret_lookups(target, backend):
        item = queries.answer(cluster, request).get("object") or {}
        chain, declared = (certificates_in(item.get("data", {}).get(key, "")) for key in ("tls.crt", "ca.crt"))
        if chain:
            subject = f"Secret/{target.namespace}/{request.spec['path'].rpartition('/')[2]}"
            mounted.append(Secret(subject, item.get("metadata", {}), chain, declared))
    if same := [secret for secret in mounted if secret.leaf == served]:
        return same[0]
    usable = [secret for secret in mounted if not own_fault(secret.leaf, target.name, cluster.now)]
    # A pod that has something newer, and sound, makes its own certificates.
    newer = [secret for secret in usable if secret.leaf.not_before >= served.not_before]
    candidates = usable if own_fault(served, target.name, cluster.now) else newer
    return candidates[0] if len(candidates) == 1 else None
