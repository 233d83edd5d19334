"""Whether the API server would accept a certificate, and what the workload's own Secrets say it should be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from .._certificates.x509 import Certificate, issued_by, show_time, trusted
from .._cluster.cluster import Cluster
from .._cluster.wants import Want
from .._topology.model import some
from . import asks
from .callers import certificates_in
from .sightings import Sighting, Sightings
from .targets import Backend, Target
from .vantage import is_managed

Bundle = tuple[Certificate, ...] | None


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
    return [one for one in bundle if one.valid_at(now)]


def bundles(target: Target) -> list[Bundle]:
    return list(dict.fromkeys(caller.bundle for caller in target.callers if caller.verifies))


def _needs_handshake(seen: Sighting, served: Certificate, bundle: Bundle) -> bool:
    if bundle is None:
        # The controller's own CAs say nothing about the API server's.
        return seen.host is not None
    return bool(bundle) and not trusted(served, bundle) and not issued_by(served, served)


def verifications(seen: Sightings) -> Iterator[Want]:
    for bundle in bundles(seen.target):
        for one, served in seen.served:
            if served.covers(seen.target.name) and _needs_handshake(one, served, bundle):
                yield one.verification(bundle)


def is_trusted(cluster: Cluster, seen: Sighting, served: Certificate, bundle: Bundle) -> bool | None:
    """Whether a chain leads from the bundle to this certificate, whose own dates are left aside. None if unknown."""
    if not _needs_handshake(seen, served, bundle):
        if bundle is None:
            # No public CA signs for .svc, and a provider's API server has no other.
            return False if is_managed(cluster) or issued_by(served, served) else None
        return served in bundle or trusted(served, current(bundle, cluster.now))
    verdicts = set()
    for attempt in asks.answer(cluster, seen.verification(bundle)).get("attempts", []):
        detail = attempt.get("detail", "")
        if attempt["stage"] == "done" or "_ALERT_" in detail:
            verdicts.add(True)
        elif attempt.get("reason") == "tls" and not detail.isupper():
            # OpenSSL words a verdict on a certificate in lower case, and gives other failures as codes.
            verdicts.add(not served.valid_at(cluster.now) and ("expired" in detail or "not yet valid" in detail))
    return all(verdicts) if verdicts else None


@dataclass(frozen=True, eq=False)
class Secret:
    subject: str
    metadata: dict[str, Any]
    chain: tuple[Certificate, ...]
    declared: tuple[Certificate, ...]

    @property
    def leaf(self) -> Certificate:
        return self.chain[0]

    def is_trusted_by(self, bundle: tuple[Certificate, ...], now: float) -> bool:
        return trusted(self.leaf, current(bundle, now), current(self.chain[1:], now))

    def authority(self, now: float) -> tuple[Certificate, ...]:
        """ca.crt, or else the root that ends tls.crt. Empty unless that vouches for the certificate."""
        found = self.declared or tuple(one for one in self.chain[-1:] if issued_by(one, one))
        return found if self.is_trusted_by(found, now) else ()


def secret_lookups(target: Target, backend: Backend) -> list[Want]:
    pod = target.pod(backend)
    return [asks.secret(target.namespace, name) for name in pod.secrets] if pod else []


def source(cluster: Cluster, target: Target, backend: Backend, served: Certificate) -> Secret | None:
    """The mounted Secret that holds the served certificate, or else the one that holds its successor."""
    mounted = []
    for want in secret_lookups(target, backend):
        found = asks.answer(cluster, want).get("object") or {}
        chain, declared = (certificates_in(found.get("data", {}).get(key, "")) for key in ("tls.crt", "ca.crt"))
        if chain:
            subject = f"Secret/{target.namespace}/{want.spec['path'].rpartition('/')[2]}"
            mounted.append(Secret(subject, found.get("metadata", {}), chain, declared))
    if same := [one for one in mounted if one.leaf == served]:
        return same[0]
    usable = [one for one in mounted if not own_fault(one.leaf, target.name, cluster.now)]
    # A pod that has something newer, and sound, makes its own certificates.
    newer = [one for one in usable if one.leaf.not_before >= served.not_before]
    candidates = usable if own_fault(served, target.name, cluster.now) else newer
    return candidates[0] if len(candidates) == 1 else None
