"""Ansible's `hostvars` as a kubespray run would see them.

kubespray makes some groups at run time, so their group_vars are not loaded in any other play, and inventories refer
to its role defaults. This view adds both without changing the running play's inventory.

Ansible compiles a template, or decrypts a Vault value, anew for every host, which costs more than the rest of a plan.
So a variable is evaluated once for all the hosts on which it must come out the same.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from .._base import compat
from .._installers.model import CLUSTER_GROUP, DEFAULT_PORT, GROUPS

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# With these a template can reach variables that it does not name.
_INDIRECT = frozenset(("vars", "lookup", "query", "q", "include", "import", "from", "extends"))
_DEEPEST = 8


def _words(value: Any, depth: int = 0) -> set[str]:
    """Every word in the value's templates, which includes each variable that they name."""
    if isinstance(value, str):
        return set(_WORD.findall(value)) if "{" in value else set()
    if isinstance(value, Mapping | list | tuple):
        if depth > _DEEPEST or len(value) > 100:
            return set(_INDIRECT)
        items = [*value, *value.values()] if isinstance(value, Mapping) else value
        return set().union(*(_words(item, depth + 1) for item in items))
    return set()


class Memo:
    """Hosts that inherit a variable from one group share the very same object, so identity is the test."""

    def __init__(self) -> None:
        # Each entry holds its object, so that no other can take over its id.
        self._words: dict[int, tuple[Any, set[str]]] = {}
        self.values: dict[Any, Any] = {}

    def key(self, name: str, raw: Mapping[str, Any]) -> tuple[tuple[str, int], ...] | None:
        """The objects that decide a variable's value. None if they cannot be told."""
        names = [name]
        for current in names:
            value = raw[current]
            if id(value) not in self._words:
                # Ansible fills `groups` with host names, which are never templates.
                self._words[id(value)] = value, set() if current == "groups" else _words(value)
            words = self._words[id(value)][1]
            if not words.isdisjoint(_INDIRECT):
                return None
            names += [word for word in words if word in raw and word not in names]
        return tuple((current, id(raw[current])) for current in names)


class HostVariables(Mapping[str, Any]):
    def __init__(self, evaluated: Mapping[str, Any], raw: Mapping[str, Any], memo: Memo) -> None:
        self._evaluated, self._raw, self._memo = evaluated, raw, memo

    def __getitem__(self, name: str) -> Any:
        key = self._memo.key(name, self._raw)
        if key is None:
            return self._evaluated[name]
        if key not in self._memo.values:
            self._memo.values[key] = self._evaluated[name]
        return self._memo.values[key]

    def __contains__(self, name: object) -> bool:
        return name in self._raw

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)


class _View(Mapping[str, Any]):
    def __init__(self, hostvars: Mapping[str, Any]) -> None:
        self._hostvars, self._memo = hostvars, Memo()

    def __getitem__(self, host: str) -> Any:
        variables = self._hostvars[host]
        raw = compat.unevaluated(variables)
        return variables if raw is None else HostVariables(variables, raw, self._memo)

    def __contains__(self, host: object) -> bool:
        return host in self._hostvars

    def __iter__(self) -> Iterator[str]:
        return iter(self._hostvars)

    def __len__(self) -> int:
        return len(self._hostvars)


def _kubespray_groups(names: set[str]) -> list[str]:
    node_groups = [current for current, old, _ in GROUPS if current in names or old in names]
    return [*node_groups, CLUSTER_GROUP] if node_groups else []


def _add_role_defaults(variables: MutableMapping[str, Any]) -> None:
    variables.setdefault("kube_apiserver_port", DEFAULT_PORT)
    variables.setdefault("cluster_name", "cluster.local")
    variables.setdefault("dns_domain", variables["cluster_name"])


def kubespray_view(hostvars: Any) -> Any:
    """Anything but Ansible's own `hostvars` is returned as it is, and the plan warns of a missing group."""
    regrouped = compat.regrouped(hostvars, _kubespray_groups, _add_role_defaults)
    return hostvars if regrouped is None else _View(regrouped)
