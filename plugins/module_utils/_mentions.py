"""Find the cluster's addresses in text of any format, and never as a part of a longer name, address or port."""

from __future__ import annotations

import contextlib
import ipaddress
import re
from typing import Iterable, Iterator, NamedTuple

from ._errors import InputError
from ._mask_fields import plain_name, suggests_secret
from ._probe import host_and_port

SERVICE_HOST, SERVICE_PORT = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"
# Installers spell one listener in all these ways.
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"[a-z0-9_.-]{1,253}")
_PLACE = r"(?:-(?:hosts?|urls?|addr|address(?:es)?|endpoints?|ip|override))*"
_API_SETTING = re.compile(
    rf"(?:.*-)?(?:kube|k8s|kubernetes)-?(?:api-?)?(?:api|servers?|master|service-host|host|url|endpoint){_PLACE}"
)
# Other programs have an API server or a master too, and may run on the same hosts.
_ANY_API_SETTING = re.compile(rf"(?:.*-)?(?:api-?servers?{_PLACE}|control-plane-endpoint)|master(?:-url)?")
# These hold an address as a name, and nothing connects to it.
_NAMING_SETTING = re.compile(r"(?:^|-)(?:no-?proxy|sans?|audiences?|cn|common-name|server-name|domain)(?:-|$)")
_LABEL = re.compile(r"""([A-Za-z][\w.-]*)["']?(?:\s*[:=]\s*|\s+)["']?\Z""")
_SCHEME = re.compile(r"([a-z][a-z0-9+]*)://(?:[^\s/@]*@)?\Z", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(?:#|//)")
_VALUE_ENDS = re.compile(r"""["']?[ \t]*(?:\Z|[\r\n#;}])|["'],""")
_PORT_SETTING = re.compile(r"""(?<![\w.-])([\w.-]{1,100})["']?\s*[:=]\s*["']?(\d{1,5})(?![\w.])""")
_LINE_START = 200


class Match(NamedTuple):
    host: str
    # None if the host stands alone, and no setting beside it gives a port.
    port: int | None
    is_api: bool
    is_whole: bool
    # Its setting is named for an API server, though not for a Kubernetes one.
    may_be_api: bool = False


def as_host(text: str) -> str:
    host = text.strip().strip("[]").lower().rstrip(".")
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(host))
    if not _HOST.fullmatch(host):
        raise InputError("it is neither a DNS name nor an IP address")
    return host


def as_port(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,5}", text.strip()) and 0 < int(text) < 65536 else None


def join(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_api_setting(name: str) -> bool:
    """Whether a key, flag or variable of this name gives the address of a Kubernetes API server."""
    return bool(_API_SETTING.fullmatch(plain_name(name))) and not suggests_secret(name)


def _ports(settings: list[tuple[str, str]]) -> set[int]:
    pairs = (pair for name, text in settings for pair in _PORT_SETTING.findall(f"{name}={text}\n{text}"))
    return {int(number) for name, number in pairs if plain_name(name).split("-")[-1] == "port"}


def _parsed(addresses: Iterable[str]) -> Iterator[tuple[str, int]]:
    for address in addresses:
        with contextlib.suppress(InputError):
            host, port = host_and_port(address)
            yield from ((name, port) for name in (LOOPBACK if host in LOOPBACK else [as_host(host)]))


class Known:
    """What is looked for. Other programs may listen on the same hosts, so a host alone proves little."""

    def __init__(self, endpoints: Iterable[str], servers: Iterable[str], names: Iterable[str]) -> None:
        shared, own = set(_parsed(endpoints)), set(_parsed(servers))
        self.addresses = shared | own
        self._shared_hosts = {host for host, _ in shared} - {host for host, _ in own} - set(LOOPBACK)
        self._hosts = {host for host, _ in self.addresses}
        self._ports = {port for _, port in self.addresses}
        for name in names:
            # The `kubernetes` Service's names follow the API servers by themselves.
            if name != "-" and name.partition(".default")[0] != "kubernetes":
                with contextlib.suppress(InputError):
                    self._hosts.add(as_host(name))
        ordered = sorted(self._hosts, key=len, reverse=True)
        plain = "|".join(re.escape(host) for host in ordered if ":" not in host) or "(?!)"
        ipv6 = "|".join(host for host in ordered if ":" in host) or "(?!)"
        self._pattern = re.compile(
            rf"(?<![\w.-])(?:(?P<plain>{plain})\.?(?![\w-]|\.\w)|\[(?P<brackets>[0-9a-f:]+)\]"
            rf"|(?<![:\[])(?P<ipv6>{ipv6})(?![\w:]))(?::(?P<port>\w+))?",
            re.IGNORECASE,
        )

    def find(self, settings: Iterable[tuple[str, str]]) -> Iterator[tuple[str, Match]]:
        """In the names and values of one ConfigMap or one container, where a host and its port may be two settings."""
        scope = list(settings)
        ports: set[int] | None = None
        for name, text in scope:
            # Most texts have none of the hosts, and this tells so many times as fast as the pattern does.
            lowered = text.lower()
            if "://[" not in text and not any(host in lowered for host in self._hosts):
                continue
            for occurrence in self._pattern.finditer(text):
                match = self._read(name, text, occurrence)
                matches = [match] if match else []
                if match and match.port is None:
                    ports = _ports(scope) if ports is None else ports
                    matches = self._with_ports(match, ports)
                yield from ((name, self._settled(match)) for match in matches if self._counts(match))

    def _read(self, name: str, text: str, occurrence: re.Match[str]) -> Match | None:
        try:
            host = as_host(occurrence["plain"] or occurrence["brackets"] or occurrence["ipv6"])
        except InputError:
            return None
        before = text[max(occurrence.start() - _LINE_START, 0) : occurrence.start()].rpartition("\n")[2]
        if host not in self._hosts or _COMMENT.match(before):
            return None
        scheme = _SCHEME.search(before)
        before = before[: scheme.start()] if scheme else before
        labelled = _LABEL.search(before)
        label = labelled[1] if labelled else name if len(text.split("\n", 2)) < 3 else ""
        if _NAMING_SETTING.search(plain_name(label)):
            return None
        is_https = not scheme or scheme[1].lower() == "https"
        is_api = is_https and (is_api_setting(label) or (label == "server" and "clusters" in text))
        match = Match(host, None, is_api, False, is_https and bool(_ANY_API_SETTING.fullmatch(plain_name(label))))
        if occurrence["port"]:
            port = as_port(occurrence["port"])
            return match._replace(port=port, is_whole=True) if port else None
        if scheme:
            return match._replace(port=443) if is_https else None
        is_value = bool(labelled or not before.strip()) and bool(label) and _VALUE_ENDS.match(text, occurrence.end())
        return match if is_value else None

    def _with_ports(self, match: Match, ports: set[int]) -> list[Match]:
        if known := sorted(port for port in ports if (match.host, port) in self.addresses):
            return [match._replace(port=port) for port in known]
        # Beside another port it is another program, unless its name says otherwise.
        return [match] if match.is_api or not ports else []

    def _counts(self, match: Match) -> bool:
        if (match.host, match.port) in self.addresses:
            return True
        if match.host in LOOPBACK:
            return False
        return match.is_api or match.may_be_api or (match.port is None and match.host in self._shared_hosts)

    def _settled(self, match: Match) -> Match:
        """An uncertain name and one of the cluster's own ports together leave no doubt. 443 is everybody's."""
        is_known = (match.host, match.port) in self.addresses or match.port in self._ports - {443}
        return match._replace(is_api=True) if match.may_be_api and is_known else match
