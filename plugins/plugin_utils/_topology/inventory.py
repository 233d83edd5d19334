"""The cluster's hosts, out of Ansible's `hostvars` and `groups`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from ...module_utils._errors import InputError
from .groups import cluster_hosts
from .model import CONTROL_PLANE, Inventory, Variables
from .sources import read_role


def read_inventory(hostvars: Any, groups: Any, overrides: Any) -> Inventory:
    overrides = {} if overrides is None else overrides
    for name, value in (("hostvars", hostvars), ("groups", groups), ("overrides", overrides)):
        if not isinstance(value, Mapping):
            raise InputError(f"{name} must be a mapping, as in `hostvars | apiwire.k8s.endpoint_plan(groups)`")
    if "all" not in groups:
        groups = {**groups, "all": list(hostvars)}
    # Ansible merges a host's variables anew at each access. Only the control plane's are needed twice.
    kept: dict[str, Variables] = {}
    roles = cluster_hosts(groups) or {}

    def variables(host: str) -> Variables:
        if host in kept:
            return kept[host]
        if host not in hostvars:
            raise InputError(f"{host} is in groups but not in hostvars")
        found = ChainMap(overrides, hostvars[host]) if overrides else hostvars[host]
        if roles.get(host) == CONTROL_PLANE:
            kept[host] = found
        return found

    if not roles:
        declared = [(str(host), read_role(variables(host))) for host in groups["all"]]
        roles = {host: role for host, role in sorted(declared, key=lambda pair: pair[1] != CONTROL_PLANE) if role}
    # A file that describes the whole cluster needs no host but the implicit localhost.
    first = next(iter(roles or groups["all"]), "localhost" if "localhost" in hostvars else None)
    return Inventory(roles, groups, variables, variables(first) if first else overrides)
