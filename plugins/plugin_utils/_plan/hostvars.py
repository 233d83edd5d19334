"""Ansible's `hostvars` as a kubespray run would see them.

kubespray makes some groups at run time, so their group_vars are not loaded in any other play, and inventories refer
to its role defaults. This view adds both without changing the running play's inventory.

Ansible compiles a template, or decrypts a Vault value, anew for every host, which costs more than the rest of a plan.
So a variable is evaluated once for all the hosts on which it must come out the same.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, MutableMapping
from functools import partial
from typing import Any

from .._base import compat
from .._base.variables import Lazy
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


class _Memo:
    """Hosts that inherit a variable from one group share the very same object, so identity is the test."""

    def __init__(self) -> None:
        # Each entry holds its object, so that no other can take over its id.
        self._words: dict[int, tuple[Any, set[str]]] = {}
        self._values: dict[Any, Any] = {}

    def _key(self, name: str, raw: Mapping[str, Any]) -> tuple[tuple[str, int], ...] | None:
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

    def _value(self, variables: Mapping[str, Any], raw: Mapping[str, Any], name: str) -> Any:
        key = self._key(name, raw)
        if key is None:
            return variables[name]
        if key not in self._values:
            self._values[key] = variables[name]
        return self._values[key]

    def view(self, variables: Any) -> Any:
        """One host's entry of `hostvars`, which shares its values with the other hosts'."""
        raw = compat.unevaluated(variables)
        return variables if raw is None else Lazy(raw, partial(self._value, variables, raw))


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
    if regrouped is None:
        return hostvars
    memo = _Memo()
    return Lazy(regrouped, lambda host: memo.view(regrouped[host]))
