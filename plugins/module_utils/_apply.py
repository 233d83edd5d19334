"""Answer one request to write: take the lock, keep the run's record, and take its steps."""

from __future__ import annotations

import signal
import threading
from typing import TypedDict

from ._journal import Journal, Record, Run, locked
from ._layout import Layout
from ._steps import FAILURES, StepRequest, explain


class _Run(TypedDict):
    run: Run


class ApplyRequest(_Run, total=False):
    record: Record
    work: dict[str, int]
    steps: list[StepRequest]
    # Whether to give the lock back.
    release: bool
    # The API paths of DaemonSets, to learn whether each could make a new pod.
    admit: list[str]


class StepResult(TypedDict, total=False):
    sequence: int
    changed: bool
    error: str


class ApplyReply(TypedDict, total=False):
    # Those that were begun. The key is missing if the node's reply was lost.
    steps: list[StepResult]
    error: str
    # Of the DaemonSets to `admit`, why each could make no new pod.
    refused: dict[str, str]
    # Set on the controller, for a request that was left out after a failure.
    not_run: bool


def _perform(layout: Layout, run: Run, steps: list[StepRequest], results: list[StepResult]) -> None:
    # A node compiles what it imports at every visit, and one for the lock alone needs none of this.
    from ._worker import Worker

    worker = Worker(layout, run, steps)
    for step in steps:
        result: StepResult = {"sequence": step["sequence"]}
        results.append(result)
        try:
            worker.perform(step)
        except FAILURES as error:
            result["error"] = explain(error)
            raise
        finally:
            result["changed"] = worker.changed


def _refusals(layout: Layout, paths: list[str]) -> dict[str, str]:
    from ._workloads import pod_refusal

    return {path: str(error) for path in paths if (error := pod_refusal(layout, path))}


def apply(layout: Layout, request: ApplyRequest) -> ApplyReply:
    """Perform the request's steps in order, under the lock, and stop at the first that fails."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A cut SSH connection must not end a step half way.
    run = request["run"]
    results: list[StepResult] = []
    try:
        with locked(layout.state_dir, run, request.get("release", False)):
            if "record" in request:
                Journal(layout.state_dir, run["id"]).update_record(request["record"], request.get("work", {}))
            if request.get("steps"):
                _perform(layout, run, request["steps"], results)
    except FAILURES as error:
        return {"steps": results, "error": explain(error)}
    return {"steps": results, "refused": _refusals(layout, request["admit"]) if "admit" in request else {}}
