"""The hosts of the collection's playbooks."""

from __future__ import annotations

DOCUMENTATION = r"""
name: internal_hosts
short_description: Internal to the playbooks of this collection
description:
  - Gives the pattern for the inventory's cluster nodes and etcd hosts, else for every host, else for localhost.
  - Do not use it in playbooks. It can change in any release.
author: The apiwire.k8s contributors
"""

EXAMPLES = r"""
- name: Use the playbooks instead of this lookup
  ansible.builtin.import_playbook: apiwire.k8s.verify
"""

RETURN = r"""
_raw:
  description: Host patterns.
  type: list
  elements: str
"""

from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._errors import ApiwireError
from ..plugin_utils._base.variables import as_list, lookup
from ..plugin_utils._installers.model import ETCD_GROUP, GROUPS


class LookupModule(LookupBase):
    def run(self, terms: Any, variables: Any = None, **options: Any) -> list[str]:
        groups = variables.get("groups", {})
        try:
            chosen = as_list(lookup(variables, "apiwire_hosts"), "apiwire_hosts")
        except ApiwireError as error:
            raise AnsibleLookupError(str(error)) from None
        known = [name for *names, _ in GROUPS for name in names if groups.get(name)]
        if known and groups.get(ETCD_GROUP):
            known.append(ETCD_GROUP)
        patterns = chosen or known or (["all"] if groups.get("all") else [])
        # A play that matches nothing would pass. Hosts that are not nodes keep it alive, so that it can refuse.
        if known and not chosen and variables.get("ansible_limit"):
            patterns.append("all")
        if (chosen or not patterns) and "localhost" not in groups.get("all", ()):
            patterns.append("localhost")
        return patterns
