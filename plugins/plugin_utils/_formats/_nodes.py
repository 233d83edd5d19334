"""Parse YAML into nodes that know their place in the text, within limits, and into plain values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import yaml

from ...module_utils._errors import InputError
from ...module_utils._yaml_tree import BINARY, MAX_DEPTH, MAX_SIZE, MAX_VALUES, NOT_YAML, TOO_DEEP, TOO_LARGE, TOO_MANY

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Builds of libyaml differ on whether offsets count bytes or characters.
_COUNTS_CHARACTERS = cast(Any, yaml.compose("\xe9", _FAST_LOADER)).end_mark.index == 1
CAUSES = {
    NOT_YAML: "not valid YAML, or truncated",
    TOO_LARGE: f"too large: the limit is {MAX_SIZE >> 20} MiB",
    TOO_DEEP: f"nested too deep: the limit is {MAX_DEPTH} levels",
    TOO_MANY: f"too many values: the limit is {MAX_VALUES}, with any aliases expanded",
}
# Kubernetes' parser has YAML 1.1's booleans but, unlike PyYAML, never reads 2001:0:0:0:0:0:0:1 as a number.
_CONSTANTS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?[0-9]{1,30}\.[0-9]{1,30}")


@dataclass(eq=False, slots=True)
class Node:
    start: int
    end: int
    value: Any
    """The plain value, with merges done. It is shared with every alias of the node."""
    style: str = ""
    flow: bool = False
    items: list[Node] = field(default_factory=list)
    """A list's items, or a mapping's keys and values in turn."""
    target: Node | None = None
    """What an alias names."""
    size: int = 1
    height: int = 0


def plain_value(text: str) -> Any:
    """What an unquoted scalar means."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def refusal(text: str, place: str, offset: int, cause: str) -> InputError:
    line = text.count("\n", 0, offset) + 1
    return InputError(f"{place}, line {line}: {cause}")


def check_text(text: str, place: str, forbidden: re.Pattern[str] = BINARY) -> None:
    """Refuse what cannot be a configuration file of any kind, and what a node has refused."""
    if len(text) > MAX_SIZE:
        raise InputError(f"{place} is {CAUSES[TOO_LARGE]}")
    if found := forbidden.search(text):
        # A node leaves one mark in a text that is masked whole. In a binary file the same byte means nothing.
        marked = re.fullmatch(r"[ \t\r\n^]*", text.replace(found.group(), "", 1))
        cause = CAUSES.get(found.group()) if marked else None
        raise refusal(text, place, found.start(), cause or "binary, or not saved as UTF-8")
    if not text.lstrip("\ufeff").strip():
        raise InputError(f"{place} is empty")


class _Composer:
    def __init__(self, text: str, place: str) -> None:
        self._text, self._place = text, place
        self._shift = int(text.startswith("\ufeff"))
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def _refuse(self, offset: int, cause: str) -> InputError:
        return refusal(self._text, self._place, offset, cause)

    def documents(self) -> list[Node]:
        body = self._text[self._shift :]
        if body.lstrip().startswith("{"):
            # JSON may be indented with tabs, which PyYAML refuses.
            body = body.replace("\t", " ")
        try:
            loader = (_FAST_LOADER if _COUNTS_CHARACTERS or body.isascii() else yaml.SafeLoader)(body)
            self._events: Iterator[Any] = iter(loader.get_event, None)
            return [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        except yaml.MarkedYAMLError as error:
            # PyYAML's own message quotes the line, which may hold a secret.
            offset = error.problem_mark.index if error.problem_mark else 0
            cause = re.sub(r",? but (found|got) .*", "", error.problem or "")
            # Some builds of libyaml, looking ahead, meet a limit of their own first.
            cause = CAUSES[TOO_DEEP] if "nesting depth" in cause else f"{CAUSES[NOT_YAML]} ({cause})"
            raise self._refuse(offset, cause) from None
        except (yaml.YAMLError, ValueError, OverflowError):
            raise InputError(f"{self._place} holds a character that YAML does not allow") from None

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(event.start_mark.index + self._shift, event.end_mark.index + self._shift, None)
        if isinstance(event, yaml.AliasEvent):
            node.target = self._anchors.get(event.anchor or "")
            if node.target is None:
                raise self._refuse(node.start, "an alias names no anchor that ends before it")
            node.value, node.size, node.height = node.target.value, node.target.size, node.target.height
        self._size += node.size
        if depth + node.height > MAX_DEPTH:
            raise self._refuse(node.start, CAUSES[TOO_DEEP])
        if self._size > MAX_VALUES:
            raise self._refuse(node.start, CAUSES[TOO_MANY])
        if isinstance(event, yaml.ScalarEvent):
            node.style = event.style or ""
            is_text = node.style or event.tag == "tag:yaml.org,2002:str"
            node.value = event.value if is_text else plain_value(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._fill(node, event, depth)
        if event.anchor and node.target is None:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: Node, opening: Any, depth: int) -> None:
        for event in self._events:
            if type(event) in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
                break
            node.items.append(self._node(event, depth + 1))
        node.flow = bool(opening.flow_style)
        node.end = event.end_mark.index + self._shift if node.flow else node.items[-1].end
        node.size += sum(item.size for item in node.items)
        node.height = 1 + max((item.height for item in node.items), default=0)
        is_list = isinstance(opening, yaml.SequenceStartEvent)
        node.value = [item.value for item in node.items] if is_list else self._mapping(node.items)

    def _mapping(self, items: list[Node]) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        own = set()
        for key, value in zip(items[::2], items[1::2], strict=True):
            name = key.value
            if isinstance(name, (dict, list)):
                raise self._refuse(key.start, "a key is a list or mapping; is this a template that was not filled in?")
            if name in own:
                raise self._refuse(key.start, f"duplicate key {_shown(name)}; programs differ on which one counts")
            own.add(name)
            if name == "<<" and not key.style:
                self._merge(found, key, value.value)
            else:
                found[name] = value.value
        return found

    def _merge(self, found: dict[Any, Any], key: Node, sources: Any) -> None:
        merged: dict[Any, Any] = {}
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise self._refuse(key.start, "<< can merge only mappings")
            for name, value in source.items():
                merged.setdefault(name, value)
        for name, value in merged.items():
            # YAML says that a mapping's own key wins. In Kubernetes' parser the later one does.
            if found.setdefault(name, value) != value:
                raise self._refuse(key.start, f"Kubernetes lets << override the {_shown(name)} above it; put << first")


def _shown(key: object) -> str:
    """In a garbled file a key may be a secret."""
    return repr(key) if re.fullmatch(r"[A-Za-z<-]{1,40}", str(key)) else "name"


def compose(text: str, place: str, first_counts: bool = False) -> list[Node]:
    """The documents that are not empty, of which there is at least one."""
    check_text(text, place)
    documents = _Composer(text, place).documents()
    filled = [node for node in documents if node.value is not None]
    if not filled:
        raise InputError(f"{place} is empty but for comments")
    if first_counts and filled[0] is not documents[0]:
        raise InputError(f"{place} starts with an empty document, and Kubernetes reads only the first; remove a ---")
    return filled
