"""apiwire_extra_locations: the places where an operator's own workloads keep the address."""

from __future__ import annotations

import json
import re
import sys
from typing import Any

from ..module_utils._errors import InputError
from ._values import VariableError, as_list, as_text, plain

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
