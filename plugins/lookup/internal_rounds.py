"""The rounds of this turn in which a host has work."""

from __future__ import annotations

DOCUMENTATION = r"""
name: internal_rounds
short_description: Internal to the roles of this collection
description:
  - Gives the rounds in which the host has work.
  - Do not use it in playbooks. It can change in any release.
author: The apiwire.k8s contributors
options:
  _terms:
    description: The run's working directory.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Use the roles instead of this lookup
  ansible.builtin.import_role:
    name: apiwire.k8s.verify
"""

RETURN = r"""
_raw:
  description: The rounds in order, and then the next turn. Empty once the run has ended.
  type: list
  elements: dict
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._engine.store import Store


class LookupModule(LookupBase):
    def run(self, terms: Any, variables: Any = None, **options: Any) -> list[dict[str, Any]]:
        store, host = Store(terms[0]), variables["inventory_hostname"]
        if not store.was_asked(0):  # An ended run has cleared its turns away.
            return []
        store.note_second(host)
        rounds = [{**label, "file": "round.yml"} for label in store.rounds_of(host)]
        return [*rounds, {"key": "next", "file": "decide.yml"}] if store.comes_back(host) else rounds
