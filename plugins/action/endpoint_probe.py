"""Connects from the host, and judges the answer on the controller."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils._base.rounds import Conversation
from ..plugin_utils._cluster.context import Context
from ..plugin_utils._engine.actions import TIMEOUT, PublicAction
from ..plugin_utils._jobs.info_modules import endpoint_probe


class ActionModule(PublicAction):
    OPTIONS: ClassVar = {
        "server": {"type": "str", "required": True},
        "ca_path": {"type": "str"},
        "tls_server_name": {"type": "str"},
        **TIMEOUT,
    }

    def converse(self, context: Context, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        return endpoint_probe(context, options["server"], options["ca_path"], options["tls_server_name"])
