"""What a repair does to an etcd member, whichever feature asks for it."""

from __future__ import annotations

from dataclasses import replace

from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import EditTarget
from ..._repair.model import Action, Phase, Reload, Step
from .members import Instance, cluster_of, surveys


def action(op: str, instance: Instance, **more: object) -> Action:
    """One of module_utils/_etcd_actions.py, for the member's own host."""
    return {"op": op, "etcd": instance.data_dir, **more}


def _backup_name(cluster: Cluster, instance: Instance) -> str:
    return f"{cluster.context.run_id}-{instance.unit or 'etcd'}"


def save_data(cluster: Cluster, instance: Instance, phase: Phase) -> Step:
    name = _backup_name(cluster, instance)
    path = f"{surveys(cluster)[instance.host]['backups']}/{name}"
    reload = Reload(actions=[action("save_etcd_data", instance, name=name)])
    return Step(phase, instance.host, "Save etcd's data", path, reload=reload)


def restart(cluster: Cluster, instance: Instance) -> Reload | None:
    """None for an etcd that is neither a static pod nor a service that we know.

    A cluster of one or two cannot keep its quorum through a restart, and one that has none has nothing to lose.
    """
    if not instance.reading["source"]:
        return None
    etcd = cluster_of(cluster, instance)
    stop = {"op": "restart_service", "unit": instance.unit} if instance.unit else action("restart_etcd_pod", instance)
    checks: list[Action] = [] if instance.unit else [{"op": "is_running", "process": "kubelet"}]
    reload = Reload(checks, [stop], [action("etcd_restarted", instance)], instance.unit or "etcd")
    if not etcd or not etcd.has_quorum:
        return reload
    if instance.runs and len(etcd.voters) > 2:
        checks = [*checks, action("etcd_can_spare", instance)]
    return replace(reload, checks=checks, proofs=[*reload.proofs, action("etcd_has_quorum", instance)])


def certificate_target(instance: Instance, path: str) -> EditTarget:
    file = instance.reading["certificates"][path]
    return EditTarget(instance.host, path, {"file": path}, [file["pem"]], [file["digest"]])
