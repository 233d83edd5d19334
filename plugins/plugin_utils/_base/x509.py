"""Certificates, and whether a client would trust one."""

from __future__ import annotations

import contextlib
import hashlib
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timezone
from functools import cached_property, lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.utils import CryptographyDeprecationWarning
from cryptography.x509.oid import NameOID

from ...module_utils._errors import InputError
from ...module_utils._files import CERTIFICATE
from .address import as_ip, covers

_LONGEST_CHAIN = 8


@dataclass(frozen=True)
class Certificate:
    fingerprint: str
    parsed: x509.Certificate = field(compare=False, repr=False)
    common_name: str = field(compare=False)
    issuer: str = field(compare=False)
    # The DNS and IP SANs.
    names: tuple[str, ...] = field(compare=False)
    not_before: float = field(compare=False)
    not_after: float = field(compare=False)

    @property
    def pem(self) -> str:
        return self.parsed.public_bytes(Encoding.PEM).decode()

    @property
    def is_authority(self) -> bool:
        values = (extension.value for extension in self.parsed.extensions)
        return any(isinstance(value, x509.BasicConstraints) and value.ca for value in values)

    @cached_property
    def identity(self) -> str:
        """Of its subject and key. A CA that is issued again with both is still the same CA."""
        try:
            key = self.parsed.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        except (ValueError, UnsupportedAlgorithm):
            return self.fingerprint
        return hashlib.sha256(self.parsed.subject.public_bytes() + key).hexdigest()

    def covers(self, host: str) -> bool:
        return covers(self.names, host)

    def valid_at(self, now: float) -> bool:
        return self.not_before <= now <= self.not_after


def _common_name(name: x509.Name) -> str:
    return next((str(part.value) for part in name.get_attributes_for_oid(NameOID.COMMON_NAME)), name.rfc4514_string())


def moment(parsed: x509.Certificate, name: str) -> float:
    # The names that end in _utc came with cryptography 42, and Ubuntu 24.04 has 41.
    return float(
        (getattr(parsed, f"{name}_utc", None) or getattr(parsed, name).replace(tzinfo=timezone.utc)).timestamp()
    )


def _read(block: str) -> Certificate:
    parsed, names = x509.load_pem_x509_certificate(block.encode()), []
    with contextlib.suppress(x509.ExtensionNotFound):
        sans = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        # Go never matches an IP address against a DNS name, even one that spells it.
        names = [name.lower().removesuffix(".") for name in sans.get_values_for_type(x509.DNSName) if not as_ip(name)]
        names += [str(as_ip(str(address))) for address in sans.get_values_for_type(x509.IPAddress)]
    return Certificate(
        fingerprint=hashlib.sha256(parsed.public_bytes(Encoding.DER)).hexdigest(),
        parsed=parsed,
        common_name=_common_name(parsed.subject),
        issuer=_common_name(parsed.issuer),
        names=tuple(names),
        not_before=moment(parsed, "not_valid_before"),
        not_after=moment(parsed, "not_valid_after"),
    )


@lru_cache(maxsize=16384)
def _read_all(pem: str) -> tuple[Certificate, ...]:
    with warnings.catch_warnings():
        # Older releases of kubeadm gave every CA the serial number 0. Go accepts that, and cryptography warns of it.
        warnings.filterwarnings("ignore", ".*serial number", CryptographyDeprecationWarning)
        return tuple(map(_read, CERTIFICATE.findall(pem)))


def read_certificates(pem: str, place: str) -> tuple[Certificate, ...]:
    """Every certificate of a bundle, of which there is at least one."""
    try:
        certificates = _read_all(pem)
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType) as error:
        raise InputError(f"{place} holds a broken certificate: {error}") from None
    if not certificates:
        raise InputError(f"{place} holds no whole PEM certificate")
    return certificates


@lru_cache(maxsize=16384)
def issued_by(certificate: Certificate, issuer: Certificate) -> bool:
    try:
        certificate.parsed.verify_directly_issued_by(issuer.parsed)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def trusted(leaf: Certificate, anchors: Sequence[Certificate], intermediates: Sequence[Certificate] = ()) -> bool:
    """Whether signatures lead from `leaf` to an anchor. SANs and dates are left to the caller."""
    level = [leaf]
    for _ in range(_LONGEST_CHAIN):
        if any(below == anchor or issued_by(below, anchor) for below in level for anchor in anchors):
            return True
        level = [above for above in intermediates if any(below != above and issued_by(below, above) for below in level)]
    return False


def share_a_ca(first: Sequence[Certificate], second: Sequence[Certificate]) -> bool:
    return not {ca.identity for ca in first}.isdisjoint(ca.identity for ca in second)


def show_day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def show_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))
