"""Carries one round's request to this host, and stores the reply. Private to the roles.

It never fails, so that Ansible keeps the host in the play: a lost node is a finding, and the run goes on without it.
"""

from __future__ import annotations

import time
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._errors import ApiwireError
from ..plugin_utils._base import compat
from ..plugin_utils._base.rounds import CONTROLLER, Reply, Request
from ..plugin_utils._base.settings import NodeSettings, read_node_address, read_node_settings
from ..plugin_utils._base.variables import Evaluated
from ..plugin_utils._engine.actions import Carrier, last_line
from ..plugin_utils._engine.store import Store


class ActionModule(Carrier):
    OPTIONS: ClassVar = {name: {"type": "str", "required": True} for name in ("directory", "key")}

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        # The base class is not called, since it could connect before there is anything to ask.
        options, host = self.validate_argument_spec(self.OPTIONS)[1], task_vars["inventory_hostname"]
        store, key, replies = Store(options["directory"]), options["key"], []
        for place in [host, CONTROLLER] if host == store.driver() else [host]:
            if asked := store.request(key, place):
                request, writes = asked
                reply = self._answer(store, place, request, writes, task_vars)
                store.answer(key, place, {"at": time.time(), **reply}, writes)
                replies.append(reply)
        if not replies:
            return {"skipped": True, "msg": "Nothing to do here."}
        changed = any(step["changed"] for reply in replies for step in reply.get("steps", []))
        errors = [reply["error"] for reply in replies if "error" in reply]
        result = {"changed": changed, **({"ansible_facts": self._discovered} if self._discovered else {})}
        return {**result, "msg": "; ".join(errors)} if errors else result

    def _answer(self, store: Store, place: str, request: Request, writes: bool, task_vars: Any) -> Reply:
        try:
            variables = Evaluated(task_vars, self._templar.template)
            own = read_node_settings(variables)
            if place == CONTROLLER:
                # Imported here, so that the workers of other hosts do not pay for it.
                from ..plugin_utils._engine.controller import Controller, answer

                return answer(Controller(store.context().settings, own.state_dir, variables), request, writes)
            if failure := store.first_failure(place):
                return failure
            compat.set_timeouts(self._connection, own.ssh_timeout)
            reply = self._visit(request, writes, own, store.timeout(), task_vars)
            store.note_visit(place, reply)
            return {**reply, "node_address": read_node_address(variables)}
        except (AnsibleError, ApiwireError, OSError) as error:
            return {"error": last_line(error)}

    def _visit(self, request: Request, writes: bool, own: NodeSettings, timeout: int, task_vars: Any) -> Reply:
        address = self._play_context.remote_addr
        try:
            reply = self._call(request, writes, own, timeout, task_vars)
        except AnsibleConnectionFailure as error:
            return {"error": last_line(error), "unreachable": True, "address": address}
        return {**reply, "address": address, "not_running": own.not_running}
