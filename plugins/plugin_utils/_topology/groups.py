"""Cluster membership by kubespray's group names and kubeadm's label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .model import CONTROL_PLANE, WORKER

CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
CLUSTER_GROUP = "k8s_cluster"
# The current name, the old name, and the role.
GROUPS = (
    ("kube_control_plane", "kube-master", CONTROL_PLANE),
    ("kube_node", "kube-node", WORKER),
    ("calico_rr", "calico-rr", WORKER),
)


def cluster_hosts(groups: Mapping[str, Sequence[str]]) -> dict[str, str] | None:
    """Each cluster host's role, control plane first and in its group's order. None without such groups."""
    roles: dict[str, str] = {}
    for current, old, role in GROUPS:
        for host in (*groups.get(current, ()), *groups.get(old, ())):
            roles.setdefault(str(host), role)
    return roles or None
