"""Which proxy, if any, kubectl would use for an address."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from ...module_utils._errors import InputError
from .._base.address import Address, as_ip, is_loopback

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Proxy:
    scheme: str
    address: Address
    source: str
    """`proxy-url`, or the name of the variable."""
    login: tuple[str, str] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"


def parse_proxy(text: str, source: str) -> Proxy:
    # Go guesses http for a variable, and knows socks5h there, but a kubeconfig may have only three schemes.
    schemes = ["http", "https", "socks5"] if source == "proxy-url" else list(_PORTS)
    try:
        url = urlsplit(text if "://" in text or source == "proxy-url" else f"http://{text}")
        # A / ? or # in a password ends the host early, and would put a part of the password in its place.
        if url.scheme in schemes and url.hostname and "@" not in url.path + url.query + url.fragment:
            login = None if url.username is None else (unquote(url.username), unquote(url.password or ""))
            return Proxy(url.scheme, Address(url.hostname, url.port or _PORTS[url.scheme]), source, login)
    except ValueError:
        pass
    raise InputError(
        f"{source} must be SCHEME://[USER:PASSWORD@]HOST[:PORT], with the password percent-encoded "
        f"and one of these schemes: {', '.join(schemes)}"
    )


def choose_proxy(target: Address, proxy_url: str, environment: Mapping[str, str], tls: bool = True) -> Proxy | None:
    """`proxy-url` applies to every address. The variables spare loopback and what NO_PROXY lists."""
    if proxy_url:
        return parse_proxy(proxy_url, "proxy-url")
    variable = _set_spelling("HTTPS_PROXY" if tls else "HTTP_PROXY", environment)
    if not environment.get(variable) or is_loopback(target.host):
        return None
    if is_exempt(target, environment.get(_set_spelling("NO_PROXY", environment), "")):
        return None
    return parse_proxy(environment[variable], variable)


def is_exempt(target: Address, no_proxy: str) -> bool:
    return any(_exempts(entry.strip().lower(), target) for entry in no_proxy.split(","))


def _set_spelling(name: str, environment: Mapping[str, str]) -> str:
    return name if environment.get(name) else name.lower()


def _exempts(entry: str, target: Address) -> bool:
    """One entry of NO_PROXY, as golang.org/x/net/http/httpproxy reads it. No name is ever resolved."""
    if entry == "*":
        return True
    address = as_ip(target.host)
    if "/" in entry:
        try:
            is_cidr = entry.rpartition("/")[2].isdigit()
            return is_cidr and address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    host, port = entry, ""
    if entry.count(":") == 1 or (entry.startswith("[") and "]:" in entry):
        host, _, port = entry.rpartition(":")
        host = host.removeprefix("[").removesuffix("]")
    if not host or port not in ("", str(target.port)):
        return False
    if address or as_ip(host):
        return as_ip(host) == address
    if host.startswith((".", "*.")):
        return target.host.endswith(host.removeprefix("*"))
    return target.host == host or target.host.endswith(f".{host}")
