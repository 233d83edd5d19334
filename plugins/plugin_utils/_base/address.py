"""Hosts, ports and URLs, compared by meaning."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from ...module_utils._errors import InputError

_NAME = re.compile(r"(\*\.)?[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?(\.[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?)*")
LOCALHOST = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, order=True)
class Address:
    """A host in its one canonical spelling, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


@lru_cache(maxsize=65536)
def as_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = as_ip(host)
    return address.is_loopback if address else host == "localhost"


def canonical_host(text: str) -> str:
    """A name or IP address with no case, brackets, spaces or trailing dot. A leading `*.` is kept."""
    host = text.strip().lower()
    bracketed = host.startswith("[") and host.endswith("]")
    # A zone, as in fe80::1%eth0, means nothing to a certificate or to another node.
    if "%" not in host and (address := as_ip(host[1:-1] if bracketed else host)):
        return str(address)
    host = host.removesuffix(".")
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise InputError(f"{text!r} is neither a DNS name nor an IP address")
    return host


def parse_port(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,10}", text) or not 0 < int(text) < 65536:
        raise InputError(f"{value!r} is not a port between 1 and 65535")
    return int(text)


def split_address(text: str) -> tuple[str, int | None]:
    """The host, and the port if there is one, of `host[:port]` or an https URL."""
    rest = text.strip()
    # First, because the other messages quote the text.
    if "@" in rest:
        raise InputError("an address cannot hold a user name or password")
    scheme, found, tail = rest.partition("://")
    if found:
        if scheme.lower() != "https":
            raise InputError(f"{text!r} must use https")
        rest = tail
    rest, _, path = rest.partition("/")
    if path.strip("/"):
        raise InputError(f"{text!r} has a path; give only a host and a port")
    # A bare IPv6 address never has a port, which is how kubeadm reads it too.
    if as_ip(rest) or rest.endswith("]") or ":" not in rest:
        host, port = rest, None
    else:
        host, _, port = rest.rpartition(":")
        if ":" in host and not host.startswith("["):
            raise InputError(f"{text!r} needs brackets around its IPv6 address")
    if "*" in host:
        raise InputError(f"{text!r} is a wildcard, which no client can connect to")
    return canonical_host(host), None if port is None else parse_port(port)


@lru_cache(maxsize=65536)
def parse_address(text: str, default_port: int) -> Address:
    """Read `host[:port]`, which takes `default_port`, or a URL, which takes 443."""
    host, port = split_address(text)
    return Address(host, port or (443 if "://" in text else default_port))


def without_empty_port(text: str) -> str:
    """Go takes a colon with nothing after it for no port at all. The colons that end an IPv6 address stay."""
    found = re.fullmatch(r"((?:\w+://)?(?:\[.*\]|[^:]+)):/?", text)
    return found[1] if found else text


@lru_cache(maxsize=65536)
def parse_server(text: str) -> Address:
    """Read a kubeconfig's `server`."""
    return parse_address(without_empty_port(text), 443)


def covers(names: Iterable[str], host: str) -> bool:
    """Whether a certificate with these canonical names is valid for `host`."""
    wildcard = None if as_ip(host) or "." not in host else "*." + host.partition(".")[2]
    return any(name in (host, wildcard) for name in names)
