"""The base classes of the action plugins."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from dataclasses import asdict
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

from ansible import constants as C
from ansible.plugins.action import ActionBase
from ansible.release import __version__

from ...module_utils._errors import ApiwireError
from .._base import compat
from .._base.rounds import CONTROLLER, Conversation, Reply, Request, carry_out
from .._base.settings import NodeSettings, read_node_settings
from .._base.variables import Evaluated

if TYPE_CHECKING:
    from .._cluster.context import Context

_FLATCAR_PYTHON = "/opt/bin/python"
# The options that doc_fragments/_common.py describes.
TIMEOUT: dict[str, dict[str, Any]] = {"timeout": {"type": "int", "default": 5}}
OPERATOR: dict[str, dict[str, Any]] = {"kubeconfig": {"type": "str"}, "context": {"type": "str"}}


def last_line(text: object) -> str:
    return (str(text).strip().splitlines() or [""])[-1][:500]


def _why_no_reply(result: dict[str, Any]) -> str:
    # With a terminal, the module's errors come on standard output, and only ssh's own farewell on standard error.
    stderr = re.sub(r"(?m)^(?:Shared c|C)onnection to \S+ closed\.\s*", "", result.get("module_stderr") or "").strip()
    message = str(result.get("msg") or "the module gave no reply")
    reason = last_line(stderr or (result.get("module_stdout") or "").strip() or message)
    if result.get("rc") == 127:
        return (
            f"Python was not found ({reason}). Set ansible_python_interpreter; "
            f"on Flatcar, kubespray installs it as {_FLATCAR_PYTHON}"
        )
    if reason.startswith("SyntaxError") or re.search(r"requires (?:a minimum of )?Python", message):
        needed = "3.9" if tuple(map(int, __version__.split(".")[:2])) >= (2, 20) else "3.8"
        return (
            f"Python is too old: with ansible-core {__version__}, a node needs {needed} or later. "
            f"Set ansible_python_interpreter to such a Python ({reason})"
        )
    return reason


class Carrier(ActionBase):
    """Carries requests to the task's host."""

    # The facts of Ansible's search for Python. Unless the task returns them, it searches again at each visit.
    _discovered: Mapping[str, Any] = MappingProxyType({})

    def _call(self, request: Request, writes: bool, own: NodeSettings, timeout: int, task_vars: Any) -> Reply:
        # One JSON string each way, so that Ansible neither templates nor rewrites anything inside.
        arguments = {"request": json.dumps({**request, "layout": {**asdict(own), "timeout": timeout}})}
        module = f"apiwire.k8s.internal_{'apply' if writes else 'observe'}"
        # kubespray adds this place too, but only for the length of its own run.
        places = [*C.config.get_config_value("INTERPRETER_PYTHON_FALLBACK", variables=task_vars), _FLATCAR_PYTHON]
        task_vars = {**task_vars, "ansible_interpreter_python_fallback": places}
        try:
            result = self._execute_module(module_name=module, module_args=arguments, task_vars=task_vars)
        finally:
            self._remove_tmp_path(compat.remote_tmp_dir(self._connection))
        if "reply" in result:
            self._discovered = result.get("ansible_facts", {})
            return json.loads(result["reply"])
        return {"error": _why_no_reply(result)}


class PublicAction(Carrier):
    """A module that is one conversation with the task's host, or with the controller.

    A subclass gives `OPTIONS` and `converse`, whose value is the task's result. An ApiwireError fails the task.
    """

    OPTIONS: ClassVar[dict[str, dict[str, Any]]]
    # Further arguments of `validate_argument_spec`, such as `mutually_exclusive`.
    CONSTRAINTS: ClassVar[dict[str, Any]] = {}

    def converse(self, context: Context, options: dict[str, Any]) -> Conversation[dict[str, Any]]:
        """`context` is a Context with the task's host as its only one, and no host if `kubeconfig` is used."""
        raise NotImplementedError

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        # Imported here, so that the visits of the roles do not pay for it.
        from .controller import Controller, answer
        from .start import start_module

        def carry(place: str, request: Request, writes: bool) -> Reply:
            if place == CONTROLLER:
                reply = answer(Controller(context.settings, own.state_dir), request, writes)
            else:
                reply = self._call(request, writes, own, context.settings.timeout, task_vars)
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
