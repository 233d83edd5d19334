"""Addresses, facts and installers' files, read from variables, with errors that name the variable."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from ...module_utils._errors import InputError
from .._base.address import as_ip, parse_port
from .._base.variables import VariableError, as_bool, as_list, as_text, lookup, plain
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


@dataclass(frozen=True)
class Document:
    """A mapping whose errors name the field and the variable. Paths are dotted."""

    variable: str
    data: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.data)

    def name(self, path: str) -> str:
        return f"{path} in {self.variable}"

    def get(self, path: str) -> Any:
        value: Any = self.data
        keys = path.split(".")
        for depth, key in enumerate(keys):
            if value is None:
                break
            if not isinstance(value, Mapping):
                raise VariableError(self.variable, f"must have a mapping at {'.'.join(keys[:depth])}")
            value = value.get(key)
        return value

    def text(self, path: str, default: str = "") -> str:
        return as_text(self.get(path), self.name(path)) or default

    def texts(self, path: str) -> list[str]:
        return as_list(self.get(path), self.name(path))

    def switch(self, path: str) -> bool | None:
        value = self.get(path)
        return None if value is None else as_bool(value, self.name(path))

    def part(self, path: str) -> Document:
        value = self.get(path) or {}
        if not isinstance(value, Mapping):
            raise VariableError(self.variable, f"must have a mapping at {path}")
        return Document(self.variable, value)

    def parts(self, path: str) -> list[Document]:
        value = self.get(path) or []
        if not isinstance(value, list) or not all(isinstance(item, Mapping) for item in value):
            raise VariableError(self.variable, f"must have a list of mappings at {path}")
        return [Document(self.variable, item) for item in value]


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


def read_documents(variables: Variables, variable: str) -> list[Document] | None:
    """None if the variable is unset. Other tools' templates may stand in the fields that are never read."""
    value = lookup(variables, variable, verbatim=True)
    if not value:
        return None
    parts = value if isinstance(value, list) else [value]
    found = [data for part in parts for data in (_parse(part, variable) if isinstance(part, str) else [part])]
    return [Document(variable, data) for data in found if isinstance(data, dict)]
