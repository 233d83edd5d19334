#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_decide
short_description: Internal to the roles of this collection
description:
  - Starts a run or advances it by one turn, on the controller.
  - Do not use it in playbooks. It can change in any release.
author: The apiwire.k8s contributors
options:
  job:
    description: The job to start.
    type: str
  directory:
    description: The working directory of the run to advance.
    type: str
  show:
    description: Print and return the report of a run that has ended.
    type: bool
  ungrouped:
    description: Only list the play's nodes that are not in kubespray's C(k8s_cluster) group.
    type: bool
"""

EXAMPLES = r"""
- name: Use the roles instead of this module
  ansible.builtin.import_role:
    name: apiwire.k8s.verify
"""

RETURN = r"""
ended:
  description: Whether the run has ended.
  returned: when a run is advanced
  type: bool
"""
