"""Apply a location's expressions to an object, and keep track of the field that each value came from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._mask import is_masked
from ...module_utils._scan import flag_items
from .._address import Address, canonical_host, parse_port, parse_server
from .._formats.kubeconfig import read_kubeconfig
from .._locations import expressions
from .table import VIP, Location

Keys = tuple[str | int, ...]


class Text(str):
    """A value that knows its field. `prefix` is what stands before it there, as in --flag=."""

    keys: Keys
    prefix: str


# JMESPath's functions tell a value's type by the name of its class.
Text.__name__ = "str"


class Indirect(InputError):
    """A value that is worked out when the pod starts."""


class Unclear(InputError):
    """A value that could not be seen."""


def _text(value: str, keys: Keys, prefix: str = "") -> Text:
    text = Text(value)
    text.keys, text.prefix = keys, prefix
    return text


def _traced(value: Any, keys: Keys) -> Any:
    if isinstance(value, dict):
        return {key: _traced(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_traced(item, (*keys, index)) for index, item in enumerate(value)]
    return _text(value, keys) if isinstance(value, str) else value


def containers(pod: dict[str, Any], keys: Keys = ("spec", "template", "spec")) -> Iterator[dict[str, Any]]:
    """Each with `flags` added, since a flag's value may follow an equals sign or be the next word."""
    for group in ("containers", "initContainers"):
        for container in _traced(pod.get(group) or [], (*keys, group)):
            words = [word for part in ("command", "args") for word in container.get(part) or []]
            words = [word for word in words if isinstance(word, Text)]
            flags = {
                name: _text(value, words[at].keys, words[at].removesuffix(value))
                for name, value, at in flag_items(words)
                if words[at].endswith(value)
            }
            yield {**container, "flags": flags}


def configmap_data(found: dict[str, Any]) -> dict[str, Any]:
    return dict(_traced(found.get("data") or {}, ("data",)))


def search(expression: str, holder: dict[str, Any]) -> list[Any]:
    jmespath = expressions()
    try:
        found = jmespath.search(expression, holder) if expression else None
    except (ValueError, TypeError) as error:
        raise Unclear(f"the expression `{expression}` fails: {' '.join(str(error).split())}") from None
    return [one for one in (found if isinstance(found, list) else [found]) if one not in (None, "")]


@dataclass(frozen=True)
class Value:
    """One address as an object holds it."""

    address: Address
    written: str
    # The whole of each field that it was read from: a host and maybe a port, or one text.
    parts: tuple[Any, ...]
    # Whether its field lists several, among which the client picks.
    listed: bool = False
    server_name: str | None = None


def _literal(value: Any) -> str:
    if isinstance(value, dict) or "$(" in str(value):
        raise Indirect("it comes from valueFrom or from another variable")
    if is_masked(value):
        raise Unclear("its value was masked, since it is no plain address or its name suggests a secret")
    return str(value).strip()


def values_in(location: Location, holder: dict[str, Any], subject: str) -> Iterator[Value]:
    """Raises InputError for a value that no client could use."""
    for text in search(location.kubeconfig, holder):
        config = read_kubeconfig(str(text), subject)
        yield Value(parse_server(config.server), config.server, (text,), server_name=config.tls_server_name)
    for text in search(location.server, holder):
        urls = re.findall(r"[^\s,]+", _literal(text))
        for url in urls:
            if url.lower().startswith("http://"):
                raise Indirect("it is plain HTTP, which leads to a proxy and not to an API server")
            yield Value(parse_server(url), url, (text,), listed=len(urls) > 1)
    hosts = search(location.host, holder)
    for host, port in zip_longest(hosts, search(location.port, holder)[: len(hosts)]):
        # On a dual-stack cluster, kube-vip announces an address of each family.
        for name in _literal(host).split(",") if location.holds == VIP else [_literal(host)]:
            address = Address(
                canonical_host(name.strip()), parse_port(_literal(port)) if port else location.default_port
            )
            yield Value(address, str(address) if port else name, (host, port) if port else (host,))
