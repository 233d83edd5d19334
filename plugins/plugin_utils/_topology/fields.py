"""Addresses and facts read from variables, with errors that name the variable."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...module_utils._errors import InputError
from .._address import as_ip, parse_port
from .._values import VariableError, as_text, lookup
from .model import Range, Variables


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except VariableError:
        raise
    except InputError as error:
        raise VariableError(name, f"is not valid: {error}") from error


def text(variables: Variables, name: str, default: str = "") -> str:
    return as_text(lookup(variables, name), name) or default


def as_port(value: Any, name: str, default: int) -> int:
    if value is None:
        return default
    with blaming(name):
        return parse_port(value)


def port(variables: Variables, name: str, default: int) -> int:
    return as_port(lookup(variables, name), name, default)


def as_address(value: Any, name: str) -> str:
    """A canonical IP address, or nothing."""
    written = as_text(value, name)
    if written and not as_ip(written):
        raise VariableError(name, f"must be an IP address, not {written!r}")
    return written and str(as_ip(written))


def address(variables: Variables, name: str) -> str:
    return as_address(lookup(variables, name), name)


def fact(variables: Variables, name: str) -> Any:
    """A fact, whether or not Ansible also injects facts as variables."""
    if f"ansible_{name}" in variables:
        return lookup(variables, f"ansible_{name}")
    return lookup(variables.get("ansible_facts") or {}, name)


def default_route(variables: Variables, family: int) -> str:
    route = fact(variables, f"default_ipv{family}")
    return as_address(route.get("address"), f"ansible_default_ipv{family}") if isinstance(route, dict) else ""


def ranges(kind: str, written: Iterable[str], name: str) -> list[Range]:
    found = []
    for item in filter(None, written):
        try:
            found.append(Range(kind, str(ipaddress.ip_network(item, strict=False)), name))
        except ValueError as error:
            raise VariableError(name, f"must be an address range such as 10.96.0.0/12, not {item!r}") from error
    return found


def service_address(subnets: str, name: str) -> str:
    """The address of the `kubernetes` Service: the first one in the first range."""
    try:
        return str(ipaddress.ip_network(subnets.split(",")[0].strip(), strict=False)[1])
    except (ValueError, IndexError) as error:
        raise VariableError(name, f"must be an address range such as 10.96.0.0/12, not {subnets!r}") from error
