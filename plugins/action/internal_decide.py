"""Starts a run or advances it by one turn, and writes its reports when it ends. Private to the roles."""

from __future__ import annotations

import os
import tempfile
import time
from typing import Any, ClassVar

from ansible import constants
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._errors import ApiwireError
from ..plugin_utils._base import compat
from ..plugin_utils._base.settings import Settings, read_report_dir, read_snapshots
from ..plugin_utils._base.variables import Evaluated
from ..plugin_utils._cluster.context import Context
from ..plugin_utils._engine.replay import advance
from ..plugin_utils._engine.start import Play, start
from ..plugin_utils._engine.store import Store
from ..plugin_utils._installers.model import cluster_hosts
from ..plugin_utils._report.files import UNFINISHED, write_reports
from ..plugin_utils._report.outcome import Outcome, as_report
from ..plugin_utils._report.terminal import diffs, render


class ActionModule(ActionBase):
    OPTIONS: ClassVar = {"job": {"type": "str"}, "directory": {"type": "str"}}
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(self.OPTIONS, required_one_of=[list(self.OPTIONS)])
        store = Store(options["directory"] or tempfile.mkdtemp(prefix="apiwire-", dir=constants.DEFAULT_LOCAL_TMP))
        try:
            if options["job"]:
                where = {"directory": str(store.directory), "driver": task_vars["inventory_hostname"]}
                return {**where, **self._first_round(store, self._start(store, options["job"], task_vars))}
            if deferred := store.take_deferred():
                return dict(deferred)
            result = self._advance(store)
        except ApiwireError as error:
            return {"failed": True, "msg": str(error)}
        if not result["rounds"]:
            store.remove()
        return result

    def _start(self, store: Store, job: str, task_vars: Any) -> dict[str, Any]:
        variables = self._variables(task_vars)
        try:
            context = start(job, self._play(task_vars), variables)
        except ApiwireError as error:
            settings = Settings(report_dir=read_report_dir(variables), snapshots=read_snapshots(variables))
            return self._end(Context(job, time.time(), settings), Outcome(error=str(error)))
        store.save_context(context)
        unfinished = as_report(context, Outcome(error=UNFINISHED))
        write_reports(context.settings.report_dir, unfinished, None, context.settings.snapshots)
        return self._advance(store)

    def _advance(self, store: Store) -> dict[str, Any]:
        state = advance(store)
        return self._end(store.context(), state) if isinstance(state, Outcome) else {"rounds": state}

    def _first_round(self, store: Store, result: dict[str, Any]) -> dict[str, Any]:
        """Always exactly one, so that the role can make it without an include, which costs a task on every host."""
        rounds = result["rounds"]
        if len(rounds) != 1:
            store.defer({**result, "rounds": rounds[1:]})
        return {"rounds": rounds[:1] or [{"key": "none", "title": "Visit no node"}]}

    def _variables(self, task_vars: Any) -> Any:
        """The task's, as the play's first control-plane node sees them. This host may be a worker or a bastion."""
        first = _first_node(task_vars)
        if first == task_vars["inventory_hostname"]:
            return Evaluated(task_vars, self._templar.template)
        return compat.task_variables(self._task, self._templar, first)

    def _play(self, task_vars: Any) -> Play:
        return Play(
            groups=task_vars["groups"],
            hosts=task_vars["ansible_play_hosts_all"],
            alive=task_vars["ansible_play_hosts"],
            batch=task_vars["ansible_play_batch"],
            inventories=[_shortest(source) for source in task_vars.get("ansible_inventory_sources", [])],
            check_mode=bool(self._task.check_mode),
            lockstep=compat.strategy(self._task) in ("linear", "debug", "mitogen_linear"),
            pid=os.getppid(),
            limit=task_vars.get("ansible_limit") or "",
            extra_vars=compat.extra_vars(self._task),
            inventory=compat.inventory_variables(self._task, self._templar, _first_node(task_vars)),
        )

    def _end(self, context: Context, outcome: Outcome) -> dict[str, Any]:
        report = as_report(context, outcome)
        # Other callbacks print a document that a program reads, which stray text would spoil.
        if "json" not in str(constants.DEFAULT_STDOUT_CALLBACK):
            Display().display(render(report, os.path.abspath(context.settings.report_dir)))
        # After the display, so that a full disk does not hide what was changed and how to undo it.
        write_reports(context.settings.report_dir, report, outcome.cluster, context.settings.snapshots)
        changed = outcome.changed or (context.check_mode and bool(report["changes"]))
        result = {"changed": changed, "rounds": [], "report": report}
        return {**result, "diff": diffs(report)} if self._task.diff else result


def _first_node(task_vars: Any) -> str:
    alive, nodes = set(task_vars["ansible_play_hosts"]), cluster_hosts(task_vars["groups"]) or {}
    return str(next((host for host in nodes if host in alive), task_vars["inventory_hostname"]))


def _shortest(source: str) -> str:
    return min(source, os.path.relpath(source), key=len) if os.path.exists(source) else source
