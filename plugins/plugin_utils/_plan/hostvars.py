"""Ansible's `hostvars` as a kubespray run would see them.

kubespray makes some groups at run time, so their group_vars are not loaded in any other play, and inventories refer
to its role defaults. This view adds both without changing the running play's inventory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ansible.inventory.group import Group
from ansible.vars.hostvars import HostVars, HostVarsVars

from .._topology.groups import CLUSTER_GROUP, GROUPS
from .._topology.model import DEFAULT_PORT
from .memo import HostVariables, Memo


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
