"""What the action plugins share."""

from __future__ import annotations

import json
import time
from dataclasses import asdict
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ..module_utils._errors import ApiwireError
from ._rounds import CONTROLLER, Conversation, carry_out
from ._settings import read_node_settings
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
        from ._engine.controller import Controller, answer
        from ._engine.start import start_module

        def carry(place: str, request: dict[str, Any], writes: bool) -> dict[str, Any]:
            if place == CONTROLLER:
                reply = answer(Controller(context.settings, own.state_dir), request, writes)
            else:
                reply = self._call(request, {**asdict(own), "timeout": context.settings.timeout}, writes, task_vars)
            return {**reply, "at": time.time(), "not_running": own.not_running}

        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(self.OPTIONS, **self.CONSTRAINTS)
        # Under delegate_to the files are the other host's, and so are the variables that say where they lie.
        delegate = self._task.delegate_to
        variables = task_vars.get("ansible_delegated_vars", {}).get(delegate) or task_vars
        name, host = type(self).__module__.rpartition(".")[2], str(delegate or task_vars["inventory_hostname"])
        try:
            own = read_node_settings(Evaluated(variables, self._templar.template))
            context = start_module(name, host, options, bool(self._task.check_mode))
            result = {"changed": False, **carry_out(self.converse(context, options), carry)}
        except ApiwireError as error:
            return {"failed": True, "msg": str(error)}
        return result if self._task.diff else {key: value for key, value in result.items() if key != "diff"}
