"""Find the scalars of a YAML or JSON text, and pick values out of it, on a node that has no YAML library.

Each character is taken as punctuation, a scalar or a comment, or else the text is refused. Masking relies on that.
A file that does not parse has no values. Kubernetes reads only the first document of a kubeconfig or a manifest.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterator

from ._files import digest
from ._kubeconfig import listed, select

MAX_SIZE = 4 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 50000
# A refused text leaves its node masked whole, with one of these at the fault. No format allows them, so that such a
# text can never read as a sound one.
NOT_TEXT, NOT_YAML, TOO_LARGE, TOO_DEEP, TOO_MANY = "\x00", "\x1a", "\x1c", "\x1d", "\x1e"
CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
BINARY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_SPACE = re.compile(r"[ \t\n]*")
_REST_OF_LINE = re.compile(r"[^\n]*")
_MARKER = re.compile(r"(?<![^\n])(?:---|\.\.\.)(?![^ \t\n])")
_DIRECTIVE = re.compile(r"%YAML +1\.[12]")
_DASH = re.compile(r"-(?![^ \t\n])")
_COLON = re.compile(r"[ \t]*:(?![^ \t\n])")
_PROPERTY = re.compile(r"(?:&([\w-]+)|!!(?:str|int|bool|null|float|map|seq))(?![^ \t\n])", re.ASCII)
_ALIAS = re.compile(r"\*([\w-]+)", re.ASCII)
_QUOTED = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^']*(?:''[^']*)*'""", re.DOTALL)
_PLAIN_START = re.compile(r"""[^\s?:,\[\]{}#&*!|>'"%@`-]|[?:-]\S""", re.ASCII)
_PLAIN = re.compile(r"(?:[^\s:]+|:(?=\S)|[ \t]+(?=[^\s#:]|:\S))+", re.ASCII)
_PLAIN_IN_FLOW = re.compile(r"(?:[^\s:,\[\]{}]+|:(?=[^\s,\[\]{}])|[ \t]+(?=[^\s#:,\[\]{}]))+", re.ASCII)
_BLOCK_HEADER = re.compile(r"[|>](?:[+-][1-9]?|[1-9][+-]?)?(?![^ \t\n])")
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|(?:\r\n?|\n)[ \t]*|.)|[ \t\r\n]+")
_WHITE = re.compile(r"[ \t\r\n]+")
_ESCAPED = dict(zip("0abtnvfreN_LP", "\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029"))
# Each use of one of these adds to a list. Of any other flag, the last use counts.
_LIST_FLAGS = frozenset(
    {"etcd-servers", "api-audiences", "service-account-issuer", "requestheader-allowed-names"}
    | {"etcd-servers-overrides"}
    | {"requestheader-username-headers", "requestheader-uid-headers", "requestheader-group-headers"}
    | {"requestheader-extra-headers-prefix", "enable-admission-plugins", "disable-admission-plugins"}
    | {"service-account-key-file"}
)


class Unreadable(Exception):
    def __init__(self, offset: int, cause: str = NOT_YAML) -> None:
        super().__init__(offset)
        self.offset, self.cause = offset, cause


def check_limits(offset: int, depth: int, count: int) -> None:
    if depth > MAX_DEPTH or count > MAX_VALUES:
        raise Unreadable(offset, TOO_DEEP if depth > MAX_DEPTH else TOO_MANY)


def check_characters(text: str, forbidden: re.Pattern[str]) -> None:
    if len(text) > MAX_SIZE:
        raise Unreadable(0, TOO_LARGE)
    match = forbidden.search(text)
    if match:
        raise Unreadable(match.start(), NOT_TEXT)


class Node:
    """A scalar, whose span lies inside any quotes, a list or a mapping. An alias is the very node that it names."""

    __slots__ = ("end", "items", "pairs", "start", "style", "value")

    def __init__(self, start: int = 0, end: int = 0, value: str | None = None, style: str = "") -> None:
        self.start, self.end, self.value, self.style = start, end, value, style
        self.items: list[Node] = []
        self.pairs: list[tuple[Node, Node]] = []

    def __getitem__(self, key: str) -> Node:
        """A mapping's own value, or else one that it merges, or else an empty node."""
        pending, seen = [self], set()
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                for name, value in reversed(node.pairs):
                    if name.value == key:
                        return value
                    if name.value == "<<" and not name.style:
                        pending += reversed(value.items or [value])
        return Node()

    def each(self) -> list[Node]:
        """A list's items, without the repeats that aliases make."""
        return list(dict.fromkeys(self.items))

    def raw(self) -> str:
        return "" if not self.style and self.value in ("~", "null", "Null", "NULL") else self.value or ""


def _unfold(match: re.Match[str]) -> str:
    text = match.group()
    if text[0] != "\\":
        breaks = text.count("\n") or text.count("\r")
        return text if not breaks else "\n" * (breaks - 1) or " "
    if text[1] in "\r\n":
        return ""
    return chr(int(text[2:], 16)) if len(text) > 2 else _ESCAPED.get(text[1], text[1])


class Tree:
    def __init__(self, source: str) -> None:
        check_characters(source, BINARY)
        if "\n\ufeff" in source:
            raise Unreadable(source.index("\n\ufeff") + 1)
        self.documents: list[Node] = []
        self.scalars: list[Node] = []
        self.comments: list[tuple[int, int]] = []
        self.anchors: list[tuple[int, str]] = []
        self.aliased: set[str] = set()
        self._source = source
        # One kind of line end and no BOM, at the same offsets.
        text = source.replace("\r\n", " \n").replace("\r", "\n")
        self._text = "\n" + text[1:] if text.startswith("\ufeff") else text
        self._at = 0
        self._count = 0
        self._named: dict[str, Node] = {}
        while self._skip():
            self._enter(0)
            if not (self._take(_MARKER) or self._take(_DIRECTIVE)):
                self.documents.append(self._block(-1, 0, False))
                if not self._at_end():
                    raise Unreadable(self._at)

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        if not match:
            return ""
        self._at = match.end()
        return match.group()

    def _skip(self) -> str:
        """Pass spaces and comments, and give the next character."""
        while True:
            self._take(_SPACE)
            start = self._at
            if not self._text.startswith("#", start):
                return self._text[start : start + 1]
            self._enter(0)
            self._take(_REST_OF_LINE)
            self.comments.append((start + 1, self._at))

    def _at_end(self) -> bool:
        return not self._skip() or bool(_MARKER.match(self._text, self._at))

    def _indent(self) -> str:
        return self._text[self._text.rfind("\n", 0, self._at) + 1 : self._at]

    def _goes_on(self, column: int) -> bool:
        """Whether the next token starts a line at this column."""
        if self._at_end():
            return False
        indent = self._indent()
        if indent.strip(" ") or len(indent) > column:
            raise Unreadable(self._at)
        return len(indent) == column

    def _enter(self, depth: int) -> None:
        self._count += 1
        check_limits(self._at, depth, self._count)

    def _scalar(self, start: int, end: int, value: str, style: str = "") -> Node:
        self.scalars.append(Node(start, end, value, style))
        return self.scalars[-1]

    def _name(self, start: int, word: str, node: Node) -> Node:
        if word[0] == "&":
            self.anchors.append((start + 1, word[1:]))
            self._named[word[1:]] = node
        return node

    def _block(self, parent: int, depth: int, after_key: bool) -> Node:
        self._enter(depth)
        if self._at_end():
            return Node(value="")
        start, indent = self._at, self._indent()
        column, fresh, dash = len(indent), not indent.strip(" "), _DASH.match(self._text, start)
        if fresh and column <= parent and not (after_key and dash and column == parent):
            return Node(value="")
        if fresh or not after_key:
            if dash:
                return self._list(column, depth)
            if self._is_key():
                return self._mapping(column, depth)
        word = self._take(_PROPERTY)
        if word:
            return self._name(start, word, self._block(parent, depth + 1, after_key))
        header = self._take(_BLOCK_HEADER)
        return self._block_scalar(header, parent) if header else self._inline(parent, depth, _PLAIN)

    def _is_key(self) -> bool:
        text, at = self._text, self._at
        match = (_PLAIN if _PLAIN_START.match(text, at) else _QUOTED).match(text, at)
        return bool(match and "\n" not in match.group() and _COLON.match(text, match.end()))

    def _list(self, column: int, depth: int) -> Node:
        node = Node(self._at)
        while self._take(_DASH):
            node.items.append(self._block(column, depth + 1, False))
            if not self._goes_on(column):
                break
        return node

    def _mapping(self, column: int, depth: int) -> Node:
        node = Node(self._at)
        while True:
            if not self._is_key():
                raise Unreadable(self._at)
            self._enter(depth)
            key = self._inline(column, depth, _PLAIN)
            self._take(_COLON)
            node.pairs.append((key, self._block(column, depth + 1, True)))
            if not self._goes_on(column):
                return node

    def _block_scalar(self, header: str, parent: int) -> Node:
        start = self._at
        rest = self._take(_REST_OF_LINE).lstrip()
        if rest:
            if rest[0] != "#":
                raise Unreadable(start)
            self.comments.append((self._at - len(rest) + 1, self._at))
        digit = header.strip("|>+-")
        start, width = self._at, max(parent, 0) + int(digit) if digit else 0
        while self._at < len(self._text):
            line_end = self._at
            self._at += 1
            line = self._take(_REST_OF_LINE)
            indent = len(line) - len(line.lstrip(" "))
            if indent < len(line):
                width = width or max(indent, parent + 1, 1)
                if indent < width:
                    self._at = line_end
                    break
        lines = [line[width:] for line in self._source[start : self._at].splitlines()[1:]]
        value = "\n".join(lines).rstrip("\n")
        if header[0] == ">":
            value = _WHITE.sub(_unfold, value)
        return self._scalar(start, self._at, value + ("" if "-" in header or not value else "\n"), header[0])

    def _inline(self, parent: int, depth: int, plain: re.Pattern[str]) -> Node:
        start = self._at
        if self._text.startswith(("[", "{"), start):
            return self._flow(depth)
        if self._take(_QUOTED):
            quote, raw = self._text[start], self._source[start + 1 : self._at - 1]
            value = _ESCAPE.sub(_unfold, raw) if quote == '"' else _WHITE.sub(_unfold, raw).replace("''", "'")
            return self._scalar(start + 1, self._at - 1, value, quote)
        alias = self._take(_ALIAS)[1:]
        if alias in self._named:
            self.aliased.add(alias)
            return self._named[alias]
        if not _PLAIN_START.match(self._text, start) or not self._take(plain):
            raise Unreadable(start)
        while True:
            end = self._at
            gap = self._take(_SPACE)
            deeper = "\n" in gap and len(gap) - gap.rfind("\n") - 1 > parent
            if not deeper or self._text.startswith("#", self._at) or self._take(_MARKER) or not self._take(plain):
                self._at = end
                return self._scalar(start, end, _WHITE.sub(_unfold, self._source[start:end]))

    def _flow(self, depth: int) -> Node:
        node, closer = Node(self._at), "]" if self._text[self._at] == "[" else "}"
        self._at += 1
        while self._skip() != closer:
            item = self._flow_item(depth + 1)
            if self._skip() == ":":
                self._at += 1
                holder = node if closer == "}" else Node()
                holder.pairs.append((item, self._flow_item(depth + 1)))
                item = holder
            if item is not node:
                node.items.append(item)
            if self._skip() == ",":
                self._at += 1
            elif self._skip() != closer:
                raise Unreadable(self._at)
        self._at += 1
        return node

    def _flow_item(self, depth: int) -> Node:
        self._enter(depth)
        if self._skip() in (",", "]", "}"):
            return Node(value="")
        start = self._at
        if self._text.startswith(":", start):
            raise Unreadable(start)
        word = self._take(_PROPERTY)
        return self._name(start, word, self._flow_item(depth + 1)) if word else self._inline(-1, depth, _PLAIN_IN_FLOW)


@lru_cache(maxsize=32)
def parse(text: str) -> Tree:
    """Cached, since a survey masks each file and reads several values from it."""
    return Tree(text)


@lru_cache(maxsize=32)
def _root(text: str) -> Node:
    """Cached too, or a file that does not parse would be tried for each value."""
    try:
        return next(iter(parse(text).documents), Node())
    except Unreadable:
        return Node()


def _in_use(root: Node, context_name: str | None) -> Iterator[Node]:
    context, cluster, user = select([root], context_name)
    for kind, choice in (("cluster", cluster), ("user", user)):
        entries = listed(root, kind)
        # With no context to go by, a lone entry can still be probed.
        if context.value is None and len(entries) == 1:
            yield entries[0][kind]
        elif choice.value:
            yield choice.value


def values(text: str, key: str, context: str | None = None) -> list[str]:
    """What this key holds in the cluster and user that a kubeconfig uses. The others may be another cluster's."""
    texts = [holder[key].raw().strip() for holder in _in_use(_root(text), context)]
    return [value for value in texts if value and not CONTROL.search(value)]


def flag_items(words: list[str]) -> Iterator[tuple[str, str, int]]:
    """Each flag's name and value, and the index of the word that holds the value. A bare flag is true."""
    for index, word in enumerate(words):
        if word.startswith("--") and len(word) > 2:
            name, equals, value = word[2:].partition("=")
            name = name.replace("_", "-")  # as Kubernetes' programs do
            if equals:
                yield name, value, index
            elif index + 1 < len(words) and not words[index + 1].startswith("-"):
                yield name, words[index + 1], index + 1
            else:
                yield name, "true", index


def flag_values(words: list[str]) -> dict[str, str]:
    uses: dict[str, list[str]] = {}
    for name, value, _ in flag_items(words):
        uses.setdefault(name, []).append(value)
    return {name: ",".join(given) if name in _LIST_FLAGS else given[-1] for name, given in uses.items()}


def flags(text: str) -> dict[str, str]:
    """The flags of a manifest's main container: the one with the pod's name, or else the first."""
    pod = _root(text)
    containers, name = pod["spec"]["containers"].each(), pod["metadata"]["name"].raw()
    first = containers[0] if containers else Node()
    main = next((container for container in containers if container["name"].raw() == name), first)
    words = [word.raw() for key in ("command", "args") for word in main[key].items]
    return {} if any(map(CONTROL.search, words)) else flag_values(words)


def host_paths(text: str) -> list[str]:
    """The paths of a manifest's hostPath volumes."""
    paths = (volume["hostPath"]["path"].raw() for volume in _root(text)["spec"]["volumes"].items)
    return [path for path in paths if path and not CONTROL.search(path)]


def meaning(text: str) -> str:
    """A digest of the first document's values, whatever its comments, quotes and order of keys."""

    # Cached, since aliases can lead to one node in countless ways.
    @lru_cache(maxsize=None)
    def of(node: Node, depth: int) -> str:
        if node.value is not None or depth > MAX_DEPTH:
            return digest(node.value)
        pairs = sorted([of(name, depth + 1), of(value, depth + 1)] for name, value in node.pairs)
        return digest([pairs, [of(item, depth + 1) for item in node.items]])

    return of(_root(text), 0)
