"""The commands for an operator who repairs etcd by hand."""

from __future__ import annotations

import shlex

from ..._cluster.cluster import Cluster
from ..finding import FixStep
from .members import EtcdCluster, Instance
from .repair import changer


def start(unit: str) -> list[FixStep]:
    return [
        FixStep("On each of these hosts, read why it stopped.", f"journalctl -u {unit} -n 50 --no-pager"),
        # It is not ready until it has a quorum, which may take the other hosts' too.
        FixStep("Start it there.", f"systemctl start --no-block {unit}"),
    ]


def _etcdctl(cluster: Cluster, instance: Instance, *arguments: str) -> str:
    """kubeadm puts no etcdctl on a node, but etcd's image has one."""
    settings, node, inside = instance.settings, cluster.nodes.get(instance.host), []
    if instance.is_static_pod and node and (admin := node.survey["kubeconfigs"].get("admin")):
        inside = ["kubectl", f"--kubeconfig={admin}", "-n", "kube-system", "exec", f"etcd-{node.node_name}", "--"]
    endpoints = [f"--endpoints={url}" for url in instance.urls("advertise-client-urls")[:1]]
    flags = {"cacert": "trusted-ca-file", "cert": "cert-file", "key": "key-file"}
    tls = [f"--{flag}={settings[name]}" for flag, name in flags.items() if name in settings]
    return shlex.join([*inside, "etcdctl", *endpoints, *tls, *arguments])


def change_entry(cluster: Cluster, etcd: EtcdCluster, what: str, *arguments: str) -> list[FixStep]:
    """`arguments` follow `etcdctl member`. There are no steps without a quorum."""
    if not (via := changer(cluster, etcd)):
        return []
    # A static pod mounts the data directory, so this path is the same inside it.
    save = _etcdctl(cluster, via, "snapshot", "save", f"{via.data_dir}/before-member-{arguments[0]}.db")
    return [
        FixStep(f"On {via.host}, save a snapshot. It holds every Secret, so delete it once all is well.", save),
        FixStep(f"On {via.host}, {what}.", _etcdctl(cluster, via, "member", *arguments)),
    ]


def free_space(cluster: Cluster, etcd: EtcdCluster) -> list[FixStep]:
    if not (via := changer(cluster, etcd)):
        return []
    revision = str(via.reading["status"]["revision"])
    commands = {
        "drop the old revisions. An answer that they have been compacted already is fine": ["compact", revision],
        "shrink the members' files, which it does one at a time": ["defrag", "--cluster", "--command-timeout=10m"],
        "end the alarm": ["alarm", "disarm"],
    }
    return [FixStep(f"On {via.host}, {what}.", _etcdctl(cluster, via, *words)) for what, words in commands.items()]
