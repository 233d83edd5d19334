"""The `apiwire_` variables that steer a run, read and checked as variables.yml specifies them."""

from __future__ import annotations

import difflib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ansible.module_utils.common.yaml import yaml_load

from ...module_utils._errors import InputError
from .variables import VariableError, as_bool, as_int, as_list, as_text, lookup, plain

PREFIX = "apiwire_"
# Each variable's option, by its full name.
SPEC: dict[str, dict[str, Any]] = {
    name: option
    for section in yaml_load(Path(__file__).with_name("variables.yml").read_bytes()).values()
    for name, option in section["options"].items()
}

CONFIGMAP, DAEMONSET, DEPLOYMENT = KINDS = ("ConfigMap", "DaemonSet", "Deployment")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_EXPRESSIONS = ("server", "host", "port", "kubeconfig")
_KEYS = ("addon", "kind", "name", "namespace", *_EXPRESSIONS, "restart", "helm")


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
    for kind, _, name in (reader.partition("/") for reader in entry["restart"]):
        if not is_configmap or kind not in (DAEMONSET, DEPLOYMENT) or not _NAME.fullmatch(name):
            raise VariableError(f"{where}.restart", "lists a ConfigMap's readers, as DaemonSet/NAME or Deployment/NAME")
    _check_expressions(entry, where)
    return entry


def _locations(value: Any, name: str) -> list[dict[str, Any]]:
    value = plain(value, name)
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise VariableError(name, "must be a list of mappings, or such a list as JSON") from None
    entries = value if isinstance(value, list) else [value]
    return [_read_entry(entry, f"{name}[{index}]") for index, entry in enumerate(entries)]


def _path(value: Any, name: str) -> str:
    text = as_text(value, name)
    return text and os.path.abspath(os.path.expanduser(text))


def _paths(value: Any, name: str) -> list[str]:
    return [_path(text, name) for text in as_list(value, name)]


def _list_or_all(value: Any, name: str) -> list[str]:
    if isinstance(value, bool):
        return ["all"] if value else []
    return as_list(value, name)


def _count_or_percentage(value: Any, name: str) -> int | str:
    text = as_text(value, name)
    if re.fullmatch(r"(100|[1-9][0-9]?) ?%", text):
        return text
    try:
        return as_int(text, name, 1)
    except VariableError:
        raise VariableError(name, f"must be a whole number of at least 1, or 1% to 100%, not {text!r}") from None


# By an option's `read_as`, else by its type.
_READERS: dict[str, Callable[[Any, str], Any]] = {
    "str": as_text,
    "bool": as_bool,
    "int": lambda value, name: as_int(value, name, SPEC[name].get("minimum", 0)),
    "count_or_percentage": _count_or_percentage,
    "list": as_list,
    "list_or_all": _list_or_all,
    "locations": _locations,
    "path": _path,
    "paths": _paths,
}


def _default(short_name: str) -> Any:
    option = SPEC[PREFIX + short_name]
    if "default" in option:
        return option["default"]
    return "" if option["type"] == "str" else field(default_factory=list)


@dataclass(frozen=True)
class Settings:
    """Each field is the variable of that name. The values are plain JSON, so that they pass between tasks."""

    endpoint: str = _default("endpoint")
    retire_sans: list[str] = _default("retire_sans")
    kubeconfig: str = _default("kubeconfig")
    context: str = _default("context")
    also_repair: list[str] = _default("also_repair")
    ignore: list[str] = _default("ignore")
    accept_unchecked: list[str] = _default("accept_unchecked")
    fail_on_warnings: bool = _default("fail_on_warnings")
    expiry_warning_days: int | None = None
    report_dir: str = _default("report_dir")
    extra_locations: list[dict[str, Any]] = _default("extra_locations")
    snapshots: list[str] = _default("snapshots")
    timeout: int = _default("timeout")
    idle_seconds: int = _default("idle_seconds")
    step_timeout: int = _default("step_timeout")
    batch_size: int | str = _default("batch_size")
    preflight_wait: int = _default("preflight_wait")
    canary_pause: int = _default("canary_pause")
    run_id: str = _default("run_id")
    break_lock: str = _default("break_lock")
    force: bool = _default("force")
    access_minutes: int = _default("access_minutes")
    access_mend: bool = _default("access_mend")
    access_export: str = _default("access_export")
    access_address: str = _default("access_address")
    access_name: str = _default("access_name")
    access_from: str = _default("access_from")


@dataclass(frozen=True)
class NodeSettings:
    """Those that each host's worker reads for itself."""

    root: str = _default("root")
    kubernetes_dir: str = _default("kubernetes_dir")
    state_dir: str = _default("state_dir")
    kubeadm_files: list[str] = _default("kubeadm_files")
    not_running: list[str] = _default("not_running")
    ssh_timeout: int = _default("ssh_timeout")


def _read(kind: type, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of that dataclass whose variables are set."""
    values = {}
    for name in (PREFIX + entry.name for entry in fields(kind)):
        if (value := lookup(variables, name)) not in (None, ""):
            read = _READERS[SPEC[name].get("read_as", SPEC[name]["type"])]
            values[name.removeprefix(PREFIX)] = read(value, name)
    return values


def read_settings(variables: Mapping[str, Any]) -> Settings:
    check_names(variables)
    return Settings(**_read(Settings, variables))


def read_node_settings(variables: Mapping[str, Any]) -> NodeSettings:
    check_names(variables)
    return NodeSettings(**_read(NodeSettings, variables))


def read_node_address(variables: Mapping[str, Any]) -> str:
    """Empty if the inventory gives none, or one from facts that were not gathered."""
    with suppress(VariableError):
        names = (PREFIX + "node_address", "ip")
        return next(filter(None, (as_text(lookup(variables, name), name) for name in names)), "")
    return ""


def read_report_dir(variables: Mapping[str, Any]) -> str:
    """On its own, since a run that is refused for another variable still writes its report."""
    name = PREFIX + "report_dir"
    return _path(lookup(variables, name) or SPEC[name]["default"], name)


def read_snapshots(variables: Mapping[str, Any]) -> list[str]:
    """On its own, since a run that is refused must not clear away a snapshot that it was given."""
    try:
        return _paths(lookup(variables, PREFIX + "snapshots"), PREFIX + "snapshots")
    except VariableError:
        return []


def check_names(names: Iterable[str]) -> None:
    """Refuse a near miss, which would be ignored in silence. Other names with our prefix are the user's own."""
    known = [name.removeprefix(PREFIX) for name in SPEC]
    for name in names:
        given = str(name).removeprefix(PREFIX)
        if given != name and given not in known:
            for close in difflib.get_close_matches(given.lower(), known, 1, 0.8):
                raise VariableError(name, f"is not a variable of this collection. Did you mean {PREFIX}{close}?")
