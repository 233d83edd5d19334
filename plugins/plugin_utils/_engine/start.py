"""Turn the play into a run's context."""

from __future__ import annotations

import getpass
import json
import os
import re
import secrets
import shlex
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._errors import InputError
from .._base.settings import PREFIX, SPEC, expressions, read_settings
from .._base.variables import VariableError, as_text, lookup
from .._checks.judge import check_rule_names
from .._checks.preflight.rules import RULE_IDS
from .._cluster.context import Context
from .._installers.model import ETCD_GROUP, PROBLEM_IDS, cluster_hosts
from .._installers.own import ENDPOINT
from .._installers.registry import CLUSTER_VARIABLES, read_declared
from .controller import identify_process, with_ambient_source
from .replay import JOBS

# Each of these is a decision about one run.
_ONCE = {PREFIX + name for name in ("force", "break_lock", "run_id", "snapshots", "result", "summary", "access_mend")}
_BY_HOST = {name for name, option in SPEC.items() if option.get("per_host")}
# An installer's file can hold tokens and keys, so only a reference to it is repeated.
_FILES = {name for name, option in SPEC.items() if option.get("holds_file")}
_FILE_LOOKUP = re.compile(r"""\{\{ *lookup\( *['"](ansible\.builtin\.)?file['"], *['"][^'"]+['"] *\) *\}\}""")


def _may_be_secret(name: str, value: Any) -> bool:
    if name in _FILES:
        return not (isinstance(value, str) and _FILE_LOOKUP.fullmatch(value))
    text = json.dumps(value)
    if name.endswith(("_url", "_address", "_endpoint", "_endpoints")):
        return "@" in text
    return bool(re.search(r"://[^/]*@|\\n", text))


def read_given(
    variables: Mapping[str, Any], extra_vars: Mapping[str, Any], inventory: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Their values, and the names of those that must not be shown."""
    given, withheld = {}, []
    for name in sorted({*SPEC, *CLUSTER_VARIABLES} - _ONCE):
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


@dataclass(frozen=True)
class Play:
    groups: Mapping[str, Sequence[str]]
    # Every host of the play, those that have not failed, and those of the current batch.
    hosts: Sequence[str]
    alive: Sequence[str]
    batch: Sequence[str]
    inventories: Sequence[str]
    check_mode: bool
    lockstep: bool
    pid: int
    limit: str = ""
    # As they were written, and the variables that the inventory alone gives the host whose variables are read.
    extra_vars: Mapping[str, Any] = field(default_factory=dict)
    inventory: Mapping[str, Any] = field(default_factory=dict)


def _nodes(play: Play, chosen: bool) -> dict[str, str | None]:
    """The inventory's hosts that may be nodes or run etcd. The implicit localhost is in no group, and is never one."""
    listed = dict.fromkeys(play.groups.get("all", ()))
    grouped = cluster_hosts(play.groups)
    if not grouped:
        return listed
    others = listed if chosen else dict.fromkeys(play.groups.get(ETCD_GROUP, ()))
    return {**grouped, **{host: None for host in play.hosts if host in others and host not in grouped}}


def _inventory_endpoint(play: Play) -> str:
    try:
        return as_text(lookup(play.inventory, ENDPOINT), ENDPOINT)
    except VariableError:
        return ""  # Either -e replaces it, or it has been refused already.


def start(job: str, play: Play, variables: Mapping[str, Any]) -> Context:
    if set(play.batch) != set(play.alive) or not play.lockstep:
        raise InputError(
            "This role must see all nodes at once and orders its own steps, so it cannot run under `serial` or under a "
            "strategy other than `linear`. Give it a play of its own; apiwire_batch_size sets its pace. "
            "Nothing was changed."
        )
    expressions()  # Asked for now, so that no run stops for it half-way.
    settings = read_settings(variables)
    check_rule_names(settings, [*PROBLEM_IDS, *RULE_IDS])
    if settings.snapshots and job != "verify":
        raise InputError(f"apiwire_snapshots is for verify alone, since {job} works on the cluster as it is now.")
    roles = _nodes(play, chosen=bool(lookup(variables, "apiwire_hosts")))
    in_play, alive, now = set(play.hosts), set(play.alive), time.time()
    given, withheld = read_given(variables, play.extra_vars, play.inventory)
    context = Context(
        job=job,
        started=now,
        settings=with_ambient_source(settings, job, bool(roles)),
        declared=read_declared(variables),
        hosts={host: role for host, role in roles.items() if host in alive},
        excluded=[host for host in roles if host not in in_play],
        lost=[host for host in roles if host in in_play and host not in alive],
        listed=list(roles),
        etcd_hosts=list(play.groups.get(ETCD_GROUP, ())),
        check_mode=play.check_mode,
        run_id=_run_id(now),
        holder=f"{_user()}@{socket.gethostname()}",
        process=identify_process(play.pid),
        arguments=" ".join(f"-i {shlex.quote(source)}" for source in play.inventories if roles),
        limit=play.limit,
        given=given,
        withheld=withheld,
        inventory_endpoint=_inventory_endpoint(play),
    )
    prepare = JOBS[job].prepare
    return replace(context, prepared=dict(prepare(context, variables))) if prepare else context


def start_module(name: str, host: str, options: Mapping[str, Any], check_mode: bool) -> Context:
    """The context of one call of a public module. Its options stand in for the variables of the same names."""
    # Without `kubeconfig` beside it, `context` is about another file than the operator's.
    shared = ("timeout", "force", *(("kubeconfig", "context") if "kubeconfig" in options else ()))
    settings, now = read_settings({PREFIX + option: options.get(option) for option in shared}), time.time()
    return Context(
        job=name,
        started=now,
        settings=settings,
        hosts={} if settings.kubeconfig or settings.context else {host: None},
        check_mode=check_mode,
        run_id=_run_id(now),
        holder=f"{_user()}@{socket.gethostname()}",
        process=identify_process(os.getpid()),
    )


def _run_id(now: float) -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(now))}-{secrets.token_hex(3)}"


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return "unknown"
