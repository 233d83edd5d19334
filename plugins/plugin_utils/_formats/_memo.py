"""Most nodes hold the same text, which need be read only once."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Reader = TypeVar("_Reader", bound=Callable[..., Any])
_MOST_TEXTS = 256
_LONGEST_TEXT = 1 << 16


def by_text(reader: _Reader) -> _Reader:
    """Remember what `reader(text, place, ...)` returns, which nobody may change. Only its errors name the place."""
    known: dict[Any, Any] = {}

    @wraps(reader)
    def read(text: str, place: str, *args: Any, **kwargs: Any) -> Any:
        key = (text, *args, *kwargs.items())
        # Taken out and put back, so that the first key is always the one longest unused.
        result = known.pop(key, None) or reader(text, place, *args, **kwargs)
        if len(text) <= _LONGEST_TEXT:
            known[key] = result
        if len(known) > _MOST_TEXTS:
            del known[next(iter(known))]
        return result

    return cast(_Reader, read)
