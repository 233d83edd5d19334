"""Run a job on a lab without Ansible, which is several times as fast.

The job, the rules and the node code are the real ones. Only the carrying of requests to nodes is left out.
"""

import base64
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache
from pathlib import Path

from ansible_collections.apiwire.k8s.plugins.module_utils._apply import apply
from ansible_collections.apiwire.k8s.plugins.module_utils._layout import Layout
from ansible_collections.apiwire.k8s.plugins.module_utils._observe import observe
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.rounds import CONTROLLER
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.settings import read_node_address, read_node_settings
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine import controller, replay, start, store
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report import files, outcome, terminal
from jsonschema import Draft202012Validator
from lab.base import PATIENT
from lab.collection import CHECKOUT
from lab.system import LabError, run

REPORT_SCHEMA = Draft202012Validator(json.loads((Path(__file__).parents[1] / "schemas/report.schema.json").read_text()))
VISIT = Path(__file__).with_name("direct_visit.py")


class Result:
    """Has the attributes of a finished lab.playbook.Run."""

    def __init__(self, context, ended):
        self.report_dir = Path(context.settings.report_dir)
        report = outcome.as_report(context, ended)
        files.write_reports(str(self.report_dir), report, ended.cluster, context.settings.snapshots)
        self.report = json.loads((self.report_dir / "report.json").read_text())
        REPORT_SCHEMA.validate(self.report)
        self.output = terminal.render(self.report, str(self.report_dir))
        self.rc = 0 if self.report["passed"] else 2
        self.changed = int(ended.changed)

    def findings(self, rule=None, severity=None):
        return [f for f in self.report["findings"] if rule in (None, f["rule"]) and severity in (None, f["severity"])]


def _hosts(inventory):
    groups = {name: group.get("hosts", {}) for name, group in inventory["all"].get("children", {}).items()}
    hosts = {host: own for members in groups.values() for host, own in members.items()}
    return {"all": list(hosts), **{name: list(members) for name, members in groups.items()}}, hosts


@cache
def _node_code():
    """Compiled too, which halves the cost of a visit. A node with another Python reads the source."""
    archive = io.BytesIO()
    with zipfile.PyZipFile(archive, "w") as files:
        files.writestr("module_utils/__init__.py", "")
        for path in CHECKOUT.glob("plugins/module_utils/*.py"):
            files.write(path, f"module_utils/{path.name}")
            files.writepy(path, "module_utils")
    return base64.b64encode(archive.getvalue()).decode()


def _on_node(lab, node, layout, request, writes):
    if not lab.on_controller():
        return (apply if writes else observe)(Layout(layout), request)
    if not lab.is_on(node):
        return {"error": "No route to host", "unreachable": True}
    call = {"code": _node_code(), "layout": layout, "request": request, "writes": writes}
    try:
        return json.loads(lab.run(node, "python3", "-Bc", VISIT.read_text(), input=json.dumps(call)))
    except LabError as error:
        return {"error": str(error)[-1000:]}


def _on_controller(lab, kept, state, request, writes):
    if not lab.on_controller():
        return controller.answer(controller.Controller(kept.context().settings, state), request, writes)
    # The full lab's addresses exist only on its own network.
    call = {"store": str(kept.directory), "state": state, "request": request, "writes": writes}
    call["collections"] = os.environ["ANSIBLE_COLLECTIONS_PATH"]
    return json.loads(
        run(sys.executable, VISIT, input=json.dumps(call), env=lab.environment(), via=lab.on_controller())
    )


def job(lab, name, variables=None, *, check=False, inventory=None, limit=None, before_round=None, pid=None):
    """`before_round(title)` is called before each round; it may change the lab, or raise to kill the run."""
    directory = Path(tempfile.mkdtemp(prefix="direct-", dir=lab.directory))
    groups, hosts = _hosts(lab.inventory() if inventory is None else inventory)
    variables = {"apiwire_report_dir": str(directory / "report"), **lab.patience, **(variables or {})}
    in_play = limit or list(hosts)
    play = start.Play(groups, in_play, in_play, in_play, [], check, True, pid or os.getpid())
    context, kept = start.start(name, play, variables), store.Store(str(directory))
    kept.save_context(context)

    def visit(key, place):
        if not (asked := kept.request(key, place)):
            return
        request, writes = asked
        own = read_node_settings({**hosts.get(place, {}), **variables})
        if place == CONTROLLER:
            state = own.state_dir or str(lab.directory / "controller-state")
            reply = _on_controller(lab, kept, state, request, writes)
        else:
            layout = {**asdict(own), "timeout": context.settings.timeout}
            reply = {**_on_node(lab, place, layout, request, writes), "not_running": own.not_running}
            reply["node_address"] = read_node_address({**hosts[place], **variables})
            if address := hosts[place].get("ansible_host"):
                reply["address"] = address
        kept.answer(key, place, {**reply, "at": time.time()}, writes)

    while isinstance(state := replay.advance(kept), list):
        for label in state:
            if before_round:
                before_round(label["title"])
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda place, key=label["key"]: visit(key, place), [*in_play, CONTROLLER]))
    return Result(context, state)


class _Killed(BaseException):
    pass


def job_until(when, lab, name, variables=None, *, pid=None, **options):
    """Kill a run before the first round whose title `when` picks. Returns None then, or the run if it ended first.

    Its lock names a process that has ended, unless `pid` is given, so the next run can take the lock over.
    """

    def before_round(title):
        if when(title):
            raise _Killed

    with subprocess.Popen(["true"]) as ended:
        pass
    try:
        return job(lab, name, variables, before_round=before_round, pid=pid or ended.pid, **options)
    except _Killed:
        return None


def judge_snapshots(directory, paths, variables=None):
    """`verify` on saved snapshots. It needs no lab, and fails if the job asks for any visit."""
    directory = Path(tempfile.mkdtemp(prefix="direct-", dir=directory))
    variables = {"apiwire_report_dir": str(directory / "report"), **PATIENT, **(variables or {})}
    play = start.Play({}, ["localhost"], ["localhost"], ["localhost"], [], False, True, os.getpid())
    context = start.start("verify", play, {"apiwire_snapshots": ",".join(map(str, paths)), **variables})
    kept = store.Store(str(directory))
    kept.save_context(context)
    ended = replay.advance(kept)
    assert isinstance(ended, outcome.Outcome), ended
    return Result(context, ended)
