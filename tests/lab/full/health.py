"""Waits for a cluster to work. After a boot the API's statuses are stale, so they are never the only witness."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ..base import Lab
from ..system import wait_for

_PATIENCE = 300
_LEASES = ("kube-controller-manager", "kube-scheduler")


def wait_until_healthy(lab: Lab, nodes: Sequence[str], api_service: str, booted: float | None = None) -> None:
    """`booted` is when all of `nodes` were powered on, if they just were."""
    servers = [node for node in nodes if node in lab.control_plane]
    for node in servers:
        _wait_for_page(lab, node, f"https://127.0.0.1:{lab.bind_port}/readyz")
    if booted:
        wait_for("the old leaders' leases to go", lambda: _release_leases(lab, booted), _PATIENCE, 1)
    for node in servers:
        for port in (10257, 10259):
            _wait_for_page(lab, node, f"https://127.0.0.1:{port}/healthz")
    for node in nodes:
        _wait_for_page(lab, node, f"https://{api_service}/readyz")  # needs the kubelet, and kube-proxy's rules
    wait_for("Ready nodes, kube-proxy pods and leaders", lambda: _is_reported(lab, nodes, booted or 0), _PATIENCE, 1)


def _wait_for_page(lab: Lab, node: str, url: str) -> None:
    wait_for(f"{url} on {node}", lambda: lab.run(node, "curl", "-fsSk", "-m", 3, url), _PATIENCE, 1)


def _objects(lab: Lab, *what: str) -> list[dict[str, Any]]:
    return json.loads(lab.kubectl("get", "-n", "kube-system", *what, "-o", "json"))["items"]


def _is_after(timestamp: str | None, moment: float) -> bool:
    return bool(timestamp and datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp() >= int(moment))


def _release_leases(lab: Lab, booted: float) -> bool:
    """Spares the new processes the wait for a dead leader's lease to lapse."""
    leases = {lease["metadata"]["name"]: lease["spec"].get("renewTime") for lease in _objects(lab, "leases")}
    if stale := [name for name in _LEASES if name in leases and not _is_after(leases[name], booted)]:
        lab.kubectl("delete", "-n", "kube-system", "--wait=false", "leases", *stale)
    return True


def _is_reported(lab: Lab, nodes: Sequence[str], since: float) -> bool:
    seen = set()
    for item in _objects(lab, "nodes,pods,leases"):
        kind, name, status = item["kind"], item["metadata"]["name"], item.get("status", {})
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", []))
        if (kind == "Node" and ready) or (kind == "Lease" and _is_after(item["spec"].get("renewTime"), since)):
            seen.add((kind, name))
        elif kind == "Pod" and ready and name.startswith("kube-proxy-"):
            started = status["containerStatuses"][0]["state"].get("running", {}).get("startedAt")
            if _is_after(started, since):
                seen.add((kind, item["spec"]["nodeName"]))
    return seen >= {*((kind, n) for kind in ("Node", "Pod") for n in nodes), *(("Lease", name) for name in _LEASES)}
