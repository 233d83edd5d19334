"""A task's variables, evaluated one at a time when they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Evaluated(Mapping[str, Any]):
    def __init__(self, raw: Mapping[str, Any], evaluate: Callable[[Any], Any]) -> None:
        self._raw, self._evaluate = raw, evaluate

    def __getitem__(self, name: str) -> Any:
        # These two are lazy already, and evaluating them would read every host.
        return self._raw[name] if name in ("hostvars", "groups") else self._evaluate(self._raw[name])

    def __contains__(self, name: object) -> bool:
        return name in self._raw

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)
