"""Certificates and CSRs whose signature is made on a node.

`cryptography` encodes only what it signs itself. So each is first signed with a throwaway key of the right kind, its
to-be-signed (TBS) bytes go to the node that has the real key, and the node's signature takes the throwaway's place.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID

from ...module_utils._errors import StepError
from .address import as_ip
from .x509 import Certificate, issued_by, read_certificates, show_time, trusted

DAY = 86400
# Both as in kubeadm. The margin is for clients whose clocks are behind.
LIFETIME, BACKDATE = 365 * DAY, 300
_SEQUENCE, _BIT_STRING = 0x30, 0x03
_HASHES = {algorithm.name: algorithm for algorithm in (hashes.SHA256(), hashes.SHA384(), hashes.SHA512())}
_REQUESTED = (
    ExtensionOID.KEY_USAGE,
    ExtensionOID.EXTENDED_KEY_USAGE,
    ExtensionOID.BASIC_CONSTRAINTS,
    ExtensionOID.SUBJECT_ALTERNATIVE_NAME,
)


@dataclass(frozen=True)
class Revision:
    """How a certificate is to differ from the one that it replaces."""

    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    renew: bool = False
    lifetime: float = LIFETIME

    def sans(self, old: Certificate) -> tuple[str, ...]:
        return tuple(san for san in dict.fromkeys([*old.names, *self.add]) if san not in self.drop)

    def dates(self, old: Certificate, issuer: Certificate, now: float) -> tuple[int, int]:
        # Without renewal the dates stay, so that no client that accepts the old certificate refuses the new one.
        start, end = min(old.not_before, now - BACKDATE), old.not_after
        if self.renew:
            start, end = now - BACKDATE, max(end, now + self.lifetime)
        return int(start), int(min(end, issuer.not_after))


@dataclass(frozen=True)
class TbsCertificate:
    """A certificate or CSR that lacks only its signature."""

    data: bytes
    hash: str
    algorithm: bytes

    def signed(self, signature: bytes) -> bytes:
        return _element(_SEQUENCE, self.data + self.algorithm + _element(_BIT_STRING, b"\0" + signature))


def _element(tag: int, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return bytes([tag, size]) + content
    width = (size.bit_length() + 7) // 8
    return bytes([tag, 0x80 | width]) + size.to_bytes(width, "big") + content


def _header(der: bytes) -> tuple[int, int]:
    """Where the first element's content starts and ends."""
    if der[1] < 0x80:
        return 2, 2 + der[1]
    start = 2 + (der[1] & 0x7F)
    return start, start + int.from_bytes(der[2:start], "big")


def _children(sequence: bytes) -> list[bytes]:
    rest, children = sequence[_header(sequence)[0] :], []
    while rest:
        end = _header(rest)[1]
        children.append(rest[:end])
        rest = rest[end:]
    return children


def key_bytes(key: CertificatePublicKeyTypes) -> bytes:
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def can_sign(certificate: Certificate) -> bool:
    return isinstance(certificate.parsed.public_key(), rsa.RSAPublicKey | ec.EllipticCurvePublicKey)


@cache
def _throwaway(is_rsa: bool) -> rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey:
    # Its signature is discarded, so it is the smallest that FIPS mode will make.
    return rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())


def _encode(
    builder: x509.CertificateBuilder | x509.CertificateSigningRequestBuilder, signer: Certificate, old: Certificate
) -> TbsCertificate:
    if not can_sign(signer):
        raise StepError(f"the key of {signer.common_name} is neither RSA nor ECDSA")
    name = getattr(old.parsed.signature_hash_algorithm, "name", "")
    name = name if name in _HASHES else "sha256"
    key = _throwaway(isinstance(signer.parsed.public_key(), rsa.RSAPublicKey))
    data, algorithm, _ = _children(builder.sign(key, _HASHES[name]).public_bytes(Encoding.DER))
    return TbsCertificate(data, name, algorithm)


def _san_text(entry: x509.GeneralName) -> str | None:
    if isinstance(entry, x509.IPAddress):
        return str(as_ip(str(entry.value)))
    return entry.value.lower().removesuffix(".") if isinstance(entry, x509.DNSName) else None


def _extensions(old: Certificate, revision: Revision) -> dict[x509.ObjectIdentifier, tuple[Any, bool]]:
    extensions = {extension.oid: (extension.value, extension.critical) for extension in old.parsed.extensions}
    if revision.add or revision.drop:
        entries, critical = extensions.get(ExtensionOID.SUBJECT_ALTERNATIVE_NAME, ((), False))
        entries = [entry for entry in entries if _san_text(entry) not in revision.drop]
        for san in revision.sans(old):
            if san not in old.names:
                entries.append(x509.IPAddress(address) if (address := as_ip(san)) else x509.DNSName(san))
        extensions[ExtensionOID.SUBJECT_ALTERNATIVE_NAME] = x509.SubjectAlternativeName(entries), critical
    return extensions


def _serial(old: Certificate, *change: object) -> int:
    """A job is played again at each turn, so it is a hash and not a random number."""
    return int.from_bytes(b"\1" + hashlib.sha256(repr((old.fingerprint, *change)).encode()).digest()[:16], "big")


def _builder(
    old: Certificate, key: CertificatePublicKeyTypes, serial: int, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=old.parsed.issuer,
        subject_name=old.parsed.subject,
        public_key=key,
        serial_number=serial,
        not_valid_before=start.replace(tzinfo=None),
        not_valid_after=end.replace(tzinfo=None),
    )


def prepare_certificate(
    old: Certificate, issuer: Certificate, revision: Revision, now: float, key: CertificatePublicKeyTypes | None = None
) -> TbsCertificate:
    """The same inputs give the same bytes. `key` is a public key to certify in place of the old one."""
    start, end = (datetime.fromtimestamp(at, timezone.utc) for at in revision.dates(old, issuer, now))
    extensions = _extensions(old, revision)
    if key and ExtensionOID.SUBJECT_KEY_IDENTIFIER in extensions:
        extensions[ExtensionOID.SUBJECT_KEY_IDENTIFIER] = x509.SubjectKeyIdentifier.from_public_key(key), False
    builder = _builder(old, key or old.parsed.public_key(), _serial(old, revision, now), start, end)
    for value, critical in extensions.values():
        builder = builder.add_extension(value, critical)
    return _encode(builder, issuer, old)


def pins_serial(certificate: Certificate) -> bool:
    """Whether it names its issuer by serial number too, which OpenSSL then insists on."""
    identifiers = (extension.value for extension in certificate.parsed.extensions)
    return any(
        isinstance(identifier, x509.AuthorityKeyIdentifier) and identifier.authority_cert_serial_number is not None
        for identifier in identifiers
    )


def prepare_authority(old: Certificate, now: float, lifetime: float, keep_serial: bool) -> TbsCertificate:
    """A self-signed CA with a new end. Its subject, key and extensions are the old one's, byte for byte."""
    # With the old start, no client refuses it for a clock that is behind.
    start, end = (datetime.fromtimestamp(int(at), timezone.utc) for at in (old.not_before, now + lifetime))
    dated = _encode(_builder(old, old.parsed.public_key(), _serial(old, lifetime, now), start, end), old, old)
    _, serial, algorithm, _, validity, *_ = _children(dated.data)
    version, old_serial, _, issuer, _, *rest = _children(old.parsed.tbs_certificate_bytes)
    fields = [version, old_serial if keep_serial else serial, algorithm, issuer, validity, *rest]
    return TbsCertificate(_element(_SEQUENCE, b"".join(fields)), dated.hash, dated.algorithm)


def finish_certificate(tbs: TbsCertificate, signature: bytes, issuer: Certificate, now: float) -> Certificate:
    pem = x509.load_der_x509_certificate(tbs.signed(signature)).public_bytes(Encoding.PEM).decode()
    (new,) = read_certificates(pem, "the new certificate")
    if not issued_by(new, issuer):
        raise StepError(f"the key that signed the certificate for {new.common_name} is not that of its CA")
    if not new.valid_at(now):
        raise StepError(f"the certificate for {new.common_name} would not be valid now; check its CA's dates")
    return new


def prepare_csr(old: Certificate, revision: Revision) -> TbsCertificate:
    """A certificate signing request, to be signed with the certificate's own key."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(old.parsed.subject)
    for oid, (value, critical) in _extensions(old, revision).items():
        # What a CA has signed names it by this identifier, which another tool may work out in another way.
        if oid in _REQUESTED or (old.is_authority and oid == ExtensionOID.SUBJECT_KEY_IDENTIFIER):
            builder = builder.add_extension(value, critical)
    tbs = _encode(builder, old, old)
    version, subject, _, attributes = _children(tbs.data)
    data = _element(_SEQUENCE, version + subject + key_bytes(old.parsed.public_key()) + attributes)
    return TbsCertificate(data, tbs.hash, tbs.algorithm)


def finish_csr(tbs: TbsCertificate, signature: bytes) -> str:
    csr = x509.load_der_x509_csr(tbs.signed(signature))
    if not csr.is_signature_valid:
        raise StepError("the key that signed the CSR is not the certificate's")
    return csr.public_bytes(Encoding.PEM).decode()


def is_csr_of(pem: str, tbs: TbsCertificate) -> bool:
    try:
        return x509.load_pem_x509_csr(pem.encode()).tbs_certrequest_bytes == tbs.data
    except (ValueError, x509.InvalidVersion):
        return False


def _usage_fault(new: Certificate) -> str | None:
    serving = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
    for extension in new.parsed.extensions:
        if isinstance(extension.value, x509.ExtendedKeyUsage) and serving.isdisjoint(extension.value):
            return "lacks the extended key usage serverAuth"
    return "is a CA's certificate" if new.is_authority else None


def unfit_to_serve(
    chain: Sequence[Certificate], old: Certificate, revision: Revision, anchors: Sequence[Certificate], now: float
) -> str | None:
    """Why a certificate that someone else signed cannot replace the API server's, as the rest of a sentence."""
    new = chain[0]
    if key_bytes(new.parsed.public_key()) != key_bytes(old.parsed.public_key()):
        return "is for another key than this node's"
    if not trusted(new, anchors, chain[1:]):
        return "was not signed by this cluster's CA, or lacks an intermediate certificate"
    if lost := [san for san in revision.sans(old) if not new.covers(san)]:
        return f"lacks {', '.join(lost)}"
    if kept := [san for san in revision.drop if san in new.names]:
        return f"still has {', '.join(kept)}"
    if not new.valid_at(now):
        return f"is valid only from {show_time(new.not_before)} to {show_time(new.not_after)}"
    return _usage_fault(new)


def _extension(certificate: Certificate, oid: x509.ObjectIdentifier) -> Any:
    return next((extension.value for extension in certificate.parsed.extensions if extension.oid == oid), None)


def unfit_to_succeed(new: Certificate, old: Certificate, now: float) -> str | None:
    """Why a certificate that someone else signed cannot replace a CA's, as the rest of a sentence."""
    if new.identity != old.identity:
        return "has another subject or key than the CA"
    usage = _extension(new, ExtensionOID.KEY_USAGE)
    if not new.is_authority or (usage and not usage.key_cert_sign):
        return "may not sign certificates: it needs basicConstraints CA:TRUE and the key usage keyCertSign"
    identifier, old_identifier = (_extension(ca, ExtensionOID.SUBJECT_KEY_IDENTIFIER) for ca in (new, old))
    if identifier and old_identifier and identifier != old_identifier:
        return "has another subjectKeyIdentifier than the CA, so OpenSSL would refuse what that has signed"
    for oid in (ExtensionOID.NAME_CONSTRAINTS, ExtensionOID.EXTENDED_KEY_USAGE):
        if _extension(new, oid) not in (None, _extension(old, oid)):
            return "has other name constraints or extended key usages than the CA"
    if not new.valid_at(now):
        return f"is valid only from {show_time(new.not_before)} to {show_time(new.not_after)}"
    return "ends no later than the CA does now" if new.not_after <= old.not_after else None
