#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_observe
short_description: Internal to the roles of this collection
description:
  - Takes readings on a node, and changes nothing.
  - Do not use it in playbooks. It can change in any release.
author: The apiwire.k8s contributors
options:
  request:
    description: The request, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Use the roles instead of this module
  ansible.builtin.import_role:
    name: apiwire.k8s.verify
"""

RETURN = r"""
reply:
  description: The reply, as JSON.
  returned: success
  type: str
"""

import json

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._layout import Layout
from ..module_utils._observe import observe


def main() -> None:
    # On the option, no_log keeps the request out of the node's system log. On the module, the task overrides it.
    module = AnsibleModule({"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True)
    request = json.loads(module.params["request"])
    module.exit_json(reply=json.dumps(observe(Layout(request["layout"]), request)))


if __name__ == "__main__":
    main()
