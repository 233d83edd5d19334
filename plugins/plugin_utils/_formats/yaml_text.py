"""Read YAML or JSON within limits, and change one value in it without touching any other character."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import yaml

from ...module_utils._errors import InputError
from ...module_utils._files import Edit, apply_edits
from ...module_utils._mask import is_masked
from ...module_utils._scan import BINARY, MAX_DEPTH, MAX_SIZE, MAX_VALUES, NOT_YAML, TOO_DEEP, TOO_LARGE, TOO_MANY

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
Path = Sequence[str | int]
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_LINE_END = re.compile(r"[^\r\n]*")
_SAFE_PLAIN = re.compile(r"(?:--)?[\w/][\w./:=@+,\[\]-]*(?<!:)", re.ASCII)
# Whatever some YAML parser takes for a number, a date or a constant.
_NOT_TEXT = re.compile(
    r"[\d_:-]+(?:\.[\d_]*)?(?:e[-+]?\d+)?|0[xob]\w+|\d{4}-\d+-\d+T.*|y|n|yes|no|on|off|true|false|null", re.IGNORECASE
)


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
    if match := forbidden.search(text):
        # A node leaves one mark in a text that is masked whole. In a binary file the same byte means nothing.
        marked = re.fullmatch(r"[ \t\r\n^]*", text.replace(match.group(), "", 1))
        cause = CAUSES.get(match.group()) if marked else None
        raise refusal(text, place, match.start(), cause or "binary, or not saved as UTF-8")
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
        mapping: dict[Any, Any] = {}
        own = set()
        for key, value in zip(items[::2], items[1::2], strict=True):
            name = key.value
            if isinstance(name, (dict, list)):
                raise self._refuse(key.start, "a key is a list or mapping; is this a template that was not filled in?")
            if name in own:
                raise self._refuse(key.start, f"duplicate key {_shown(name)}; programs differ on which one counts")
            own.add(name)
            if name == "<<" and not key.style:
                self._merge(mapping, key, value.value)
            else:
                mapping[name] = value.value
        return mapping

    def _merge(self, mapping: dict[Any, Any], key: Node, sources: Any) -> None:
        merged: dict[Any, Any] = {}
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise self._refuse(key.start, "<< can merge only mappings")
            for name, value in source.items():
                merged.setdefault(name, value)
        for name, value in merged.items():
            # YAML says that a mapping's own key wins. In Kubernetes' parser the later one does.
            if mapping.setdefault(name, value) != value:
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


def load_all(text: str, place: str) -> list[Any]:
    """The documents that are not empty."""
    return [node.value for node in compose(text, place)]


def load_first(text: str, place: str) -> Any:
    """All that Kubernetes reads of a kubeconfig or a static pod's manifest."""
    return compose(text, place, first_counts=True)[0].value


def path_name(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".") or "the document"


def newline_of(text: str) -> str:
    match = re.search(r"\r\n?|\n", text)
    return match.group() if match else "\n"


def _spell(value: Any, style: str, flow: bool) -> str:
    """A value on one line, in the given quotes where they can hold it."""
    if isinstance(value, dict):
        pairs = (f"{_spell(key, style, True)}: {_spell(item, style, True)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_spell(item, style, True) for item in value) + "]"
    if isinstance(value, str) and style != '"':
        if style == "'" and value.isprintable():
            return "'" + value.replace("'", "''") + "'"
        if _SAFE_PLAIN.fullmatch(value) and not _NOT_TEXT.fullmatch(value) and not (flow and set(value) & set(":,[]")):
            return value
    # YAML has no surrogate pairs, which is how JSON escapes some characters.
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _block_lines(value: Any, style: str = "") -> list[str]:
    """A value in block style, laid out as kubeadm does."""
    lines = []
    if value and isinstance(value, list):
        for item in value:
            first, *rest = _block_lines(item, style)
            lines += [f"- {first}", *(f"  {line}" for line in rest)]
    elif value and isinstance(value, dict):
        for key, item in value.items():
            name, below = _spell(key, "", False), _block_lines(item)
            if item and isinstance(item, dict | list):
                lines += [f"{name}:", *(f"  {line}" if isinstance(item, dict) else line for line in below)]
            else:
                lines.append(f"{name}: {below[0]}")
    return lines or [_spell(value, style, False)]


def _with_value(holder: Any, path: Path, value: Any) -> Any:
    """A copy that differs at this path alone, whatever aliases share."""
    if not path:
        return value
    step = path[0]
    if isinstance(holder, list) and isinstance(step, int):
        return [*holder[:step], _with_value(holder[step], path[1:], value), *holder[step + 1 :]]
    return {**(holder or {}), step: _with_value((holder or {}).get(step), path[1:], value)}


class _Editor:
    """Walks as far down a path as the text goes: `node` is where it stopped, and `rest` is what is missing."""

    def __init__(self, text: str, place: str, path: Path, document: int) -> None:
        self._text, self._place, self._path, self._document = text, place, path, document
        self._roots = compose(text, place)
        self.node = self._parent = self._roots[document]
        self._key: Node | None = None
        self._is_json = self.node.flow and bool(self.node.items) and self.node.items[0].style == '"'
        self.rest = list(path)
        while self.rest and self._descend(self.node, self.rest[0]):
            del self.rest[0]
        self.current = self.node.value
        for step in self.rest:
            if isinstance(step, int) or not isinstance(self.current, dict | None):
                raise self.refuse("its parent is missing or of another type")
            self.current = (self.current or {}).get(step)

    def refuse(self, cause: str) -> InputError:
        return InputError(f"{self._place}: cannot change {path_name(self._path)}: {cause}")

    def _descend(self, node: Node, step: str | int) -> bool:
        holder = node.target or node
        if isinstance(holder.value, list) and isinstance(step, int) and 0 <= step < len(holder.items):
            self._parent, self._key, self.node = holder, None, holder.items[step]
            return True
        if not isinstance(holder.value, dict) or step not in holder.value:
            return False
        pairs = {key.value: (key, value) for key, value in zip(holder.items[::2], holder.items[1::2], strict=True)}
        if step in pairs:
            self._parent, (self._key, self.node) = holder, pairs[step]
            return True
        merged = pairs["<<"][1]
        sources = (merged.target or merged).items if isinstance(merged.value, list) else [merged]
        source = next(source for source in sources if step in source.value)
        # A value that comes from an anchor is overridden, so that its other uses stay as they are.
        return not (source.target and len(self.rest) == 1) and self._descend(source, step)

    def checked(self, edits: list[Edit], value: Any) -> list[Edit]:
        if any(is_masked(edit.text) for edit in edits):
            raise self.refuse("that would write a masked value; change it by hand")
        expected = [root.value for root in self._roots]
        expected[self._document] = _with_value(expected[self._document], self._path, value)
        try:
            if load_all(apply_edits(self._text, edits), self._place) == expected:
                return edits
        except InputError:
            pass
        raise self.refuse("other values would change too, as when an anchor shares it; write it out in full first")

    def _column(self, offset: int) -> int:
        start = max(self._text.rfind("\n", 0, offset), self._text.rfind("\r", 0, offset)) + 1
        return len(self._text[start:offset].lstrip("\ufeff"))

    def _end(self, node: Node) -> int:
        """Where a node's last character is; a block scalar's span takes in the blank lines after it."""
        return node.start + len(self._text[node.start : node.end].rstrip())

    def _line_end(self, node: Node) -> int:
        return _match_end(_LINE_END, self._text, self._end(node))

    def _lines_after(self, node: Node, column: int, lines: list[str]) -> Edit:
        end, newline = self._line_end(node), newline_of(self._text)
        return Edit(end, end, "".join(newline + " " * column + line for line in lines))

    def _flow_tail(self, last: Node, spelled: list[str]) -> str:
        before = self._text[last.start - self._column(last.start) : last.start]
        gap = " " if before.strip() else newline_of(self._text) + before
        return "".join(f",{gap}{item}" for item in spelled)

    def put(self, value: Any) -> list[Edit]:
        """Replace the node, or add what is missing below it."""
        node, value = self.node, _with_value(None, self.rest, value)
        style = '"' if self._is_json else ""
        if self.rest and node.value:
            node = node.target or node
            if not node.flow:
                return [self._lines_after(node, self._column(node.items[0].start), _block_lines(value))]
            end = node.items[-1].end
            return [Edit(end, end, self._flow_tail(node.items[-2], [_spell(value, style, True)[1:-1]]))]
        start, end = _match_end(_PROPERTIES, self._text, node.start, node.end), self._end(node)
        if isinstance(value, dict | list) and self._key and not self._parent.flow:
            column = self._column(self._key.start) + (2 if isinstance(value, dict) else 0)
            start = len(self._text[:start].rstrip(" \t"))
            return [Edit(start, end, ""), self._lines_after(node, column, _block_lines(value))]
        spelled = _spell(value, node.style or style, self._parent.flow)
        header = re.compile(r"[|>]-[^\r\n]*\s+").match(self._text, start, end)
        if header and node.style and isinstance(value, str) and _SAFE_PLAIN.fullmatch(value):
            return [Edit(header.end(), end, value)]
        return [Edit(start, end, spelled if end > start else f" {spelled}")]

    def change_block_list(self, node: Node, remove: Collection[int], add: Sequence[Any]) -> list[Edit]:
        dashes = [self._text.rfind("-", 0, item.start) for item in node.items]
        edits = []
        for index in sorted(remove):
            line = dashes[index] - self._column(dashes[index])
            start = line - (2 if self._text.endswith("\r\n", 0, line) else 1)
            edits.append(Edit(start, self._line_end(node.items[index]), ""))
        if add:
            lines = _block_lines(list(add), node.items[-1].style)
            edits.append(self._lines_after(node, self._column(dashes[-1]), lines))
        elif len(remove) == len(node.items) and self._key:
            colon = _match_end(re.compile(r"\s*:(?:[ \t]+&\S+)?"), self._text, self._key.end)
            edits.insert(0, Edit(colon, colon, " []"))
        return edits

    def change_flow_list(self, node: Node, remove: Collection[int], add: Sequence[Any]) -> list[Edit]:
        items = node.items
        spelled = [_spell(value, '"' if self._is_json else items[-1].style, True) for value in add]
        last = max((index for index in range(len(items)) if index not in remove), default=-1)
        edits = [Edit(items[index].start, items[index + 1].start, "") for index in sorted(remove) if index < last]
        if last == len(items) - 1 or (last >= 0 and "#" not in self._text[items[last].end : items[last + 1].start]):
            return [*edits, Edit(items[last].end, items[-1].end, self._flow_tail(items[-1], spelled))]
        end = _match_end(re.compile(r"(?:\s*,)?"), self._text, items[-1].end)
        return [*edits, Edit(items[last + 1].start, end, ", ".join(spelled))]


def _match_end(pattern: re.Pattern[str], text: str, start: int, end: int | None = None) -> int:
    match = pattern.match(text, start, len(text) if end is None else end)
    return match.end() if match else start


def set_scalar(text: str, place: str, path: Path, value: str | int | bool, document: int = 0) -> list[Edit]:
    """Set a value, adding any keys that are missing. `document` counts as `load_all` does."""
    editor = _Editor(text, place, path, document)
    if isinstance(editor.current, dict | list):
        raise editor.refuse("it is a list or mapping")
    if editor.current == value and not is_masked(value):
        return []
    return editor.checked(editor.put(value), value)


def change_list(
    text: str, place: str, path: Path, add: Sequence[Any] = (), remove: Collection[int] = (), document: int = 0
) -> list[Edit]:
    """Append values to a list, which is made if absent, and drop the items at the indexes in `remove`."""
    editor = _Editor(text, place, path, document)
    if not isinstance(editor.current, list | None):
        raise editor.refuse("it is not a list")
    if not add and not remove:
        return []
    expected = [item for index, item in enumerate(editor.current or []) if index not in remove] + list(add)
    in_list = bool(path) and isinstance(path[-1], int)
    if not editor.current or editor.rest or editor.node.target or (in_list and 0 in remove):
        # Written out whole: a list that an anchor shares, or whose first item shares a line with its parent's dash.
        return editor.checked(editor.put(expected), expected)
    change = editor.change_flow_list if editor.node.flow else editor.change_block_list
    return editor.checked(change(editor.node, remove, add), expected)
