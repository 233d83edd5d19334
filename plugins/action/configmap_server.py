"""Works out the edit on the controller, and makes it wherever the API is reached."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils._base.rounds import Conversation
from ..plugin_utils._cluster.context import Context
from ..plugin_utils._engine.actions import OPERATOR, TIMEOUT, PublicAction
from ..plugin_utils._jobs.edit_modules import configmap_server


class ActionModule(PublicAction):
    OPTIONS: ClassVar = {
        "name": {"type": "str", "required": True, "choices": ["kube-proxy", "cluster-info", "kubeadm-config"]},
        "server": {"type": "str", "required": True},
        "force": {"type": "bool", "default": False},
        **OPERATOR,
        **TIMEOUT,
    }

    def converse(self, context: Context, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        return configmap_server(context, options["name"], options["server"])
