"""Ansible's `hostvars` as a kubespray run would see them.

kubespray makes some groups at run time, so their group_vars are not loaded in any other play, and inventories refer
to its role defaults. This view adds both without changing the running play's inventory.

Ansible compiles a template, or decrypts a Vault value, anew for every host, which costs more than the rest of a plan.
So a variable is evaluated once for all the hosts on which it must come out the same.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.inventory.group import Group
from ansible.vars.hostvars import HostVars, HostVarsVars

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


class _Manager:
    """Stands between HostVars and Ansible's variable manager."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._groups: dict[str, Any] = {}

    def _group(self, name: str, host: Any) -> Any:
        if not self._groups:
            # The inventory may define the group, with variables but no members.
            root = next(group for group in host.get_groups() if group.name == "all")
            self._groups = {group.name: group for group in root.get_descendants(include_self=True)}
        if name not in self._groups:
            self._groups[name] = Group(name)
            self._groups[name].depth = 1
        return self._groups[name]

    def get_vars(self, host: Any, **options: Any) -> Any:
        names = {group.name for group in host.get_groups()}
        wanted = [current for current, old, _ in GROUPS if current in names or old in names]
        if not wanted:
            return self._manager.get_vars(host=host, **options)
        if missing := [self._group(name, host) for name in (*wanted, CLUSTER_GROUP) if name not in names]:
            host = _shallow(host)
            host.groups = [*host.groups, *missing]
        found = self._manager.get_vars(host=host, **options)
        found.setdefault("kube_apiserver_port", DEFAULT_PORT)
        found.setdefault("cluster_name", "cluster.local")
        found.setdefault("dns_domain", found["cluster_name"])
        return found


def _shallow(original: Any) -> Any:
    # copy.copy would go through these classes' own serialisation, which rebuilds every group.
    twin = object.__new__(type(original))
    twin.__dict__ = dict(vars(original))
    return twin


class _View(Mapping[str, Any]):
    def __init__(self, hostvars: Any) -> None:
        self._hostvars, self._memo = _shallow(hostvars), Memo()
        self._hostvars._variable_manager = _Manager(hostvars._variable_manager)

    def __getitem__(self, host: str) -> Any:
        found = self._hostvars[host]
        raw = vars(found).get("_vars") if isinstance(found, HostVarsVars) else None
        return found if raw is None else HostVariables(found, raw, self._memo)

    def __contains__(self, host: object) -> bool:
        return host in self._hostvars

    def __iter__(self) -> Iterator[str]:
        return iter(self._hostvars)

    def __len__(self) -> int:
        return len(self._hostvars)


def inventory_variables(manager: Any, host: str) -> Any:
    """A host's variables as a run without -e would find them, not yet evaluated."""
    plain = _shallow(manager)
    plain._extra_vars = {}
    return plain.get_vars(host=manager._inventory.get_host(host), include_hostvars=False)


def kubespray_view(hostvars: Any) -> Any:
    """Anything but Ansible's own `hostvars` is returned as it is, and the plan warns of a missing group."""
    if not isinstance(hostvars, HostVars) or "_variable_manager" not in vars(hostvars):
        return hostvars
    return _View(hostvars)
