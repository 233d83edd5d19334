"""Where a value is kept, with all that is needed to change it only if it is still what was seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...module_utils._files import Edit
from .._base.rounds import API
from .node import Node

# From the parts that a place holds to their changes: each {"edits": ...}, {"value": ...} or {"certificate": ...}.
Rewrite = Callable[[list[Any]], list[dict[str, Any]]]


@dataclass(frozen=True)
class EditTarget:
    place: str
    subject: str
    # {"file": path}, which has one part, or {"object": API path, "fields": [keys, ...]}, which has one for each field.
    target: dict[str, Any]
    # Masked, unlike the digests.
    content: list[Any]
    digests: list[str]

    @property
    def text(self) -> str:
        return str(self.content[0])


def in_file(node: Node, path: str) -> EditTarget:
    found = node.files[path]
    return EditTarget(node.name, path, {"file": path}, [found["text"]], [found["digest"]])


def in_configmap(found: dict[str, Any] | None, namespace: str, name: str, key: str) -> EditTarget | None:
    """One key of a ConfigMap that was queried with `digests`."""
    if not found or key not in (found.get("data") or {}):
        return None
    target = {"object": f"/api/v1/namespaces/{namespace}/configmaps/{name}", "fields": [["data", key]]}
    return EditTarget(API, f"ConfigMap/{namespace}/{name}", target, [found["data"][key]], [found["digests"][key]])


def editing(edit: Callable[[str], list[Edit]]) -> Rewrite:
    """The rewrite of a place that holds one text."""
    return lambda content: [{"edits": edit(content[0])}]
