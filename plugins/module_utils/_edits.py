"""Edits as spans of characters.

The controller sees a file only with its secrets masked. Masking keeps every length, so a span that is worked out
on the masked text fits the real one.
"""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple, Sequence

from ._errors import InputError


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def decode(data: bytes) -> str:
    """Text that encodes back to the same bytes, with any BOM and line ends."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def apply_edits(text: str, edits: Iterable[Sequence[Any]]) -> str:
    """Apply edits that were all worked out on `text`. Insertions at one offset keep their order."""
    pieces, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: (edit[0], edit[1])):
        if not position <= start <= end <= len(text):
            raise InputError("two edits overlap, or one lies outside the text")
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])
