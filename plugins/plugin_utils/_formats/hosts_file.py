"""Read and change /etc/hosts."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...module_utils._errors import InputError
from ...module_utils._files import Edit, apply_edits
from .._base.address import as_ip, canonical_host
from .fields import host_key
from .yaml_text import newline_of

_LINE = re.compile(r"([^#\r\n]*)[^\r\n]*(?:\r\n?|\n)?")
# To a resolver, a byte-order mark or a no-break space is part of the word beside it.
_WORD = re.compile(r"\S+", re.ASCII)


def _entries(text: str) -> Iterator[tuple[re.Match[str], str, list[re.Match[str]]]]:
    """Each line, its address and its words. Like a resolver, this passes over lines that make no sense."""
    for line in _LINE.finditer(text):
        words = list(_WORD.finditer(text, line.start(), line.end(1)))
        if len(words) > 1 and (address := as_ip(words[0].group())):
            yield line, str(address), words


def read_hosts(text: str) -> dict[str, list[str]]:
    """The addresses of each name, in order, all in their canonical spelling."""
    hosts: dict[str, dict[str, None]] = {}
    for _, address, words in _entries(text):
        for word in words[1:]:
            hosts.setdefault(host_key(word.group()), {})[address] = None
    return {name: list(addresses) for name, addresses in hosts.items()}


def set_host(text: str, name: str, address: str) -> list[Edit]:
    """Make this the name's only address. Other names keep theirs."""
    name, address = canonical_host(name), canonical_host(address)
    if not as_ip(address):
        raise InputError(f"the hosts file needs an IP address for {name}, not {address!r}")
    before = read_hosts(text)
    placed = address in before.get(name, [])
    edits = []
    for line, listed, words in _entries(text):
        ours = [index for index in range(1, len(words)) if host_key(words[index].group()) == name]
        if listed == address or not ours:
            continue
        if len(ours) < len(words) - 1:
            edits += [Edit(words[index - 1].end(), words[index].end(), "") for index in ours]
        elif placed:
            edits.append(Edit(words[0].start(), words[-1].end() if "#" in line.group() else line.end(), ""))
        else:
            edits.append(Edit(*words[0].span(), address))
            placed = True
    if not placed:
        newline = newline_of(text)
        lead = "" if not text or text.endswith(("\n", "\r")) else newline
        edits.append(Edit(len(text), len(text), f"{lead}{address} {name}{newline}"))
    if read_hosts(apply_edits(text, edits)) != {**before, name: [address]}:
        raise InputError(f"the hosts file cannot be changed for {name} alone")
    return edits
