"""Pick values out of a YAML or JSON file on a node. A file that does not parse has none."""

from __future__ import annotations

from typing import Iterator

from ._yaml_tree import Node, Tree, Unreadable


def _under(text: str, keys: tuple[str, ...]) -> Iterator[Node]:
    """The values of these keys, in the file's order. An anchored collection is visited once."""
    try:
        pending = [(False, document) for document in reversed(Tree(text).documents)]
    except Unreadable:
        return
    seen = set()
    while pending:
        wanted, node = pending.pop()
        if wanted:
            yield node
        if node not in seen:
            seen.add(node)
            pending += [(key.value in keys, value) for key, value in reversed(node.pairs)]
            pending += [(False, item) for item in reversed(node.items)]


def values(text: str, key: str) -> list[str]:
    """Every scalar that this key holds, but for empty and null ones."""
    found = [node for node in _under(text, (key,)) if node.style or node.value not in ("~", "null")]
    return [node.value.strip() for node in found if node.value and node.value.strip()]


def flag_items(words: list[str]) -> Iterator[tuple[str, str, int]]:
    """Each flag's name and value, and the index of the word that holds the value. A bare flag is true."""
    for index, word in enumerate(words):
        if word.startswith("--") and len(word) > 2:
            name, equals, value = word[2:].partition("=")
            if equals:
                yield name, value, index
            elif index + 1 < len(words) and not words[index + 1].startswith("-"):
                yield name, words[index + 1], index + 1
            else:
                yield name, "true", index


def flags(text: str) -> dict[str, str]:
    """The flags in a manifest's commands and arguments. The last of a repeated flag wins."""
    lists = dict.fromkeys(_under(text, ("command", "args")))
    return {name: value for node in lists for name, value, _ in flag_items([item.value or "" for item in node.items])}
