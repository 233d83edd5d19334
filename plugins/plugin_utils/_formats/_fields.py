"""Typed access to a parsed document, with errors that name the file and the field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._mask import is_masked
from .yaml_text import Path, path_name


@dataclass(frozen=True)
class Field:
    """A value, which is None if absent, and the way to it."""

    value: Any
    place: str
    path: Path = ()

    def refuse(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {path_name(self.path)} {cause}")

    def __getitem__(self, key: str) -> Field:
        return Field(self._mapping().get(key), self.place, (*self.path, key))

    def _mapping(self) -> dict[Any, Any]:
        if self.value is not None and not isinstance(self.value, dict):
            raise self.refuse("is not a mapping; the file may be truncated or of another kind")
        return self.value or {}

    def entries(self) -> dict[str, Field]:
        return {str(key): self[key] for key in self._mapping()}

    def each(self) -> list[Field]:
        if self.value is not None and not isinstance(self.value, list):
            raise self.refuse("is not a list")
        return [Field(item, self.place, (*self.path, index)) for index, item in enumerate(self.value or [])]

    def raw(self) -> str:
        """A scalar as text, which may be masked or empty."""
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

    def required(self) -> str:
        if text := self.text():
            return text
        raise self.refuse("is missing or empty")
