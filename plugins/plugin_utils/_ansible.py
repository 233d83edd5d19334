"""What the action plugins share. The only file of this folder that imports Ansible."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ..module_utils._errors import ApiwireError
from ._rounds import CONTROLLER, Conversation, Round
from ._settings import Settings, read_node_settings
from ._variables import Evaluated

# The options that doc_fragments/_common.py describes.
TIMEOUT: dict[str, dict[str, Any]] = {"timeout": {"type": "int", "default": 5}}
OPERATOR: dict[str, dict[str, Any]] = {"kubeconfig": {"type": "str"}, "context": {"type": "str"}}


def last_line(text: object) -> str:
    return (str(text).strip().splitlines() or [""])[-1][:500]


class Carrier(ActionBase):
    """Carries requests to the task's host."""

    def _call(self, request: dict[str, Any], layout: dict[str, Any], writes: bool, task_vars: Any) -> Any:
        # One JSON string each way, so that Ansible neither templates nor rewrites anything inside.
        arguments = {"request": json.dumps({**request, "layout": layout})}
        module = f"apiwire.k8s.internal_{'apply' if writes else 'observe'}"
        try:
            result = self._execute_module(module_name=module, module_args=arguments, task_vars=task_vars)
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        if "reply" in result:
            return json.loads(result["reply"])
        return {"error": last_line(result.get("module_stderr") or result.get("msg") or "the module gave no reply")}


class PublicAction(Carrier):
    """A module that is one conversation with the task's host, or with the controller.

    A subclass gives `OPTIONS` and `converse`, whose value is the task's result. An ApiwireError fails the task.
    """

    OPTIONS: ClassVar[dict[str, dict[str, Any]]]
    # Further arguments of `validate_argument_spec`, such as `mutually_exclusive`.
    CONSTRAINTS: ClassVar[dict[str, Any]] = {}

    def converse(self, context: Any, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        """`context` is a Context with the task's host as its only one, and no host if `kubeconfig` is used."""
        raise NotImplementedError

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        # Imported here, so that the visits of the roles do not pay for it.
        from ._engine.start import start_module

        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(self.OPTIONS, **self.CONSTRAINTS)
        variables = Evaluated(task_vars, self._templar.template)
        try:
            name = type(self).__module__.rpartition(".")[2]
            context = start_module(name, task_vars["inventory_hostname"], options, bool(self._task.check_mode))
            conversation, replies = self.converse(context, options), None
            while True:
                rounds = conversation.send(replies)  # type: ignore[arg-type]
                replies = self._carry(rounds, context.settings, variables, task_vars)
        except StopIteration as end:
            result = {"changed": False, **end.value}
        except ApiwireError as error:
            return {"failed": True, "msg": str(error)}
        return result if self._task.diff else {key: value for key, value in result.items() if key != "diff"}

    def _carry(self, rounds: list[Round], settings: Settings, variables: Mapping[str, Any], task_vars: Any) -> Any:
        from ._engine.controller import Controller, answer

        # Under delegate_to the files are the other host's, and so are the variables that say where they lie.
        delegated = task_vars.get("ansible_delegated_vars", {}).get(self._task.delegate_to)
        own = read_node_settings(Evaluated(delegated, self._templar.template) if delegated else variables)
        replies: list[dict[str, Any]] = []
        for one in rounds:
            halted = one.writes and any("error" in reply for earlier in replies for reply in earlier.values())
            replies.append({})
            for place, request in one.requests.items():
                if halted:
                    reply = {"error": "an earlier step failed", "not_run": True}
                elif place == CONTROLLER:
                    reply = answer(Controller(settings, own.state_dir), request, one.writes)
                else:
                    reply = self._call(request, {**asdict(own), "timeout": settings.timeout}, one.writes, task_vars)
                replies[-1][place] = {**reply, "at": time.time(), "not_running": own.not_running}
        return replies
