"""The wording that the rules about extensions share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from .._cluster.cluster import Cluster
from .._cluster.owners import Owner
from .._cluster.wants import Want
from .._extensions import asks
from .._extensions.callers import Caller, what_is_blocked
from .._topology.model import some
from ._model import ERROR, UNKNOWN, WARNING, Finding

_RESOURCE = re.compile(r"/namespaces/([^/]+)/(\w+)")


def fault(rule: str, subject: str, suffering: Sequence[Caller], cause: str, fix: str, **more: Any) -> Finding:
    """An error that says what it blocks, or a warning while nothing makes the API server call."""
    severity = WARNING if all(caller.idle for caller in suffering) else ERROR
    return Finding(rule, severity, subject, f"{cause} {what_is_blocked(suffering)}", fix, opt_in=True, **more)


def listed(things: Iterable[object]) -> str:
    return some(sorted(set(map(str, things))))


def lasting(owner: Owner | None) -> str:
    return f" {owner} would undo a patch: make the change in {owner.source}." if owner else ""


def unread(cluster: Cluster, want: Want) -> list[Finding]:
    """A question that failed. All that lack the same permission make one finding."""
    found = asks.answer(cluster, want)
    if "error" not in found:
        return []
    if want.spec.get("op") == "forwarded_probe":
        permission = "get and create pods/portforward"
    else:
        match = _RESOURCE.search(want.spec["path"])
        permission = f"{'list' if want.spec.get('list') else 'get'} {match[2] if match else want.spec['path']}"
    if found.get("status") == 403:
        cause = f"This identity may not {permission}, so webhooks and aggregated APIs were not checked in full."
        return [Finding("api-forbidden", UNKNOWN, permission, cause, "Grant it, as examples/rbac.yaml does.")]
    if "path" not in want.spec or want.spec.get("op"):
        return []
    subject = want.spec["path"].partition("?")[0]
    return [Finding("object-unreadable", UNKNOWN, subject, found["error"], "Run again once the API answers.")]
