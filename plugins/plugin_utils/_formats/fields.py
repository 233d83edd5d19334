"""Typed access to a parsed document, with errors that name the file or variable, and the field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._mask import is_masked
from .._base.address import canonical_host, parse_server, split_address
from .._base.variables import VariableError, as_bool, as_list, as_text
from .yaml_text import Path, path_name


@dataclass(slots=True)
class Field:
    """A value, which is None if absent, and the way to it."""

    value: Any
    place: str
    path: Path = ()
    # The place is an Ansible variable. Its values are read as any variable's are, and its errors are VariableErrors.
    in_variable: bool = False

    @property
    def name(self) -> str:
        return f"{path_name(self.path)} in {self.place}"

    def refuse(self, cause: str) -> InputError:
        if self.in_variable:
            return VariableError(self.place, f"is not valid: {path_name(self.path)} {cause}")
        return InputError(f"{self.place}: {path_name(self.path)} {cause}")

    def _child(self, step: str | int, value: Any) -> Field:
        return Field(value, self.place, (*self.path, step), self.in_variable)

    def __getitem__(self, key: str) -> Field:
        mapping = self._mapping()
        # An installer's own format may have keys that differ only in case, as kops's does.
        if key not in mapping and not self.in_variable:
            for other in mapping:
                if str(other).lower() == key.lower():
                    raise self.refuse(f"has {other}, which Kubernetes ignores; spell it {key}")
        return self._child(key, mapping.get(key))

    def at(self, dotted_path: str) -> Field:
        field = self
        for key in dotted_path.split("."):
            field = field[key]
        return field

    def _mapping(self) -> dict[Any, Any]:
        if self.value is not None and not isinstance(self.value, dict):
            raise self.refuse("is not a mapping; the file may be truncated or of another kind")
        return self.value or {}

    def entries(self) -> dict[str, Field]:
        return {str(key): self._child(key, value) for key, value in self._mapping().items()}

    def each(self) -> list[Field]:
        if self.value is not None and not isinstance(self.value, list):
            raise self.refuse("is not a list")
        if self.in_variable and None in (self.value or []):
            raise self.refuse("has an empty item")
        return [self._child(index, item) for index, item in enumerate(self.value or [])]

    def raw(self) -> str:
        """A scalar as text, which may be masked or empty."""
        if self.in_variable:
            return as_text(self.value, self.name)
        if isinstance(self.value, str):
            return self.value
        if isinstance(self.value, dict | list):
            raise self.refuse("is a list or mapping where one value belongs; an IPv6 address in brackets needs quotes")
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return "" if self.value is None else str(self.value)

    def text(self) -> str | None:
        """A scalar that we need to see whole."""
        if is_masked(self.value) and not self.in_variable:
            raise self.refuse("was masked, since it is malformed or may hold a secret")
        return self.raw().strip() or None

    def address(self) -> str | None:
        """Read without its spaces, an address that no client can connect to would pass for a sound one."""
        text = self.text()
        if text and text != self.raw():
            raise self.refuse("has a space or line end around it, which Kubernetes cannot parse; remove it")
        return text

    def required(self) -> str:
        if text := self.text():
            return text
        raise self.refuse("is missing or empty")

    def texts(self) -> list[str]:
        """A list, or its items in one string."""
        return as_list(self.value, self.name)

    def switch(self) -> bool | None:
        return None if self.value is None else as_bool(self.value, self.name)


def same_server(written: str, expected: str) -> bool:
    try:
        # client-go cannot parse a URL with spaces around it, and takes one with no scheme for http.
        return written == written.strip() and "://" in written and parse_server(written) == parse_server(expected)
    except InputError:
        return False


def same_endpoint(written: str, expected: str) -> bool:
    """kubeadm takes no URL here, and gives a missing port a value that depends on the node."""
    try:
        return "/" not in written and written == written.strip() and split_address(written) == split_address(expected)
    except InputError:
        return False


def host_key(name: str) -> str:
    try:
        return canonical_host(name)
    except InputError:
        return name
