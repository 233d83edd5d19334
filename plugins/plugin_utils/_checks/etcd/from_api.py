"""What the API alone shows of etcd: one API server's new connection, and the readiness of the members' pods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._cluster.cluster import Cluster
from ..._cluster.path import PathKind, State
from ..._cluster.requests import Request, query
from ..endpoint.diagnosis import SLOW
from ..finding import ERROR, UNKNOWN, Finding, OutOfScope, PathStatus, rule
from .diagnosis import UNHEALTHY, UNREACHABLE

_STATUS, _PODS = "etcd's ComponentStatus", "etcd's pods"
_SUBJECT = "ComponentStatus/etcd-0"
_FIX = "Run verify with an inventory of the control plane and etcd's hosts, which names the cause."


def queries(cluster: Cluster) -> Iterator[Request]:
    # A snapshot that lacks these is whole all the same.
    if cluster.settings.snapshots or any(role != "worker" for role in cluster.context.hosts.values()):
        return
    # For this the API server makes a new connection. /readyz uses an old one, which outlives its certificates.
    yield query(_STATUS, "/api/v1/componentstatuses/etcd-0", ["conditions"], public=True, own_errors=True)
    pods = "/api/v1/namespaces/kube-system/pods?labelSelector=component%3Detcd,tier%3Dcontrol-plane"
    keep = ["spec.nodeName", "status.conditions.type", "status.conditions.status"]
    yield query(_PODS, pods, keep, list=True, public=True, own_errors=True)


def _condition(holder: dict[str, Any], name: str) -> dict[str, str]:
    return next((condition for condition in holder.get("conditions") or [] if condition["type"] == name), {})


def _new_connection(result: dict[str, Any]) -> Iterator[Finding | PathStatus | OutOfScope]:
    health = _condition(result.get("object") or {}, "Healthy")
    if health:
        state = State.OK if health["status"] == "True" else State.UNHEALTHY
        yield PathStatus("apiserver", None, _SUBJECT, state.value, kind=PathKind.ETCD)
        if state is not State.OK:
            why = health.get("error") or health.get("message") or "it gives no reason"
            cause = f"The API server that answered can make no new connection to etcd, and would not restart: {why}"
            yield Finding(UNREACHABLE, ERROR, _SUBJECT, cause, _FIX)
    elif "error" in result and result["status"] != 403:
        cause = f"The API server did not say whether it can make a new connection to etcd: {result['error']}"
        fix = f"It tries for 20 s, so run again with -e apiwire_timeout=30. Or: {_FIX}"
        yield Finding(UNREACHABLE, UNKNOWN, _SUBJECT, cause, fix, follows_from=SLOW, leaves_unchecked=(PathKind.ETCD,))
    else:
        yield OutOfScope(_SUBJECT, result.get("error", "This API server does not serve it."), kind=PathKind.ETCD)


@rule(UNREACHABLE, UNHEALTHY)
def api_shows_etcd(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    if cluster.control_plane or _STATUS not in cluster.snapshot.objects:
        return
    yield from _new_connection(cluster.snapshot.objects[_STATUS])
    if why := cluster.snapshot.objects.get(_PODS, {}).get("error"):
        yield OutOfScope(_PODS, why, kind=PathKind.ETCD_PEERS)
    for pod in cluster.items(_PODS) or []:
        if _condition(pod.get("status", {}), "Ready").get("status") == "False":
            cause = "The etcd pod on these nodes is not ready, so etcd can bear fewer failures."
            yield Finding(UNHEALTHY, ERROR, "etcd", cause, _FIX, [pod["spec"]["nodeName"]], found="not ready")
