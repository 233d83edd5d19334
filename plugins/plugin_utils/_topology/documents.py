"""An installer's configuration file, given in a variable as text, as one document, or as a list of either."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from .._values import VariableError, as_bool, as_list, as_text, lookup, plain
from .model import Variables

_MAX_CHARACTERS = 1_000_000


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
