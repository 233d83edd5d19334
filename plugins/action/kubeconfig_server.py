"""Works out the edit on the controller, and has the host make it."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils._base.rounds import Conversation
from ..plugin_utils._cluster.context import Context
from ..plugin_utils._engine.actions import TIMEOUT, PublicAction
from ..plugin_utils._jobs.edit_modules import kubeconfig_server


class ActionModule(PublicAction):
    OPTIONS: ClassVar = {
        "path": {"type": "str", "required": True},
        "server": {"type": "str", "required": True},
        "context": {"type": "str"},
        "force": {"type": "bool", "default": False},
        **TIMEOUT,
    }

    def converse(self, context: Context, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        return kubeconfig_server(context, options["path"], options["server"], options["context"])
