"""Every use of Ansible's private API. tests/unit/package/test_compat.py tries each on the installed ansible-core."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from ansible.inventory.group import Group
from ansible.vars.hostvars import HostVars, HostVarsVars

from .variables import Evaluated

# Every wait on a node has its own limit, so this one need only be out of their way.
_LONGEST_CALL = 6 * 3600

# Given the names of a host's groups, those that it must be in as well. None of them leaves the host as it is.
GroupsFor = Callable[[set[str]], Sequence[str]]
AddDefaults = Callable[[MutableMapping[str, Any]], None]


def _shallow_copy(original: Any) -> Any:
    # copy.copy would go through these classes' own serialisation, which rebuilds every group.
    copy = object.__new__(type(original))
    copy.__dict__ = dict(vars(original))
    return copy


def _evaluated(variables: Mapping[str, Any], templar: Any) -> Evaluated:
    return Evaluated(variables, templar.copy_with_new_env(available_variables=variables).template)


def task_variables(task: Any, templar: Any, host: str) -> Evaluated:
    """What the task would see on that host. `hostvars` lacks the variables of the play and its roles."""
    manager = task.get_variable_manager()
    return _evaluated(
        manager.get_vars(play=task.get_play(), host=manager._inventory.get_host(host), task=task), templar
    )


def inventory_variables(task: Any, templar: Any, host: str) -> Evaluated:
    """A host's variables as a run without -e would find them."""
    manager = _shallow_copy(task.get_variable_manager())
    manager._extra_vars = {}
    return _evaluated(manager.get_vars(host=manager._inventory.get_host(host), include_hostvars=False), templar)


def extra_vars(task: Any) -> Mapping[str, Any]:
    """The variables from -e, as they were written."""
    return task.get_variable_manager().extra_vars


def strategy(task: Any) -> str:
    """The play's, without its collection."""
    return str(task.get_play().strategy).rpartition(".")[2]


def remote_tmp_dir(connection: Any) -> str | None:
    """Where the last module was copied to, unless it was pipelined."""
    return connection._shell.tmpdir


def set_timeouts(connection: Any, ssh_timeout: int) -> None:
    """Have the connection give up on a dead host, and not on a long step."""
    if connection.transport.endswith("aws_ssm"):
        # That plugin ends a command after 60 s, and so would cut a step off from its proof.
        connection.set_option("ssm_timeout", max(connection.get_option("ssm_timeout"), _LONGEST_CALL))
    if connection.transport == "ssh" and ssh_timeout:
        # kubespray's ansible.cfg would wait 100 times 300 s. ssh takes the first value of an option, so what stands
        # before the user's arguments wins over them, and what stands after them yields.
        first = "-o ConnectionAttempts=1"
        if connection.get_option("timeout") > ssh_timeout:
            first += f" -o ConnectTimeout={ssh_timeout}"
        given = connection.get_option("ssh_args") or ""
        connection.set_option("ssh_args", f"{first} {given} -o ServerAliveInterval={ssh_timeout}")


class _RegroupingManager:
    """Stands between HostVars and Ansible's variable manager."""

    def __init__(self, manager: Any, groups_for: GroupsFor, add_defaults: AddDefaults) -> None:
        self._manager, self._groups_for, self._add_defaults = manager, groups_for, add_defaults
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
        expected = self._groups_for(names)
        if not expected:
            return self._manager.get_vars(host=host, **options)
        if missing := [self._group(name, host) for name in expected if name not in names]:
            host = _shallow_copy(host)
            host.groups = [*host.groups, *missing]
        variables = self._manager.get_vars(host=host, **options)
        self._add_defaults(variables)
        return variables


def regrouped(hostvars: Any, groups_for: GroupsFor, add_defaults: AddDefaults) -> Mapping[str, Any] | None:
    """`hostvars` as if hosts were in more groups, with the inventory unchanged. None unless it is Ansible's own."""
    if not isinstance(hostvars, HostVars) or "_variable_manager" not in vars(hostvars):
        return None
    copy = _shallow_copy(hostvars)
    copy._variable_manager = _RegroupingManager(hostvars._variable_manager, groups_for, add_defaults)
    return copy


def unevaluated(variables: Any) -> Mapping[str, Any] | None:
    """One host's entry of `hostvars`, with its templates as they were written. None for any other value."""
    return vars(variables).get("_vars") if isinstance(variables, HostVarsVars) else None
