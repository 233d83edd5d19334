"""Builds and checks the certificate on the controller, and has the host sign and install it."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils._base.rounds import Conversation
from ..plugin_utils._cluster.context import Context
from ..plugin_utils._engine.actions import TIMEOUT, PublicAction
from ..plugin_utils._jobs.edit_modules import apiserver_certificate


class ActionModule(PublicAction):
    OPTIONS: ClassVar = {
        "sans": {"type": "list", "elements": "str", "default": []},
        "renew": {"type": "bool", "default": False},
        "record": {"type": "bool", "default": True},
        **TIMEOUT,
    }

    def converse(self, context: Context, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        return apiserver_certificate(context, options["sans"], options["renew"], options["record"])
