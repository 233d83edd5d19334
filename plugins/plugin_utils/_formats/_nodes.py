"""Parse YAML into nodes that know their place in the text, within limits, and into plain values."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ...module_utils._errors import InputError
from ...module_utils._mask import NOT_YAML
from ...module_utils._yaml_tree import BINARY, MAX_DEPTH, MAX_SIZE, MAX_VALUES

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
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


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def check_text(text: str, place: str) -> None:
    """Refuse what cannot be a configuration file of any kind."""
    if len(text) > MAX_SIZE:
        raise InputError(f"{place} is too large: the limit is {MAX_SIZE // 2**20} MiB")
    if found := BINARY.search(text):
        if found.group() == NOT_YAML:
            raise InputError(
                f"{place} is not valid YAML at line {line_of(text, found.start())}: "
                "it is truncated, garbled, too deeply nested or has too many aliases"
            )
        raise InputError(f"{place} is binary, or is not saved as UTF-8")
    if not text.lstrip("\ufeff").strip():
        raise InputError(f"{place} is empty")


class _Composer:
    def __init__(self, text: str, place: str) -> None:
        self._text, self._place = text, place
        self._shift = int(text.startswith("\ufeff"))
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def _refuse(self, offset: int, cause: str) -> InputError:
        return InputError(f"{self._place}, line {line_of(self._text, offset)}: {cause}")

    def documents(self) -> list[Node]:
        body = self._text[self._shift :]
        if body.lstrip().startswith("{"):
            # JSON may be indented with tabs, which PyYAML refuses.
            body = body.replace("\t", " ")
        # Builds of libyaml differ on whether offsets count bytes or characters.
        self._events = yaml.parse(body, Loader=_FAST_LOADER if body.isascii() else yaml.SafeLoader)
        try:
            return [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        except yaml.MarkedYAMLError as error:
            # PyYAML's own message quotes the line, which may hold a secret.
            offset = error.problem_mark.index if error.problem_mark else 0
            cause = re.sub(r",? but (found|got) .*", "", error.problem or "")
            raise self._refuse(offset, f"not valid YAML, or truncated ({cause})") from None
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
            raise self._refuse(node.start, f"nested too deep: the limit is {MAX_DEPTH} levels")
        if self._size > MAX_VALUES:
            raise self._refuse(node.start, f"too many values: the limit is {MAX_VALUES}, with aliases expanded")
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
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            node.items.append(self._node(event, depth + 1))
        node.flow = bool(opening.flow_style)
        node.end = event.end_mark.index + self._shift if node.flow else node.items[-1].end
        node.size += sum(item.size for item in node.items)
        node.height = 1 + max((item.height for item in node.items), default=0)
        is_list = isinstance(opening, yaml.SequenceStartEvent)
        node.value = [item.value for item in node.items] if is_list else self._mapping(node.items)

    def _mapping(self, items: list[Node]) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key.value, dict | list):
                raise self._refuse(key.start, "a key is a list or mapping; is this a template that was not filled in?")
            if key.value in own:
                raise self._refuse(key.start, f"duplicate key {key.value!r}; programs differ on which one counts")
            own[key.value] = value.value
        merged = own.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise self._refuse(items[0].start, "<< can merge only mappings")
            own |= {key: value for key, value in source.items() if key not in own}
        return own


def compose(text: str, place: str) -> list[Node]:
    """The documents that are not empty, of which there is at least one."""
    check_text(text, place)
    documents = [node for node in _Composer(text, place).documents() if node.value is not None]
    if not documents:
        raise InputError(f"{place} is empty but for comments")
    return documents
