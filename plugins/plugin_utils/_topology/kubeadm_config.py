"""The documents of a kubeadm configuration, v1beta3 or v1beta4."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from .._values import VariableError, lookup, plain
from .model import Variables

VARIABLE = "apiwire_kubeadm_config"
_GROUP = "kubeadm.k8s.io/"
_MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Config:
    cluster: dict[str, Any]
    init: dict[str, Any]
    join: dict[str, Any]


def dig(document: dict[str, Any], path: str) -> Any:
    value: Any = document
    keys = path.split(".")
    for depth, key in enumerate(keys):
        if value is None:
            break
        if not isinstance(value, dict):
            raise VariableError(VARIABLE, f"must have a mapping at {'.'.join(keys[:depth])}")
        value = value.get(key)
    return value


@lru_cache(maxsize=64)
def _parse(text: str) -> list[Any]:
    if len(text) > _MAX_CHARACTERS:
        raise VariableError(VARIABLE, f"is longer than {_MAX_CHARACTERS} characters")
    try:
        return plain(list(yaml.safe_load_all(text)), VARIABLE)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # PyYAML's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise VariableError(VARIABLE, "is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def read_config(variables: Variables) -> Config | None:
    """A host's configuration, given as text, one document, or a list of either."""
    value = lookup(variables, VARIABLE)
    if not value:
        return None
    kinds: dict[str, dict[str, Any]] = {}
    for part in value if isinstance(value, list) else [value]:
        for document in _parse(part) if isinstance(part, str) else [part]:
            if not isinstance(document, dict) or not str(document.get("apiVersion")).startswith(_GROUP):
                continue
            if document["apiVersion"] not in (f"{_GROUP}v1beta3", f"{_GROUP}v1beta4"):
                raise VariableError(VARIABLE, f"uses {document['apiVersion']}; run `kubeadm config migrate` on it")
            kind = str(document.get("kind"))
            if kind in kinds:
                raise VariableError(VARIABLE, f"has more than one {kind}")
            kinds[kind] = document
    documents = [kinds.get(f"{kind}Configuration", {}) for kind in ("Cluster", "Init", "Join")]
    if not any(documents):
        raise VariableError(
            VARIABLE,
            "holds no ClusterConfiguration, InitConfiguration or JoinConfiguration; give a file's text, not its path",
        )
    return Config(*documents)
