"""Find and replace a node's IPv4 address in a text of any format. The node and the controller both use this."""

from __future__ import annotations

import re
from typing import Container, Mapping

from ._files import Edit, apply_edits

_WORD = re.compile(
    # These two are matched to be passed over: a comment, and what tokens name, which a change would void them all for.
    r"(?<!\S)#.*"
    r"""|(?:service-account-issuer|api-audiences)["']?(?:\s+value:|[=:])\s*\S+"""
    # An address is no part of a name, and not that of a network.
    r"|(?<![\w.-])(\d{1,3}(?:\.\d{1,3}){3})(?![\w-]|\.\w|/(?!32\b)\d)"
)


def addresses_in(text: str, among: Container[str]) -> list[str]:
    return sorted({match[1] for match in _WORD.finditer(text) if match[1] and match[1] in among})


def address_edits(text: str, moves: Mapping[str, str]) -> list[Edit]:
    """`moves` has the new address for each old one."""
    return [Edit(*match.span(), moves[match[1]]) for match in _WORD.finditer(text) if match[1] in moves]


def replace_addresses(text: str, moves: Mapping[str, str]) -> str:
    return apply_edits(text, address_edits(text, moves))
