"""Carries one round's request to this host, and stores the reply. Private to the roles.

It never fails, so that Ansible keeps the host in the play: a lost node is a finding, and the run goes on without it.
"""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._errors import ApiwireError
from ..plugin_utils._ansible import Carrier, last_line
from ..plugin_utils._engine.store import Store
from ..plugin_utils._rounds import CONTROLLER
from ..plugin_utils._settings import read_node_settings
from ..plugin_utils._variables import Evaluated


class ActionModule(Carrier):
    OPTIONS: ClassVar = {name: {"type": "str", "required": True} for name in ("directory", "key", "driver")}

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        # The base class is not called, since it could connect before there is anything to ask.
        options, host = self.validate_argument_spec(self.OPTIONS)[1], task_vars["inventory_hostname"]
        store = Store(options["directory"])
        replies: list[dict[str, Any]] = []
        for place in [host, CONTROLLER] if host == options["driver"] else [host]:
            if asked := store.request(options["key"], place):
                if place == host and self._is_slow_to_connect(store, options["key"], task_vars):
                    store.postpone(options["key"])
                    replies.append({"error": "No answer yet. It is waited for beside the others."})
                    continue
                reply = self._answer(store, place, *asked, task_vars)
                store.answer(options["key"], place, {**reply, "at": time.time()}, asked[1])
                replies.append(reply)
        if not replies:
            return {"skipped": True, "msg": "Nothing to do here."}
        changed = any(step["changed"] for reply in replies for step in reply.get("steps", []))
        errors = [reply["error"] for reply in replies if "error" in reply]
        return {"changed": changed, "msg": "; ".join(errors)} if errors else {"changed": changed}

    def _is_slow_to_connect(self, store: Store, key: str, task_vars: Any) -> bool:
        def connect() -> str:
            try:
                self._low_level_execute_command("true", sudoable=False)
            except AnsibleConnectionFailure as error:
                return str(error)
            return ""

        contact = store.contact(task_vars["inventory_hostname"])
        others_wait = store.unordered(key) > task_vars["ansible_forks"]
        if contact.was_tried or not others_wait or self._connection.transport != "ssh":
            return False
        return not contact.try_aside(connect)

    def _answer(self, store: Store, place: str, request: dict[str, Any], writes: bool, task_vars: Any) -> Any:
        try:
            variables = Evaluated(task_vars, self._templar.template)
            own = read_node_settings(variables)
            if place == CONTROLLER:
                # Imported here, so that the workers of other hosts do not pay for it.
                from ..plugin_utils._engine.controller import Controller, answer

                return answer(Controller(store.context().settings, own.state_dir, variables), request, writes)
            if failure := store.contact(place).failure():
                raise AnsibleConnectionFailure(failure)
            reply = self._call(request, {**asdict(own), "timeout": store.timeout()}, writes, task_vars)
            store.contact(place).note()
            return {**reply, "address": self._play_context.remote_addr, "not_running": own.not_running}
        except AnsibleConnectionFailure as error:
            store.contact(place).note(str(error))
            return {"error": last_line(error), "unreachable": True, "address": self._play_context.remote_addr}
        except (AnsibleError, ApiwireError, OSError) as error:
            return {"error": last_line(error)}
