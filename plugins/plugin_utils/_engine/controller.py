"""Answer the requests that are addressed to the controller, with the code that answers them on a node."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ...module_utils._api import Api
from ...module_utils._apply import ApplyRequest, apply
from ...module_utils._errors import InputError
from ...module_utils._journal import current_lock, run_summaries
from ...module_utils._layout import Layout
from ...module_utils._observe import observe
from .._base.rounds import Reply, Request
from .._base.settings import Settings
from .._client.client import authority, open_api, verified_name
from .._client.requests import change_kubeconfig, handshake, look_at_kubeconfig, operator_route, probe_external
from .._client.sources import ambient_source


class Controller(Layout):
    """Reaches the API with the operator's kubeconfig, and keeps its journal in the operator's home."""

    other_layout = None

    def __init__(self, settings: Settings, state_dir: str, variables: Mapping[str, Any] | None = None) -> None:
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        super().__init__({"timeout": settings.timeout, "state_dir": state_dir or os.path.join(home, "apiwire")})
        self.settings = settings
        # For secrets, which the settings must not hold, since those are stored.
        self.variables = variables or {}
        self._api: Api | None = None

    def open_api(self) -> Api:
        if self._api is None:
            self._api = open_api(self.settings.kubeconfig or None, self.settings.context or None, self.seconds)
        return self._api


def with_ambient_source(settings: Settings, job: str, has_nodes: bool) -> Settings:
    """Only a run that changes nothing takes a credential that nobody named."""
    if settings.kubeconfig or settings.context or settings.snapshots:
        return settings
    if not (source := ambient_source(os.environ, has_nodes)):
        return settings
    if job == "verify" or (job == "access" and not (settings.access_mend or settings.access_export)):
        return replace(settings, kubeconfig=source)
    if job in ("repair", "migrate", "rollback") and not has_nodes:
        raise InputError(
            f"Nothing was changed. The run has no nodes, and {job} takes a credential from its surroundings only when "
            f"told to: add -e apiwire_kubeconfig={source}."
        )
    return settings


def identify_process(pid: int) -> dict[str, Any]:
    """What tells a process from every other, or nothing where /proc cannot say."""
    with contextlib.suppress(OSError):
        return {
            "boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            "namespace": os.readlink("/proc/self/ns/pid"),
            "pid": pid,
        }
    return {}


def _has_ended(_: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """Whether a process is known to be gone. One on another controller never is."""
    process = spec["process"]
    if not process or identify_process(process["pid"]) != process:
        return {"ended": False}
    try:
        os.kill(process["pid"], 0)
    except OSError as error:
        return {"ended": isinstance(error, ProcessLookupError)}
    return {"ended": False}


def _operator(layout: Controller, _: dict[str, Any]) -> dict[str, Any]:
    return {
        "authority": authority(layout.settings.kubeconfig or None, layout.settings.context or None),
        "server_name": verified_name(layout.settings.kubeconfig or None, layout.settings.context or None),
        "lock": current_lock(layout.state_dir),
        "runs": run_summaries(layout.state_dir),
    }


CONTROLLER_READINGS: dict[str, Callable[[Any, dict[str, Any]], Mapping[str, Any]]] = {
    "access": lambda layout, _: look_at_kubeconfig(layout.settings),
    "external": lambda layout, spec: probe_external(layout.settings, spec["address"], spec["authority"]),
    "handshake": lambda layout, spec: handshake(layout.settings, spec),
    "operator_route": lambda layout, _: operator_route(layout.settings),
    "has_ended": _has_ended,
    "operator": _operator,
}


def answer(controller: Controller, request: Request, writes: bool) -> Reply:
    if "kubeconfig" in request:
        return cast(Reply, change_kubeconfig(controller.settings, controller.variables, request["kubeconfig"], writes))
    if writes:
        return cast(Reply, apply(controller, cast(ApplyRequest, request)))
    return cast(Reply, observe(controller, request, CONTROLLER_READINGS))
