"""Computes the plan on the controller, where the inventory is."""

from __future__ import annotations

from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ..module_utils._errors import ApiwireError
from ..plugin_utils._plan.hostvars import kubespray_view
from ..plugin_utils._plan.plan import endpoint_plan


class ActionModule(ActionBase):
    OPTIONS: ClassVar = {
        "installer": {"type": "str"},
        # Raw, so that an unquoted 1.30 is refused instead of being read as 1.3.
        "installer_version": {"type": "raw"},
        "kubernetes_version": {"type": "raw"},
        "overrides": {"type": "dict"},
    }
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        result = super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(self.OPTIONS)
        try:
            plan = endpoint_plan(kubespray_view(task_vars["hostvars"]), task_vars["groups"], **options)
        except ApiwireError as error:
            return {**result, "failed": True, "msg": str(error)}
        return {**result, "changed": False, "plan": plan}
