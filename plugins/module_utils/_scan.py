"""Pick values out of a kubeconfig or manifest on a node, as the controller's readers do.

A file that does not parse has none. Kubernetes reads only the first document of either kind.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Iterator

from ._files import digest
from ._yaml_tree import CONTROL, MAX_DEPTH, Node, Tree, Unreadable

_NOTHING = Node()
# Each use of one of these adds to a list. Of any other flag, the last use counts.
_LIST_FLAGS = frozenset(
    {"etcd-servers", "api-audiences", "service-account-issuer", "requestheader-allowed-names"}
    | {"requestheader-username-headers", "requestheader-uid-headers", "requestheader-group-headers"}
    | {"requestheader-extra-headers-prefix", "enable-admission-plugins", "disable-admission-plugins"}
)


@lru_cache(maxsize=32)
def _root(text: str) -> Node:
    """Cached, since a survey asks each file for several values."""
    try:
        return next(iter(Tree(text).documents), _NOTHING)
    except Unreadable:
        return _NOTHING


def _get(mapping: Node, key: str) -> Node:
    """A mapping's own value, or else one that it merges."""
    pending, seen = [mapping], set()
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            for name, value in reversed(node.pairs):
                if name.value == key:
                    return value
                if name.value == "<<" and not name.style:
                    pending += reversed(value.items or [value])
    return _NOTHING


def _text(node: Node) -> str:
    return "" if not node.style and node.value in ("~", "null", "Null", "NULL") else node.value or ""


def _named(entries: Node, name: str) -> Node:
    return next((entry for entry in dict.fromkeys(entries.items) if _text(_get(entry, "name")) == name), _NOTHING)


def _in_use(root: Node, context: str | None) -> Iterator[Node]:
    chosen = _named(_get(root, "contexts"), context or _text(_get(root, "current-context")))
    for kind in ("cluster", "user"):
        entries = _get(root, f"{kind}s")
        # With no context to go by, a lone entry can still be probed.
        if chosen is _NOTHING and len(entries.items) == 1:
            yield _get(entries.items[0], kind)
        else:
            yield _get(_named(entries, _text(_get(_get(chosen, "context"), kind))), kind)


def values(text: str, key: str, context: str | None = None) -> list[str]:
    """What this key holds in the cluster and user that a kubeconfig uses. The others may be another cluster's."""
    found = [_text(_get(holder, key)).strip() for holder in _in_use(_root(text), context)]
    return [value for value in found if value and not CONTROL.search(value)]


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
    return {name: ",".join(found) if name in _LIST_FLAGS else found[-1] for name, found in uses.items()}


def flags(text: str) -> dict[str, str]:
    """The flags of a manifest's main container: the one with the pod's name, or else the first."""
    pod = _root(text)
    containers = _get(_get(pod, "spec"), "containers")
    main = _named(containers, _text(_get(_get(pod, "metadata"), "name")))
    if main is _NOTHING and containers.items:
        main = containers.items[0]
    words = [_text(word) for key in ("command", "args") for word in _get(main, key).items]
    return {} if any(map(CONTROL.search, words)) else flag_values(words)


def host_paths(text: str) -> list[str]:
    """The paths of a manifest's hostPath volumes."""
    volumes = _get(_get(_root(text), "spec"), "volumes").items
    paths = (_text(_get(_get(volume, "hostPath"), "path")) for volume in volumes)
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
