"""Certificates with cheap keys. Each is made once in a session."""

import base64
import hashlib
import ipaddress
import re
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# The time of every run.
NOW = datetime(2027, 1, 15, tzinfo=timezone.utc).timestamp()
DAY = 86400
SERVER, CLIENT = (ExtendedKeyUsageOID.SERVER_AUTH,), (ExtendedKeyUsageOID.CLIENT_AUTH,)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.S)
_KEY = re.compile(r"-----BEGIN PRIVATE KEY-----.+?-----END PRIVATE KEY-----", re.S)


@dataclass(frozen=True)
class Pair:
    """Both in PEM."""

    certificate: str
    key: str


def blocks(text):
    return _CERTIFICATE.findall(text)


@cache
def parse(text):
    """The first certificate in a text."""
    return x509.load_pem_x509_certificate(blocks(text)[0].encode())


@cache
def _key(text):
    return serialization.load_pem_private_key(_KEY.search(text)[0].encode(), None)


def _san(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


@cache
def issue(name, by=None, *, sans=(), usage=CLIENT, days=(-100, 265), organization=None, ca=False, key=None):
    """A pair that is valid between two numbers of days from NOW, and self-signed unless `by` is given.

    `key` names the private key, so that two certificates can share one or differ in nothing else.
    """
    seed = repr(key or (name, by, sans, organization)).encode()
    private = ec.derive_private_key(int.from_bytes(hashlib.sha224(seed).digest(), "big"), ec.SECP256R1())
    parts = {NameOID.ORGANIZATION_NAME: organization, NameOID.COMMON_NAME: name}
    subject = x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])
    start, end = (datetime.fromtimestamp(NOW + day * DAY, timezone.utc) for day in days)
    issuer = parse(by.certificate).subject if by else subject
    builder = x509.CertificateBuilder(issuer, subject, private.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(start).not_valid_after(end)
    builder = builder.add_extension(x509.BasicConstraints(ca, None), True)
    if usage and not ca:
        builder = builder.add_extension(x509.ExtendedKeyUsage(usage), False)
    if sans:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_san, sans)), False)
    certificate = builder.sign(_key(by.key) if by else private, hashes.SHA256())
    pem = serialization.Encoding.PEM
    key_text = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Pair(certificate.public_bytes(pem).decode(), key_text.decode())


def authority(name, by=None, *, days=(-400, 3250), key=None):
    return issue(name, by, days=days, ca=True, key=key)


CA, FRONT_PROXY_CA, ETCD_CA = map(authority, ("kubernetes", "front-proxy-ca", "etcd-ca"))
# Every kubeadm cluster gives its CA the same name.
OTHER_CA = authority("kubernetes", key="another cluster")


@cache
def is_pair(certificate, key):
    if not blocks(certificate) or not _KEY.search(key):
        return False
    return parse(certificate).public_key().public_numbers() == _key(key).public_key().public_numbers()


def _is_signed_by(certificate, issuer):
    try:
        parse(certificate).verify_directly_issued_by(parse(issuer))
    except (ValueError, InvalidSignature):
        return False
    return True


@cache
def is_trusted(chain, bundle):
    return any(_is_signed_by(link, anchor) for link in blocks(chain) for anchor in blocks(bundle))


@cache
def is_in_date(certificate, now=NOW):
    parsed = parse(certificate)
    # cryptography 40, the oldest that is supported, has only the forms without a zone.
    start, end = (
        getattr(parsed, f"{name}_utc", None) or getattr(parsed, name).replace(tzinfo=timezone.utc)
        for name in ("not_valid_before", "not_valid_after")
    )
    return start.timestamp() <= now <= end.timestamp()


def sans_of(certificate):
    extensions = (extension.value for extension in parse(certificate).extensions)
    return [str(san.value) for sans in extensions if isinstance(sans, x509.SubjectAlternativeName) for san in sans]


def public_key(key):
    der = (
        _key(key).public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    return base64.b64encode(der).decode()
