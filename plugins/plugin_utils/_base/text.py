"""Text from the cluster, made safe to show."""

from __future__ import annotations

import re
from collections.abc import Sequence

# What XML forbids or UTF-8 cannot encode, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    return _UNPRINTABLE.sub("\ufffd", str(value))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(hosts: Sequence[str]) -> str:
    """Host names for a message, which stays short on a large cluster."""
    return ", ".join(hosts[:5]) + (f" and {len(hosts) - 5} more" if len(hosts) > 5 else "")
