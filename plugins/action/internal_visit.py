"""Carries one round's request to this host, and stores the reply. Private to the roles.

It never fails, so that Ansible keeps the host in the play: a lost node is a finding, and the run goes on without it.
"""

from __future__ import annotations

import time
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._errors import ApiwireError
from ..plugin_utils._base.rounds import CONTROLLER
from ..plugin_utils._base.settings import NodeSettings, read_node_settings
from ..plugin_utils._base.variables import Evaluated
from ..plugin_utils._engine.compat import Carrier, last_line
from ..plugin_utils._engine.contact import bounded_arguments
from ..plugin_utils._engine.store import Store

# Every wait on a node has its own limit, so this one need only be out of their way.
_LONGEST_CALL = 6 * 3600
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
                    store.answer(key, place, {"at": time.time(), **reply}, asked[1])
                replies.append(reply)
        if not replies:
            return {"skipped": True, "msg": "Nothing to do here."}
        changed = any(step["changed"] for reply in replies for step in reply.get("steps", []))
        errors = [reply["error"] for reply in replies if "error" in reply]
        return {"changed": changed, "msg": "; ".join(errors)} if errors else {"changed": changed}

    def _answer(self, store: Store, key: str, place: str, request: dict[str, Any], writes: bool, task_vars: Any) -> Any:
        try:
            variables = Evaluated(task_vars, self._templar.template)
            own = read_node_settings(variables)
            if place == CONTROLLER:
                # Imported here, so that the workers of other hosts do not pay for it.
                from ..plugin_utils._engine.controller import Controller, answer

                return answer(Controller(store.context().settings, own.state_dir, variables), request, writes)
            contact = store.contact(place)
            visit = partial(self._visit, own, store.timeout(), request, writes, task_vars)
            if self._connection.transport.endswith("aws_ssm"):
                # That plugin ends a command after 60 s, and so would cut a step off from its proof.
                self._connection.set_option(
                    "ssm_timeout", max(self._connection.get_option("ssm_timeout"), _LONGEST_CALL)
                )
            if self._connection.transport == "ssh":
                self._bound_ssh(own.ssh_timeout)
                others_wait = not contact.was_tried and store.unordered(key) > task_vars["ansible_forks"]
                if others_wait and not contact.try_aside(visit, self._is_connecting):
                    return _POSTPONED
            contact.note(reply := contact.known_reply() or visit())
            return reply
        except (AnsibleError, ApiwireError, OSError) as error:
            return {"error": last_line(error)}

    def _visit(self, own: NodeSettings, seconds: int, request: dict[str, Any], writes: bool, task_vars: Any) -> Any:
        address = self._play_context.remote_addr
        try:
            reply = self._call(request, {**asdict(own), "timeout": seconds}, writes, task_vars)
        except AnsibleConnectionFailure as error:
            return {"error": last_line(error), "unreachable": True, "address": address}
        return {**reply, "address": address, "not_running": own.not_running}

    def _bound_ssh(self, seconds: int) -> None:
        option = self._connection.get_option
        self._connection.set_option("ssh_args", bounded_arguments(option("ssh_args") or "", option("timeout"), seconds))

    def _is_connecting(self) -> bool:
        """Whether the shared connection's socket is still missing. Asking for it sends nothing to the host."""
        usual = {name: self._connection.get_option(name) for name in ("ssh_extra_args", "reconnection_retries")}
        self._connection.set_option("ssh_extra_args", f"{usual['ssh_extra_args'] or ''} -O check")
        self._connection.set_option("reconnection_retries", 0)
        try:
            self._connection.exec_command("true", sudoable=False)
        except AnsibleError as error:
            return "Control socket connect" in str(error)
        finally:
            for name, value in usual.items():
                self._connection.set_option(name, value)
        return False
