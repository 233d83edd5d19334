#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_visit
short_description: Internal to the roles of this collection
description:
  - Carries one round's request to a host.
  - Do not use it in playbooks. It can change in any release.
author: The apiwire.k8s contributors
options:
  directory:
    description: The run's working directory.
    type: str
    required: true
  key:
    description: The round.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Use the roles instead of this module
  ansible.builtin.import_role:
    name: apiwire.k8s.verify
"""

RETURN = r"""
msg:
  description: Why the host gave no reply.
  returned: when it gave none
  type: str
"""
