"""Mask secrets before a file or object leaves its node.

Text keeps its length and structure, so an edit that is worked out on the masked text fits the real one.
"""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

from ._mask_proxy import mask_statements
from ._mask_rules import MASK, blank, looks_secret, mask_value, mask_words, only_certificates, suggests_secret
from ._yaml_tree import MAX_DEPTH, Node, Tree, Unreadable, check_limits

_KEY = re.compile(r"<<|[\w./:-]{0,200}")
_RANDOM = re.compile(r"\d[A-Za-z]+\d+[A-Za-z]+\d|[0-9a-f]{24}")
_DOCUMENT = re.compile(r"""\s*[{\[]|[^\n]*\n\s*\S|[\w"']+: """)
_PUBLIC_IN_USERS = {
    "users": ("name", "user"),
    "user": ("client-certificate", "client-certificate-data", "client-key", "tokenFile"),
}
_KEPT_PARTS = frozenset(
    {"labels", "ownerReferences", "selector", "nodeSelector", "tolerations", "affinity", "volumeMounts", "finalizers"}
    | {"configMapKeyRef", "secretKeyRef", "configMapRef", "secretRef", "imagePullSecrets", "generation"}
    | {"observedGeneration", "generateName", "hostPath", "configMap", "projected", "secretName"}
)


def is_masked(value: object) -> bool:
    """Whether any part of this value was masked."""
    return isinstance(value, str) and MASK in value


def mask_setting(name: str, value: str) -> str:
    """Mask one environment variable or flag."""
    return mask_value(name, value, hosts=True)


def _unreadable(text: str, error: Unreadable) -> str:
    masked, offset = blank(text), min(error.offset, len(text) - 1)
    return masked[:offset] + error.cause + masked[offset + 1 :]


class _Masker:
    """Judges each scalar at each of its uses: one use that allows it keeps it, unless another calls it a secret."""

    def __init__(self, text: str, depth: int) -> None:
        self._text, self._depth = text, depth
        self._kept: dict[Node, str] = {}
        self._secret: set[Node] = set()
        self._visits = 0

    def masked(self) -> str:
        tree = Tree(self._text)
        for document in tree.documents:
            self._visit(document, "", "", False, self._depth)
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
        if raw == node.value or (node.style == "|" and len(kept) == len(raw)):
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

    def _visit(self, node: Node, key: str, parent: str, sealed: bool, depth: int) -> None:
        self._visits += 1 + len(node.value or "") // 256
        check_limits(node.start, depth, self._visits)
        if node.value is not None:
            self._visit_scalar(node, node.value, key, parent, sealed or (parent, key) == ("users", "user"), depth)
            return
        sealed = sealed or (suggests_secret(key) and key != "bootstrapToken")
        if key in ("command", "args") and not sealed:
            self._visits += sum(1 + len(item.value or "") // 256 for item in node.items)
            check_limits(node.start, depth, self._visits)
            self._visit_words(node.items, key == "command")
        else:
            for item in node.items:
                self._visit(item, key, parent, sealed, depth + 1)
        self._visit_pairs(node.pairs, key, parent, sealed, depth + 1)

    def _visit_pairs(self, pairs: list[tuple[Node, Node]], key: str, parent: str, sealed: bool, depth: int) -> None:
        def field(wanted: str) -> str:
            # Two list items that have run together give a key twice, and then neither can vouch for a value.
            found = [value.value or "" for name, value in pairs if name.value == wanted]
            return found[0] if len(found) == 1 else ""

        label, kind = field("name"), field("kind")
        public = _PUBLIC_IN_USERS.get(key) if "users" in (key, parent) else None
        for name, value in pairs:
            word = name.value or ""
            self._visits += 1 + len(word) // 256
            self._keep(name, self._key_spelling(name, word), False)
            if word == "<<":
                self._visit(value, key, parent, sealed, depth)
            else:
                hidden = (
                    sealed or (word == "data" and kind != "ConfigMap") or (public is not None and word not in public)
                )
                self._visit(value, label if word == "value" and label else word, key, hidden, depth)

    def _visit_words(self, items: list[Node], is_command: bool) -> None:
        words = [item.value or "" for item in items]
        for index, kept in enumerate(mask_words(words, is_command)):
            flag = words[index - 1] if index and not kept.startswith("-") else ""
            self._keep(items[index], kept, "=" not in flag and suggests_secret(flag))

    @staticmethod
    def _key_spelling(node: Node, word: str) -> str:
        if _KEY.fullmatch(word) and not looks_secret(word) and not _RANDOM.search(word):
            return word
        # The offset keeps two masked keys from reading as duplicates.
        return f"{MASK}{node.start:x}".ljust(len(word), MASK) if len(word) > 6 else blank(word)

    def _visit_scalar(self, node: Node, value: str, key: str, parent: str, sealed: bool, depth: int) -> None:
        secret = sealed or suggests_secret(key)
        if sealed:
            kept = mask_value("secret", value)
        elif parent == "data" and node.style == "|" and not secret:
            kept = _mask(self._text[node.start : node.end], depth + 8, nested=True)
        elif node.end == len(self._text) and key.lower().endswith(("proxy", "proxy-url")) and "@" not in value:
            # Cut short before its @, a proxy's user name and password look like a host and port.
            kept = blank(value)
        else:
            kept = mask_value(key, value)
        self._keep(node, kept, secret)


def _is_pem(text: str) -> bool:
    """PEM that is only a value in a document lies deeper than the document's first line."""
    first = re.search(r"[^ \r\n]", text)
    margin = first.start() - text.rfind("\n", 0, first.start()) - 1 if first else 0
    return "\n" + " " * margin + "-----BEGIN" in "\n" + text


def _mask(text: str, depth: int, nested: bool) -> str:
    try:
        return (_is_pem(text) and only_certificates(text)) or _Masker(text, depth).masked()
    except Unreadable as error:
        return blank(text) if nested else _unreadable(text, error)


def mask(text: str) -> str:
    """Mask a YAML or JSON text. One that does not parse is masked whole."""
    return _mask(text, 0, nested=False)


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


def _mask_data(name: str, value: Any) -> Any:
    if isinstance(value, str) and _DOCUMENT.match(value) and not suggests_secret(name):
        return value if mask_setting(name, value) == value else mask(value)
    return _mask_part(value, name, False, 1)


def _mask_part(value: Any, key: str, sealed: bool, depth: int) -> Any:
    if value is None or isinstance(value, bool) or (key in _KEPT_PARTS and not sealed):
        return value
    if depth > MAX_DEPTH:
        return MASK
    if not isinstance(value, (dict, list)):
        masked = mask_setting("secret" if sealed else key, str(value))
        return value if masked == str(value) else masked
    sealed = sealed or suggests_secret(key)
    if isinstance(value, list):
        if key in ("command", "args") and not sealed and all(isinstance(word, str) for word in value):
            return mask_words(value, key == "command", hosts=True)
        return [_mask_part(item, key, sealed, depth + 1) for item in value]
    return {name: _mask_field(value, name, key, sealed, depth + 1) for name in value}


def _mask_field(holder: dict[str, Any], name: str, parent: str, sealed: bool, depth: int) -> Any:
    value = holder[name]
    if parent == "volumes" and name == "secret" and isinstance(value, dict):
        return value
    if name == "value" and isinstance(holder.get("name"), str):
        name = holder["name"]
    elif name == "data" and holder.get("kind") == "Secret":
        sealed = True
    elif name == "data" and isinstance(value, dict) and not sealed:
        return {key: _mask_data(key, item) for key, item in value.items()}
    elif parent != "annotations":
        return _mask_part(value, name, sealed, depth)
    # A name that a user chose must not pass for one of the API's own fields.
    return _mask_part(value, f"{name}-", sealed, depth)


def mask_object(obj: Any) -> Any:
    """A masked copy of an API object, or of a list of them."""
    return _mask_part(obj, "", False, 0)
