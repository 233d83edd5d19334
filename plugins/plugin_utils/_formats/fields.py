"""Typed access to a parsed document, with errors that name the file and the field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._mask import is_masked
from .._base.address import canonical_host, parse_server, split_address
from .yaml_text import Path, path_name


@dataclass(slots=True)
class Field:
    """A value, which is None if absent, and the way to it."""

    value: Any
    place: str
    path: Path = ()

    def refuse(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {path_name(self.path)} {cause}")

    def __getitem__(self, key: str) -> Field:
        mapping = self._mapping()
        if key not in mapping:
            for other in mapping:
                if str(other).lower() == key.lower():
                    raise self.refuse(f"has {other}, which Kubernetes ignores; spell it {key}")
        return Field(mapping.get(key), self.place, (*self.path, key))

    def _mapping(self) -> dict[Any, Any]:
        if self.value is not None and not isinstance(self.value, dict):
            raise self.refuse("is not a mapping; the file may be truncated or of another kind")
        return self.value or {}

    def entries(self) -> dict[str, Field]:
        return {str(key): Field(value, self.place, (*self.path, key)) for key, value in self._mapping().items()}

    def each(self) -> list[Field]:
        if self.value is not None and not isinstance(self.value, list):
            raise self.refuse("is not a list")
        return [Field(item, self.place, (*self.path, index)) for index, item in enumerate(self.value or [])]

    def raw(self) -> str:
        """A scalar as text, which may be masked or empty."""
        if isinstance(self.value, str):
            return self.value
        if isinstance(self.value, dict | list):
            raise self.refuse("is a list or mapping where one value belongs; an IPv6 address in brackets needs quotes")
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return "" if self.value is None else str(self.value)

    def text(self) -> str | None:
        """A scalar that we need to see whole."""
        if is_masked(self.value):
            raise self.refuse("was masked, since it is malformed or may hold a secret")
        return self.raw().strip() or None

    def address(self) -> str | None:
        """Read without its spaces, an address that no client can dial would pass for a sound one."""
        text = self.text()
        if text and text != self.raw():
            raise self.refuse("has a space or line end around it, which Kubernetes cannot parse; remove it")
        return text

    def required(self) -> str:
        if text := self.text():
            return text
        raise self.refuse("is missing or empty")


def same_server(found: str, wanted: str) -> bool:
    try:
        # client-go cannot parse a URL with spaces around it.
        return found == found.strip() and parse_server(found) == parse_server(wanted)
    except InputError:
        return False


def same_endpoint(found: str, wanted: str) -> bool:
    """kubeadm takes no URL here, and gives a missing port a value that depends on the node."""
    try:
        return "/" not in found and found == found.strip() and split_address(found) == split_address(wanted)
    except InputError:
        return False


def host_key(name: str) -> str:
    try:
        return canonical_host(name)
    except InputError:
        return name
