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
from ..plugin_utils._engine.contact import bounded_arguments
from ..plugin_utils._engine.store import Store
from ..plugin_utils._rounds import CONTROLLER
from ..plugin_utils._settings import read_node_settings
from ..plugin_utils._variables import Evaluated

_POSTPONED = {"error": "No answer yet. It is waited for beside the others."}


class ActionModule(Carrier):
    OPTIONS: ClassVar = {name: {"type": "str", "required": True} for name in ("directory", "key", "driver")}

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        # The base class is not called, since it could connect before there is anything to ask.
        options, host = self.validate_argument_spec(self.OPTIONS)[1], task_vars["inventory_hostname"]
        store, key, replies = Store(options["directory"]), options["key"], []
        for place in [host, CONTROLLER] if host == options["driver"] else [host]:
            if asked := store.request(key, place):
                reply = self._answer(store, key, place, *asked, task_vars)
                if reply is _POSTPONED:
                    store.postpone(key)
                else:
                    store.answer(key, place, {**reply, "at": time.time()}, asked[1])
                replies.append(reply)
        if not replies:
            return {"skipped": True, "msg": "Nothing to do here."}
        changed = any(step["changed"] for reply in replies for step in reply.get("steps", []))
        errors = [reply["error"] for reply in replies if "error" in reply]
        return {"changed": changed, "msg": "; ".join(errors)} if errors else {"changed": changed}

    def _answer(self, store: Store, key: str, place: str, request: dict[str, Any], writes: bool, task_vars: Any) -> Any:
        contact = store.contact(place)
        try:
            variables = Evaluated(task_vars, self._templar.template)
            own = read_node_settings(variables)
            if place == CONTROLLER:
                # Imported here, so that the workers of other hosts do not pay for it.
                from ..plugin_utils._engine.controller import Controller, answer

                return answer(Controller(store.context().settings, own.state_dir, variables), request, writes)
            if self._connection.transport == "ssh":
                self._bound_ssh(own.ssh_timeout)
                others_wait = not contact.was_tried and store.unordered(key) > task_vars["ansible_forks"]
                if others_wait and not contact.try_aside(self._connect):
                    return _POSTPONED
            if failure := contact.failure():
                raise AnsibleConnectionFailure(failure)
            reply = self._call(request, {**asdict(own), "timeout": store.timeout()}, writes, task_vars)
            contact.note()
            return {**reply, "address": self._play_context.remote_addr, "not_running": own.not_running}
        except AnsibleConnectionFailure as error:
            contact.note(str(error))
            return {"error": last_line(error), "unreachable": True, "address": self._play_context.remote_addr}
        except (AnsibleError, ApiwireError, OSError) as error:
            return {"error": last_line(error)}

    def _bound_ssh(self, seconds: int) -> None:
        option = self._connection.get_option
        self._connection.set_option("ssh_args", bounded_arguments(option("ssh_args") or "", option("timeout"), seconds))

    def _connect(self) -> str:
        try:
            self._low_level_execute_command("true", sudoable=False)
        except AnsibleConnectionFailure as error:
            return str(error)
        return ""
