"""Mask all of a file or object but the fields that _mask_fields.py lists, before it leaves its node.

Text keeps its length and structure, so an edit that is worked out on the masked text fits the real one.
"""

from __future__ import annotations

import re
from functools import partial
from itertools import takewhile
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from ._files import apply_edits
from ._mask_fields import (
    COMMAND_LINE,
    DOCUMENT,
    FILE,
    FLAGS,
    MASK,
    OBJECT,
    VARIABLES,
    WHOLE,
    Settings,
    blank,
    field_of,
    keep_addresses,
    keep_any_address,
    keep_constant,
    keep_path,
    looks_secret,
    suggests_secret,
)
from ._scan import CONTROL, MAX_DEPTH, Node, Unreadable, check_characters, check_limits, parse

SECTIONS = frozenset(
    {"global", "defaults", "frontend", "backend", "listen", "userlist", "resolvers", "peers", "ring", "mailers"}
    | {"log-forward", "program", "cache", "http-errors"}
)
_ROUTING = SECTIONS | {"upstream", "proxy_pass", "server", "bind", "default_backend", "use_backend", "mode"}
_BLOCKS = frozenset({"stream", "http", "events", "location"})
_OPTION = re.compile(
    r"udp|ssl|check(?:-ssl)?|verify|none|required|backup|down|disabled|if|unless|(?:fast|down)?inter|fall|rise|weight"
    r"|maxconn|maxqueue|slowstart|port|send-proxy(?:-v2)?|on-marked-down|shutdown-sessions|ca-file|crt|id|cookie"
    r"|(?:weight|max_fails|max_conns|fail_timeout)=\d{1,6}[a-z]{0,2}|\d{1,5}(?:ms|s|m)?"
)
_NGINX_TOKEN = re.compile(
    r"""#[^\r\n]*|"(?:[^"\\]+|\\.?)*"?|'(?:[^'\\]+|\\.?)*'?|[;{}]|(?:\$\{|[^\s;{\\\ufeff]|\\.?)+""", re.DOTALL
)
_HAPROXY_TOKEN = re.compile(r"""#[^\r\n]*|(?:[^\s#"'\\\ufeff]+|\\.?|"(?:[^"\\\n]+|\\.?)*"?|'[^'\n]*'?)+|\n""")
_HAPROXY_LINE = re.compile(r"(?m)^\ufeff?[ \t]*(?:global|defaults|frontend|backend|bind)(?=\s)[^;{\n]*$")
_NGINX_BLOCK = re.compile(r"(?<![^\s;}\ufeff])(?:stream|http|events)\s*[{#]")
_KEY = re.compile(r"<<|[\w./:-]{0,200}")
_RANDOM = re.compile(r"\d[A-Za-z]+\d+[A-Za-z]+\d|[0-9a-f]{24}")
_LOOKS_LIKE_YAML = re.compile(r"""\s*[{\[]|[^\n]*\n\s*\S|[\w"']+: """)
_FLAG = re.compile(r"--([a-z][\w.-]{0,80})(?:=|\Z)|-[A-Za-z]\Z")
_PROGRAM = re.compile(r"(?:/[\w./-]{1,200}/|/)?[a-z][a-z.-]{0,40}")


class Word(NamedTuple):
    start: int
    end: int
    text: str


def is_nginx(text: str) -> bool:
    bare = re.sub(r"#[^\n]*", "", text)
    return not _HAPROXY_LINE.search(bare) and bool(_NGINX_BLOCK.search(bare) or re.search(r"(?m);[ \t\r]*$", bare))


def _tokens(text: str, nginx: bool) -> Iterator[Word]:
    for count, match in enumerate((_NGINX_TOKEN if nginx else _HAPROXY_TOKEN).finditer(text)):
        start, end = match.span()
        check_limits(start, 0, count)
        yield Word(start, end, text[start:end])


def statements(text: str, nginx: bool) -> Iterator[tuple[list[Word], Word]]:
    """Each statement's words and what closes it. The last is closed by the end of the text, an empty word."""
    words: list[Word] = []
    for token in _tokens(text, nginx):
        if token.text in ((";", "{", "}") if nginx else ("\n",)):
            yield words, token
            words = []
        elif token.text[0] != "#":
            words.append(token)
    yield words, Word(len(text), len(text), "")


def _address(word: str) -> str:
    match = re.fullmatch(r"""((["']?)(?:ipv[46]@|unix:)?)([^"']*)\2""", word)
    return match.group(1) + keep_addresses(match.group(3)) + match.group(2) if match else blank(word)


def _masked(words: list[Word], index: int, nginx: bool) -> str:
    directive, word, previous = words[0].text, words[index].text, words[index - 1].text
    if index == 0:
        return word if word in _ROUTING or word in _BLOCKS else blank(word)
    if directive not in _ROUTING or previous == "cookie":
        return blank(word)
    if index == 1 or (index == 2 and directive == "server" and not nginx):
        # Only an http block's proxy_pass has a scheme, and its path may be a secret.
        return blank(word) if "://" in word else _address(word)
    if previous in ("ca-file", "crt"):
        return keep_path(word) if word.startswith("/") or word.endswith((".pem", ".crt")) else blank(word)
    return word if _OPTION.fullmatch(word) else blank(word)


def mask_statements(text: str) -> str:
    # Both programs take a comment in any encoding.
    check_characters(text, CONTROL)
    nginx = is_nginx(text)
    edits = [
        (token.start + 1, token.end, blank(token.text[1:])) for token in _tokens(text, nginx) if token.text[0] == "#"
    ]
    for words, _ in statements(text, nginx):
        edits += [(word.start, word.end, _masked(words, index, nginx)) for index, word in enumerate(words)]
    return apply_edits(text, edits)


def is_masked(value: object) -> bool:
    """Whether any part of this value was masked."""
    return isinstance(value, str) and MASK in value


def mask_setting(name: str, value: str) -> str:
    """Mask one environment variable or flag."""
    keep: Callable[[str], str] = VARIABLES.get(name) or FLAGS.get(name) or keep_constant
    return keep(value)


def _mask_flag(name: str, value: str, any_address: bool) -> str:
    keep: Callable[[str], str] | None = FLAGS.get(name.replace("_", "-"))
    if keep:
        return keep(value)
    return keep_any_address(name, value) if any_address else keep_constant(value)


def _mask_words(words: list[str], is_command: bool, any_address: bool = False) -> list[str]:
    """Mask a command line, in which a flag's value follows `=` or is the next word."""
    masked, pending = [], None
    for index, word in enumerate(words):
        flag = _FLAG.match(word)
        if flag and not looks_secret(flag[0]):
            masked.append(flag[0] + _mask_flag(flag[1] or "", word[flag.end() :], any_address))
        elif pending:
            masked.append(_mask_flag(pending, word, any_address))
        else:
            masked.append(word if index == 0 and is_command and _PROGRAM.fullmatch(word) else blank(word))
        pending = flag[1] if flag and "=" not in word else None
    return masked


def _unreadable(text: str, error: Unreadable) -> str:
    masked, offset = blank(text), min(error.offset, len(text) - 1)
    return masked[:offset] + error.cause + masked[offset + 1 :]


class _Masker:
    """Judges each scalar at each of its uses: a listed field keeps it, unless another use calls it a secret."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._kept: dict[Node, str] = {}
        self._secret: set[Node] = set()
        self._visits = 0

    def masked(self) -> str:
        tree = parse(self._text)
        for document in tree.documents:
            self._visit(document, FILE, "", False, 0)
        spans = [(node.start, self._spelling(node)) for node in tree.scalars]
        spans += [(start, blank(self._text[start:end])) for start, end in tree.comments]
        # An unquoted password that starts with & reads as an anchor.
        spans += [(start, "_" * len(name)) for start, name in tree.anchors if name not in tree.aliased]
        pieces, position = [], 0
        for start, replacement in sorted(spans):
            pieces += [self._text[position:start], replacement]
            position = start + len(replacement)
        return "".join([*pieces, self._text[position:]])

    def _spelling(self, node: Node) -> str:
        raw, kept = self._text[node.start : node.end], self._kept.get(node)
        if kept is None or node in self._secret:
            return blank(raw)
        if kept == node.value:
            return raw
        if raw == node.value:
            return kept
        # Escapes or folding shift the offsets, so only the part before the first of them can stay.
        indent = len(raw) - len(raw.lstrip())
        alike = takewhile(lambda pair: pair[0] == pair[1] and pair[0] not in "'\\", zip(raw[indent:], kept))
        shown = indent + len(list(alike))
        return raw[:shown] + blank(raw[shown:])

    def _keep(self, node: Node, kept: str, secret: bool) -> None:
        if secret and kept != node.value:
            self._secret.add(node)
        elif node not in self._kept or kept.count(MASK) < self._kept[node].count(MASK):
            self._kept[node] = kept

    def _visit(self, node: Node, fields: Any, key: str, secret: bool, depth: int) -> None:
        self._visits += 1 + len(node.value or "") // 256
        check_limits(node.start, depth, self._visits)
        secret = fields is None and (secret or suggests_secret(key))
        if node.value is not None:
            self._keep(node, self._scalar(node, node.value, fields, key), secret)
        elif fields is COMMAND_LINE:
            self._visits += sum(1 + len(item.value or "") // 256 for item in node.items)
            check_limits(node.start, depth, self._visits)
            self._visit_words(node.items, key == "command")
        else:
            for item in node.items:
                self._visit(item, fields.item if isinstance(fields, Settings) else fields, key, secret, depth + 1)
        self._visit_pairs(node.pairs, fields, key, secret, depth + 1, _label(node))

    def _visit_pairs(
        self, pairs: list[tuple[Node, Node]], fields: Any, key: str, secret: bool, depth: int, label: str
    ) -> None:
        for name, value in pairs:
            word = name.value or ""
            self._visits += 1 + len(word) // 256
            self._keep(name, self._key_spelling(name, word), False)
            if word == "<<":
                self._visit(value, fields, key, secret, depth)
            else:
                named = label if word == "value" and label else word
                self._visit(value, field_of(fields, word, label), named, secret, depth)

    def _visit_words(self, items: list[Node], is_command: bool) -> None:
        words = [item.value or "" for item in items]
        for index, kept in enumerate(_mask_words(words, is_command)):
            flag = words[index - 1] if index and not kept.startswith("-") else ""
            self._keep(items[index], kept, "=" not in flag and suggests_secret(flag))

    @staticmethod
    def _key_spelling(node: Node, word: str) -> str:
        if _KEY.fullmatch(word) and not looks_secret(word) and not _RANDOM.search(word):
            return word
        # The offset keeps two masked keys from reading as duplicates.
        return f"{MASK}{node.start:x}".ljust(len(word), MASK) if len(word) > 6 else blank(word)

    def _scalar(self, node: Node, value: str, keep: Any, key: str) -> str:
        if node.end == len(self._text) and key.lower().endswith(("proxy", "proxy-url")) and "@" not in value:
            # Cut short before its @, a proxy's user name and password look like a host and port.
            return blank(value)
        return str(keep(value)) if callable(keep) else keep_constant(value)


def _label(mapping: Node) -> str:
    """The `name` beside a `value`."""
    pairs = list(mapping.pairs)
    pairs += [pair for name, value in mapping.pairs if name.value == "<<" for pair in value.pairs]
    # Two list items that have run together give a key twice, and then neither can vouch for a value.
    names = [value.value or "" for name, value in pairs if name.value == "name"]
    return names[0] if len(names) == 1 else ""


def mask(text: str) -> str:
    """Mask a kubeconfig, a kubeadm configuration or a manifest. One that does not parse is masked whole."""
    try:
        return _Masker(text).masked()
    except Unreadable as error:
        return _unreadable(text, error)


def mask_proxy_config(text: str) -> str:
    """Mask an nginx.conf or haproxy.cfg, keeping its sections, listeners and upstream servers."""
    try:
        return mask_statements(text)
    except Unreadable as error:
        return _unreadable(text, error)


def mask_hosts(text: str) -> str:
    """Mask a hosts file, keeping the addresses and their names."""
    return re.sub(r"[^\r\n]+", lambda line: _mask_hosts_line(line.group()), text)


def _mask_hosts_line(line: str) -> str:
    entry, mark, comment = line.partition("#")
    if re.match(r"\s*[0-9a-fA-F]*[.:][0-9a-fA-F.:]+(?:%\w+)?\s", entry):
        return re.sub(r"[^\w.:%\s-]", MASK, entry) + mark + blank(comment)
    return blank(entry) + mark + blank(comment)


def _keep_extra(name: str, value: str) -> str:
    kept = keep_any_address(name, value)
    is_document = kept != value and _LOOKS_LIKE_YAML.match(value) and not suggests_secret(name)
    return mask(value) if is_document else kept


def _mask_part(value: Any, fields: Any, key: str, asked: list[Sequence[str]], any_address: bool, depth: int) -> Any:
    if value is None or isinstance(value, bool) or fields is WHOLE:
        return value
    if depth > MAX_DEPTH:
        return MASK
    if isinstance(value, list):
        if fields is COMMAND_LINE:
            return _mask_words(list(map(str, value)), key == "command", any_address)
        each = fields.item if isinstance(fields, Settings) else fields
        return [_mask_part(item, each, key, asked, any_address, depth + 1) for item in value]
    if not isinstance(value, dict):
        masked = (mask if fields is DOCUMENT else fields if callable(fields) else keep_constant)(str(value))
        return value if masked == str(value) else masked
    label, parts = str(value.get("name", "")), {}
    for name, part in value.items():
        below = [path[1:] for path in asked if path and path[0] == name]
        inner = field_of(fields, name, label)
        if inner is None and isinstance(fields, Settings):
            # Whoever wrote the object chose these names, so a query cannot vouch for them.
            inner = partial(_keep_extra, label if name == "value" else name) if any_address else None
        elif inner is None and not all(below):
            inner = WHOLE
        parts[name] = _mask_part(part, inner, name, below, any_address, depth + 1)
    return parts


def mask_object(obj: Any, asked: Sequence[Sequence[str]] = (), any_address: bool = False) -> Any:
    """A masked copy of an API object, or of a list of them.

    `asked` are the paths that a query names. They are kept, except that variables, command lines and a ConfigMap's data
    keep only their listed names and, with `any_address`, what an extra location might pick.
    """
    return _mask_part(obj, OBJECT, "", list(asked), any_address, 0)
