"""Reads a node's files there, and parses them on the controller."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils._base.rounds import Conversation
from ..plugin_utils._cluster.context import Context
from ..plugin_utils._engine.actions import TIMEOUT, PublicAction
from ..plugin_utils._jobs.info_modules import node_wiring_info


class ActionModule(PublicAction):
    OPTIONS: ClassVar = TIMEOUT

    def converse(self, context: Context, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        return node_wiring_info(context)
