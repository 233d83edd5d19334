"""Where a value is kept, with all that is needed to change it only if it is still what was seen."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._files import Edit
from ...module_utils._journal import TargetSpec
from .._base.rounds import API
from .node import Node

# From the parts that a place holds to their changes, each a `Part` of module_utils/_steps.py.
Rewrite = Callable[[list[Any]], Sequence[Mapping[str, Any]]]


@dataclass(frozen=True)
class EditTarget:
    place: str
    subject: str
    # A `TargetSpec`.
    target: Mapping[str, Any]
    # Masked, unlike the digests.
    content: list[Any]
    digests: list[str]

    @property
    def text(self) -> str:
        return str(self.content[0])


def in_file(node: Node, path: str) -> EditTarget:
    file = node.files[path]
    return EditTarget(node.name, path, {"file": path}, [file["text"]], [file["digest"]])


def in_configmap(configmap: dict[str, Any] | None, namespace: str, name: str, key: str) -> EditTarget | None:
    """One key of a ConfigMap that was queried with `digests`."""
    if not configmap or key not in (configmap.get("data") or {}):
        return None
    target: TargetSpec = {"object": f"/api/v1/namespaces/{namespace}/configmaps/{name}", "fields": [["data", key]]}
    return EditTarget(
        API, f"ConfigMap/{namespace}/{name}", target, [configmap["data"][key]], [configmap["digests"][key]]
    )


def editing(edit: Callable[[str], list[Edit]]) -> Rewrite:
    """The rewrite of a place that holds one text."""
    return lambda content: [{"edits": edit(content[0])}]
