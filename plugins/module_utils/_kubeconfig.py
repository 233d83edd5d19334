"""client-go's rules for a kubeconfig: which context, cluster and user count, and where the files that they name are.

Nodes and the controller parse YAML differently, so the rules take any value that can be walked. They refuse nothing:
what a missing entry means is for the caller to say.
"""

from __future__ import annotations

import os
from typing import Callable, Generic, Protocol, Sequence, TypeVar

V = TypeVar("V", bound="Value")


class Value(Protocol):
    def __getitem__(self: V, key: str) -> V: ...

    def each(self: V) -> list[V]: ...

    def raw(self) -> str: ...


class Choice(Generic[V]):
    """Its value is None if no entry has this name."""

    def __init__(self, name: str, value: V | None) -> None:
        self.name, self.value = name, value


def listed(root: V, kind: str) -> list[V]:
    """One file's entries of a kind: `context`, `cluster` or `user`."""
    return root[f"{kind}s"].each()


def select(
    roots: Sequence[V],
    context_name: str | None,
    entries_in: Callable[[V, str], list[V]] = listed,
    name_in: Callable[[V], str] = lambda reference: reference.raw(),
) -> tuple[Choice[V], Choice[V], Choice[V]]:
    """The context, cluster and user in use. The first file to set `current-context`, or to define a name, wins.

    With no context every name is empty, which is cluster-info's form.
    """

    def choose(kind: str, name: str) -> Choice[V]:
        entries = (entry for root in roots for entry in entries_in(root, kind))
        return Choice(name, next((entry[kind] for entry in entries if entry["name"].raw() == name), None))

    current = (name_in(root["current-context"]) for root in roots)
    context = choose("context", context_name or next(filter(None, current), ""))
    cluster, user = (
        choose(kind, name_in(context.value[kind]) if context.value else "") for kind in ("cluster", "user")
    )
    return context, cluster, user


def referenced_path(kubeconfig_path: str, reference: str) -> str:
    """A path in a kubeconfig is relative to that file, and not to where a symlink to it leads."""
    return os.path.join(os.path.dirname(kubeconfig_path), reference)
