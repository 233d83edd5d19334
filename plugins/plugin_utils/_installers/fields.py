"""Addresses, facts and installers' files, read from variables, with errors that name the variable."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import yaml

from ...module_utils._errors import InputError
from .._base.address import as_ip, parse_port
from .._base.variables import VariableError, as_text, lookup, plain
from .._formats.fields import Field
from .model import Range, Variables

_MAX_CHARACTERS = 1_000_000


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
    networks = []
    for item in filter(None, written):
        try:
            networks.append(Range(kind, str(ipaddress.ip_network(item, strict=False)), name))
        except ValueError as error:
            raise VariableError(name, f"must be an address range such as 10.96.0.0/12, not {item!r}") from error
    return networks


def service_address(subnets: str, name: str) -> str:
    """The address of the `kubernetes` Service: the first one in the first range."""
    try:
        return str(ipaddress.ip_network(subnets.split(",")[0].strip(), strict=False)[1])
    except (ValueError, IndexError) as error:
        raise VariableError(name, f"must be an address range such as 10.96.0.0/12, not {subnets!r}") from error


@lru_cache(maxsize=64)
def _parse(text: str, variable: str) -> list[Any]:
    if len(text) > _MAX_CHARACTERS:
        raise VariableError(variable, f"is longer than {_MAX_CHARACTERS} characters")
    if text.lstrip().startswith(("{{", "{%")):
        plain(text, variable)  # Raises: Ansible could not evaluate the template.
    try:
        return plain(list(yaml.safe_load_all(text)), variable, verbatim=True)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # PyYAML's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise VariableError(variable, "is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def read_documents(variables: Variables, variable: str) -> list[Field] | None:
    """None if the variable is unset. Other tools' templates may stand in the fields that are never read."""
    value = lookup(variables, variable, verbatim=True)
    if not value:
        return None
    parts = value if isinstance(value, list) else [value]
    parsed = [data for part in parts for data in (_parse(part, variable) if isinstance(part, str) else [part])]
    return [Field(data, variable, in_variable=True) for data in parsed if isinstance(data, dict)]
