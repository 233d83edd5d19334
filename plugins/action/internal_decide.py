"""Starts a run or advances it by one turn, and writes its reports when it ends. Private to the roles."""

from __future__ import annotations

import os
import re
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
from ..plugin_utils._engine.store import RoundLabel, Store
from ..plugin_utils._installers.model import CLUSTER_GROUP, cluster_hosts
from ..plugin_utils._report.files import UNFINISHED, write_reports
from ..plugin_utils._report.metrics import as_summary
from ..plugin_utils._report.outcome import Outcome, as_report
from ..plugin_utils._report.terminal import diffs, render

_NO_ROUND = RoundLabel(key="none", title="Visit no node", name="Visit no node")
_NODE_GROUPS = ("kube_control_plane", "kube_node", "kube-master", "kube-node")
_WITH_PORT = re.compile(r"(?:[^:]*|\[.*\]):\d+")


class ActionModule(ActionBase):
    OPTIONS: ClassVar = {
        "job": {"type": "str"},
        "directory": {"type": "str"},
        "show": {"type": "bool"},
        "ungrouped": {"type": "bool"},
    }
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        """Every host reads what this registers, so it stays small until the report is shown."""
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(self.OPTIONS, required_one_of=[["job", "directory", "ungrouped"]])
        if options["ungrouped"]:
            return {"hosts": _ungrouped(task_vars) if self._is_lockstep() else []}
        store = Store(options["directory"] or tempfile.mkdtemp(prefix="apiwire-", dir=constants.DEFAULT_LOCAL_TMP))
        host = task_vars["inventory_hostname"]
        if options["job"]:
            # The role makes the first round without an include, which would cost a task on every host.
            rounds = self._start(store, options["job"], task_vars)
            store.set_turn(rounds, host)
            return {"directory": str(store.directory), "round": (rounds or [_NO_ROUND])[0]}
        if not store.ending():
            store.set_turn(_advance(store), host)
        if not (ending := store.ending()):
            return {"ended": False, "turn": store.turns()}
        report = ending["report"]
        if options["show"]:
            # Other callbacks print a document that a program reads, which stray text would spoil.
            if "json" not in str(constants.DEFAULT_STDOUT_CALLBACK):
                Display().display(ending["text"])
            return {"report": report}
        passed, summary = report["passed"] and not ending["error"], ending["error"] or report["summary"]
        result = {"ended": True, "turn": 0, "changed": ending["changed"], "passed": passed, "summary": summary}
        result["stats"] = {**as_summary(report), "passed": passed}
        return {**result, "diff": diffs(report)} if self._task.diff else result

    def _start(self, store: Store, job: str, task_vars: Any) -> list[RoundLabel]:
        variables = self._variables(task_vars)
        try:
            context = start(job, self._play(task_vars), variables)
            unfinished = as_report(context, Outcome(error=UNFINISHED))
            write_reports(context.settings.report_dir, unfinished, None, context.settings.snapshots)
        except ApiwireError as error:
            settings = Settings(report_dir=read_report_dir(variables), snapshots=read_snapshots(variables))
            _end(store, Context(job, time.time(), settings), Outcome(error=str(error)))
            return []
        store.save_context(context)
        return _advance(store)

    def _variables(self, task_vars: Any) -> Any:
        """The task's, as the play's first control-plane node sees them. This host may be a worker or a bastion."""
        first = _first_node(task_vars)
        if first == task_vars["inventory_hostname"]:
            return Evaluated(task_vars, self._templar.template)
        return compat.task_variables(self._task, self._templar, first)

    def _is_lockstep(self) -> bool:
        return compat.strategy(self._task) in ("linear", "debug", "mitogen_linear")

    def _play(self, task_vars: Any) -> Play:
        return Play(
            groups=task_vars["groups"],
            hosts=task_vars["ansible_play_hosts_all"],
            alive=task_vars["ansible_play_hosts"],
            batch=task_vars["ansible_play_batch"],
            inventories=[_shortest(source) for source in task_vars.get("ansible_inventory_sources", [])],
            check_mode=bool(self._task.check_mode),
            lockstep=self._is_lockstep(),
            pid=os.getppid(),
            limit=task_vars.get("ansible_limit") or "",
            extra_vars=compat.extra_vars(self._task),
            inventory=compat.inventory_variables(self._task, self._templar, _first_node(task_vars)),
        )


def _advance(store: Store) -> list[RoundLabel]:
    state = advance(store)
    if isinstance(state, Outcome):
        _end(store, store.context(), state)
        return []
    return state


def _end(store: Store, context: Context, outcome: Outcome) -> None:
    report, directory, error = as_report(context, outcome), context.settings.report_dir, None
    try:
        write_reports(directory, report, outcome.cluster, context.settings.snapshots)
    except ApiwireError as failure:  # A full disk must not hide what was changed and how to undo it.
        error = str(failure)
    changed = outcome.changed or (context.check_mode and bool(report["changes"]))
    text = render(report, f"none. {error}" if error else os.path.abspath(directory))
    store.end({"changed": changed, "report": report, "text": text, "error": error})


def _ungrouped(task_vars: Any) -> list[str]:
    groups = task_vars["groups"]
    nodes = {host for name in _NODE_GROUPS for host in groups.get(name, ())}.difference(groups.get(CLUSTER_GROUP, ()))
    hosts = [host for host in task_vars["ansible_play_batch"] if host in nodes]
    # add_host would take such a name for another host's, with its port.
    for host in filter(_WITH_PORT.fullmatch, hosts):
        Display().warning(f"{host} gets the variables of k8s_cluster only if the inventory lists it in that group.")
    return [host for host in hosts if not _WITH_PORT.fullmatch(host)]


def _first_node(task_vars: Any) -> str:
    alive, nodes = set(task_vars["ansible_play_hosts"]), cluster_hosts(task_vars["groups"]) or {}
    return str(next((host for host in nodes if host in alive), task_vars["inventory_hostname"]))


def _shortest(source: str) -> str:
    return min(source, os.path.relpath(source), key=len) if os.path.exists(source) else source
