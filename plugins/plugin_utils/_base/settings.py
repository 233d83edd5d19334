"""The `apiwire_` variables that steer a run."""

from __future__ import annotations

import difflib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from ...module_utils._errors import InputError
from .._installers.registry import CLUSTER_VARIABLES, NODE_VARIABLES
from .variables import VariableError, as_bool, as_int, as_list, as_text, lookup, plain

CONFIGMAP, DAEMONSET, DEPLOYMENT = KINDS = ("ConfigMap", "DaemonSet", "Deployment")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_EXPRESSIONS = ("server", "host", "port", "kubeconfig")
_KEYS = ("addon", "kind", "name", "namespace", *_EXPRESSIONS, "restart", "helm")
PREFIX = "apiwire_"
# Read by the topology stage, by the playbooks, or set by the roles.
_ELSEWHERE = (
    "endpoint",
    "external_endpoints",
    "extra_sans",
    "installer",
    "installer_version",
    "role",
    "hosts",
    "access_proxy_url",
    "result",
)


def expressions() -> Any:
    """The jmespath package. ansible-core does not bring it, and the workers of most hosts never need it."""
    try:
        import jmespath
    except ImportError:
        raise InputError(
            f"The controller's Python lacks jmespath. Install it with `{sys.executable} -m pip install jmespath`."
        ) from None
    return jmespath


def _check_expressions(entry: dict[str, Any], where: str) -> None:
    jmespath = expressions()
    given = [key for key in ("server", "host", "kubeconfig") if entry.get(key)]
    if len(given) != 1 or (entry.get("port") and given != ["host"]):
        raise VariableError(where, "needs one of `server`, `host` (with `port`) and `kubeconfig`")
    if given == ["kubeconfig"] and entry["kind"] != CONFIGMAP:
        raise VariableError(where, "can have `kubeconfig` only for a ConfigMap")
    for key in filter(entry.get, _EXPRESSIONS):
        try:
            jmespath.compile(entry[key])
        except (ValueError, RecursionError) as error:
            why = " ".join(str(error).split()).rstrip(" ^")
            raise VariableError(f"{where}.{key}", f"is not JMESPath: {why}") from None


def _read_entry(given: Any, where: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise VariableError(where, "must be a mapping with `kind`, `name` and an expression")
    if unknown := [key for key in given if key not in _KEYS]:
        raise VariableError(where, f"has the key `{unknown[0]}`, which is not one of {', '.join(_KEYS)}")
    entry: dict[str, Any] = {key: as_text(given[key], f"{where}.{key}") for key in given if key != "restart"}
    entry["restart"] = as_list(given.get("restart"), f"{where}.restart")
    if entry.get("kind") not in KINDS:
        raise VariableError(f"{where}.kind", f"must be one of {', '.join(KINDS)}")
    is_configmap = entry["kind"] == CONFIGMAP
    for key in ("name", "namespace") if is_configmap or entry.get("namespace") else ("name",):
        if not _NAME.fullmatch(entry.get(key, "")):
            raise VariableError(f"{where}.{key}", "is missing, or is not a name that Kubernetes allows")
    for kind, _, name in (one.partition("/") for one in entry["restart"]):
        if not is_configmap or kind not in (DAEMONSET, DEPLOYMENT) or not _NAME.fullmatch(name):
            raise VariableError(f"{where}.restart", "lists a ConfigMap's readers, as DaemonSet/NAME or Deployment/NAME")
    _check_expressions(entry, where)
    return entry


def read_locations(value: Any, name: str) -> list[dict[str, Any]]:
    value = plain(value, name)
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise VariableError(name, "must be a list of mappings, or such a list as JSON") from None
    entries = value if isinstance(value, list) else [value]
    return [_read_entry(entry, f"{name}[{index}]") for index, entry in enumerate(entries)]


def _setting(read: Callable[[Any, str], Any], default: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"read": read})


def _path(value: Any, name: str) -> str:
    text = as_text(value, name)
    return text and os.path.abspath(os.path.expanduser(text))


def _paths(value: Any, name: str) -> list[str]:
    return [_path(text, name) for text in as_list(value, name)]


def _names(value: Any, name: str) -> list[str]:
    return ["all"] * value if isinstance(value, bool) else as_list(value, name)


@dataclass(frozen=True)
class Settings:
    """Each field is the variable of that name. The values are plain JSON, so that they pass between tasks."""

    endpoint: str = _setting(as_text, "")
    retire_sans: list[str] = _setting(as_list, [])
    kubeconfig: str = _setting(as_text, "")
    context: str = _setting(as_text, "")
    also_repair: list[str] = _setting(as_list, [])
    ignore: list[str] = _setting(as_list, [])
    accept_unchecked: list[str] = _setting(_names, [])
    report_dir: str = _setting(_path, "apiwire-report")
    extra_locations: list[dict[str, Any]] = _setting(read_locations, [])
    snapshots: list[str] = _setting(_paths, [])
    timeout: int = _setting(partial(as_int, minimum=1), 5)
    step_timeout: int = _setting(partial(as_int, minimum=1), 180)
    batch_size: int = _setting(partial(as_int, minimum=1), 10)
    preflight_wait: int = _setting(as_int, 30)
    canary_pause: int = _setting(as_int, 0)
    run_id: str = _setting(as_text, "")
    break_lock: str = _setting(as_text, "")
    force: bool = _setting(as_bool, False)
    access_minutes: int = _setting(as_int, 60)
    access_mend: bool = _setting(as_bool, False)
    access_export: str = _setting(_path, "")
    access_address: str = _setting(as_text, "")
    access_name: str = _setting(as_text, "")
    access_from: str = _setting(as_text, "")


@dataclass(frozen=True)
class NodeSettings:
    """Variables that may differ from host to host."""

    root: str = _setting(as_text, "")
    kubernetes_dir: str = _setting(as_text, "")
    state_dir: str = _setting(as_text, "")
    kubeadm_files: list[str] = _setting(as_list, [])
    not_running: list[str] = _setting(as_list, [])
    ssh_timeout: int = _setting(as_int, 30)


def _read(kind: type, variables: Mapping[str, Any]) -> dict[str, Any]:
    values = {entry: lookup(variables, PREFIX + entry.name) for entry in fields(kind)}
    return {
        entry.name: entry.metadata["read"](value, PREFIX + entry.name)
        for entry, value in values.items()
        if value not in (None, "")
    }


def read_settings(variables: Mapping[str, Any]) -> Settings:
    check_names(variables)
    return Settings(**_read(Settings, variables))


def read_node_settings(variables: Mapping[str, Any]) -> NodeSettings:
    check_names(variables)
    return NodeSettings(**_read(NodeSettings, variables))


def read_report_dir(variables: Mapping[str, Any]) -> str:
    """On its own, since a run that is refused for another variable still writes its report."""
    name = PREFIX + "report_dir"
    return _path(lookup(variables, name) or Settings().report_dir, name)


def read_snapshots(variables: Mapping[str, Any]) -> list[str]:
    """On its own, since a run that is refused must not clear away a snapshot that it was given."""
    try:
        return _paths(lookup(variables, PREFIX + "snapshots"), PREFIX + "snapshots")
    except VariableError:
        return []


def variable_names() -> list[str]:
    names = [*_ELSEWHERE, *(entry.name for kind in (Settings, NodeSettings) for entry in fields(kind))]
    topology = (name for name in (*CLUSTER_VARIABLES, *NODE_VARIABLES) if name.startswith(PREFIX))
    return sorted({*topology, *(PREFIX + name for name in names)})


def check_names(names: Iterable[str]) -> None:
    """Refuse a near miss, which would be ignored in silence. Other names with our prefix are the user's own."""
    known = [name.removeprefix(PREFIX) for name in variable_names()]
    for name in names:
        given = str(name).removeprefix(PREFIX)
        if given != name and given not in known:
            for close in difflib.get_close_matches(given.lower(), known, 1, 0.8):
                raise VariableError(name, f"is not a variable of this collection. Did you mean {PREFIX}{close}?")
