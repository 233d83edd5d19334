"""The types of value that may leave a node. _mask_fields.py says which field has which.

Each `keep_` function keeps what is of its type, and masks the rest without changing its length.
"""

from __future__ import annotations

import base64
import ipaddress
import re
from functools import lru_cache

# Not one of YAML's indicators, so a masked scalar is still a scalar, quoted or not.
MASK = "^"

_SECRET_NAME = re.compile(
    r"token|secret|(?<!by)pass(?!through)|credential|private|bearer|cookie|signature|apikey|accesskey|license"
    r"|(?:^|-)(?:keys?|pwd?|pin|psk|otp|auth|salt|jwt|jws|dsn|exec)(?:-|$)"
)
_ADDRESS_NAME = re.compile(
    r"(?:.*-)?(?:(?:api)?servers?|hosts?|hostnames?|address(?:es)?|addr|endpoints?|urls?|masters?|ips?|vip|domain)"
)
_PATH = re.compile(r"(?!.*:.*@)(?!.*://)[\w./@+~:\\ ()$-]{1,1024}")
_WORD = re.compile(r"[\w./@:,=+*'()\[\] -]{1,512}")
_IMAGE = re.compile(r"[\w.-]+(?::\d+)?(?:/[\w.-]+)*(?::[\w.-]+)?(?:@sha\d+:[0-9a-f]+)?")
_NUMBER = re.compile(r"-?\d{1,10}|\$\(\w+\)")
_SWITCH = re.compile(r"[01tf]|yes|no|on|off|strict|partial|disabled|probe|\$\(\w+\)", re.IGNORECASE)
_DURATION = re.compile(r"(?:[\d.]{1,20}(?:[nuµm]?s|[hm])){1,6}")
_BOOTSTRAP_TOKEN = re.compile(r"(?<![a-z0-9.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9.-])")
_BLOB = re.compile(r"[A-Za-z0-9+]{65}|eyJ[\w-]{8}|PRIVATE KEY")
# A slip such as `token:abc` makes one value of a key and its secret.
_RUN_TOGETHER = re.compile(r"(?<![\w/.:@-])(?:token|password|client-key-data|certificateKey)[:=\s]")
# Chat and alerting services put the credential in a URL's path.
_RANDOM_PATH = re.compile(r"[A-Z]|\d[a-z]+\d+[a-z]|\d{6}|[0-9a-f]{8}|[a-z0-9]{32}")
_CONSTANT = re.compile(r"true|false|null|~|", re.IGNORECASE)
_ADDRESS = re.compile(
    r"(?:[\w.-]{1,63}=)?(?:[a-z][a-z0-9]{1,9}://)?(?:\^*@)?"
    r"(?:\[[\w:.%]{2,64}\](?::\d*)?|[0-9a-f.]*:[0-9a-f]*:[0-9a-f:.]*|[\w.*-]*(?::\d*)?|\$\(\w+\)(?::\d+|:\$\(\w+\))?)"
    r"(?:/[\w./:~%-]*)?\^*",
    re.IGNORECASE,
)
_URL = re.compile(r"https?://(?:\[[0-9a-f:.]+\]|[\w.-]+)(?::\d{1,5})?/?", re.IGNORECASE)
_HOST = re.compile(r"localhost|(?:[\w-]{1,63}\.)+[a-z]{2,15}\.?(?::\d{1,5})?|[a-z0-9-]{1,63}:\d{2,5}", re.IGNORECASE)
_CERTIFICATE = re.compile(r"(-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----)")
_LINE = re.compile(r"[^ \t\r\n](?:[^\r\n]*[^ \t\r\n])?")


def blank(text: str) -> str:
    """Mask all but the line ends and the spaces around each line, which carry a document's structure."""
    return _LINE.sub(lambda match: MASK * len(match.group()), text)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """One spelling for certSANs, CERT_SANS and --cert-sans."""
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name).lower()).strip("-")


@lru_cache(maxsize=4096)
def suggests_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"private-(?:address|ip)", "", plain_name(name))))


def looks_secret(value: str) -> bool:
    return bool(_BOOTSTRAP_TOKEN.search(value) or _BLOB.search(value) or _RUN_TOGETHER.search(value))


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return b""


def _is_certificate(block: str) -> bool:
    # A certificate is one long sequence that opens with another. A key under the wrong label is not.
    der = _decoded(block.split("-----")[2])
    header = 2 + der[1] - 0x80 if der[:2] in (b"\x30\x81", b"\x30\x82") else 0
    whole = header and int.from_bytes(der[2:header], "big") == len(der) - header
    return bool(whole) and der[header : header + 2] in (b"\x30\x81", b"\x30\x82")


def only_certificates(pem: str) -> str | None:
    """PEM with any remarks masked, or None unless all its blocks are whole certificates."""
    parts = _CERTIFICATE.split(pem)
    if len(parts) == 1 or any("-----" in part for part in parts[::2]) or not all(map(_is_certificate, parts[1::2])):
        return None
    parts[::2] = map(blank, parts[::2])
    return "".join(parts)


def _certificate_data(value: str) -> str | None:
    if "-----" in value:
        return only_certificates(value)
    pem = _decoded(value).decode("latin-1")
    kept = only_certificates(pem)
    if kept is None or kept == pem:
        return kept and value
    encoded = base64.b64encode(kept.encode("latin-1")).decode()
    return encoded if len(encoded) == len(value) else None


def _address(word: str, public_path: bool) -> str:
    if len(word) >= 1024 or not _ADDRESS.fullmatch(word) or looks_secret(word):
        return blank(word)
    path = word.split("://", 1)[-1].partition("/")[2]
    return word if public_path or not _RANDOM_PATH.search(path) else word[: -len(path)] + blank(path)


def _addresses(value: str, public_path: bool = False) -> str:
    """A list of hosts and URLs, without credentials or a query."""
    if "@" in value:
        # A password may hold any character, so it runs to the last @.
        scheme = re.match(r"\s*[A-Za-z0-9]{2,10}://", value)
        start, end = scheme.end() if scheme else 0, value.rindex("@")
        value = value[:start] + MASK * (end - start) + value[end:]
    head = re.split(r"[?#]", value, maxsplit=1)[0]
    parts = re.split(r"([,;\s]+)", head + MASK * (len(value) - len(head)))
    if "," not in value and len([part for part in parts[::2] if part]) > 1:
        plain = all(_is_ip(part) or _HOST.fullmatch(part) or _URL.fullmatch(part) for part in value.split())
        return value if plain else blank(value)
    parts[::2] = [_address(part, public_path) for part in parts[::2]]
    return "".join(parts)


def _is_ip(value: str) -> bool:
    match = re.fullmatch(r"\[([^\]]+)\](?::\d{1,5})?|([\d.]+):\d{1,5}", value)
    try:
        ipaddress.ip_interface((match.group(1) or match.group(2)) if match else value)
    except ValueError:
        return False
    return True


def keep_constant(value: str) -> str:
    """The type of every field that is not listed. A boolean or an empty value tells nothing."""
    return value if _CONSTANT.fullmatch(value.strip()) else blank(value)


def _keep(pattern: re.Pattern[str], value: str) -> str:
    return value if pattern.fullmatch(value.strip()) and not looks_secret(value) else keep_constant(value)


def keep_name(value: str) -> str:
    return _addresses(value) if "://" in value else _keep(_WORD, value)


def keep_path(value: str) -> str:
    return _keep(_PATH, value)


def keep_image(value: str) -> str:
    return _keep(_IMAGE, value)


def keep_number(value: str) -> str:
    return _keep(_NUMBER, value)


def keep_switch(value: str) -> str:
    return _keep(_SWITCH, value)


def keep_duration(value: str) -> str:
    return _keep(_DURATION, value)


def keep_addresses(value: str) -> str:
    return value if _CONSTANT.fullmatch(value.strip()) else _addresses(value)


def keep_urls(value: str) -> str:
    """With their paths, which say which cluster is meant."""
    return value if _CONSTANT.fullmatch(value.strip()) else _addresses(value, public_path=True)


def keep_certificates(value: str) -> str:
    return _certificate_data(value) or keep_constant(value)


def keep_any_address(name: str, value: str) -> str:
    """For an object in apiwire_extra_locations, whose expression may pick any field: a host, a URL or a port."""
    if suggests_secret(name):
        return keep_constant(value)
    bare, key = value.strip(), plain_name(name)
    if _ADDRESS_NAME.fullmatch(key) or _URL.fullmatch(bare) or _HOST.fullmatch(bare) or _is_ip(bare):
        return keep_urls(value) if key == "server" else keep_addresses(value)
    return value if bare.isdecimal() and len(bare) <= 5 else keep_constant(value)
