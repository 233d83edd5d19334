"""The variables that a suggested command has to repeat, since the inventory would not bring them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from .._settings import PREFIX, NodeSettings, variable_names
from .._topology import kops, kubeadm, pharos
from .._topology.sources import CLUSTER_VARIABLES, NODE_VARIABLES
from .._values import VariableError, lookup

# Each of these is a decision about one run.
_ONCE = {PREFIX + name for name in ("force", "break_lock", "run_id", "snapshots", "result", "access_mend")}
_BY_HOST = {*NODE_VARIABLES, *(PREFIX + entry.name for entry in fields(NodeSettings))}
# An installer's file can hold tokens and keys, so only a reference to it is repeated.
_FILES = {*kops.MARKERS, *kubeadm.MARKERS, *pharos.MARKERS}
_FILE_LOOKUP = re.compile(r"""\{\{ *lookup\( *['"](ansible\.builtin\.)?file['"], *['"][^'"]+['"] *\) *\}\}""")


def _may_be_secret(name: str, value: Any) -> bool:
    if name in _FILES:
        return not (isinstance(value, str) and _FILE_LOOKUP.fullmatch(value))
    text = json.dumps(value)
    return (
        "@" in text
        if name.endswith(("_url", "_address", "_endpoint", "_endpoints"))
        else bool(re.search(r"://[^/]*@|\\n", text))
    )


def read_given(
    variables: Mapping[str, Any], extra_vars: Mapping[str, Any], inventory: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Their values, and the names of those that must not be shown."""
    given, withheld = {}, []
    for name in sorted({*variable_names(), *CLUSTER_VARIABLES} - _ONCE):
        from_play = name.startswith(PREFIX) and name in variables and name not in inventory and name not in _BY_HOST
        if name not in extra_vars and not from_play:
            continue
        # A template that is meant for each host is repeated as it was written.
        as_written = name in extra_vars and name in (*_BY_HOST, *_FILES)
        try:
            value = lookup(extra_vars if as_written else variables, name, verbatim=True)
        except VariableError:
            withheld.append(name)
            continue
        if _may_be_secret(name, value):
            withheld.append(name)
        elif name in extra_vars or value not in (None, "", []):
            given[name] = value
    return given, withheld
