"""A node that lacks a kubeconfig or a static pod that its role needs. Other rules judge only what is there."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from ....module_utils._errors import InputError
from ..._base.address import Address, is_loopback
from ..._base.x509 import read_certificates, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.intent import intent
from ..._cluster.node import Node
from ..._cluster.requests import Request
from ..._formats.yaml_text import load_first
from ..endpoint.collect import listed_nodes
from ..finding import ERROR, Finding, FixStep, OutOfScope, rule

MISSING = "component-missing"
_ROTATED = "/var/lib/kubelet/pki/kubelet-client-current.pem"
_CONFIG = "/root/kubeadm-restore.yaml"


@dataclass(frozen=True)
class Component:
    pod: str
    # As the survey names its process and its kubeconfig, and as `kubeadm init phase` does.
    name: str
    has_kubeconfig: bool = False


_ETCD = Component("etcd", "etcd")
_CONTROL_PLANE = (
    Component("kube-apiserver", "apiserver"),
    Component("kube-controller-manager", "controller-manager", has_kubeconfig=True),
    Component("kube-scheduler", "scheduler", has_kubeconfig=True),
)


def _has_manifest(node: Node, pod: str) -> bool:
    """One that cannot be read has a finding of its own."""
    unreadable = (os.path.basename(path) for path in node.unreadable if "/manifests/" in path)
    names = (manifest.name for manifest in node.manifests.values())
    return any(name.startswith(pod) for name in (*names, *unreadable))


def _needs_kubelet(cluster: Cluster, node: Node) -> bool:
    """A bastion has only an admin.conf, and a control plane of systemd services need not be a Node."""
    if "kubelet" in node.not_running:
        return False
    role = cluster.context.hosts[node.name]
    if role == "worker" or (role and not node.process("apiserver")):
        return True
    return bool(node.manifests or node.process("kubelet")) or node.node_name in listed_nodes(cluster)


def _lacks_kubelet_conf(cluster: Cluster, node: Node) -> bool:
    return "kubelet" not in node.survey["kubeconfigs"] and _needs_kubelet(cluster, node)


@derived
def _labelled(cluster: Cluster) -> set[str]:
    return set(cluster.api_servers.values())


def _uses_own_etcd_alone(node: Node) -> bool:
    servers = node.api_server_flags.get("etcd-servers", "").split(",")
    is_kubeadms = node.api_server_flags.get("etcd-certfile", "").endswith("/apiserver-etcd-client.crt")
    has_member_certificate = any(path.endswith("/etcd/peer.crt") for path in node.certificates)
    hosts = (server.partition("://")[2].rpartition(":")[0].strip("[]") for server in servers)
    return is_kubeadms and has_member_certificate and all(map(is_loopback, hosts))


def _components(cluster: Cluster, node: Node) -> list[Component]:
    """A worker may keep a former role's kubeconfigs, so they alone do not count."""
    if "kubelet" in node.not_running or not (node.own_server or node.node_name in _labelled(cluster)):
        return []
    needed = [*_CONTROL_PLANE, _ETCD] if _uses_own_etcd_alone(node) else _CONTROL_PLANE
    return [component for component in needed if component.name not in node.not_running]


def collect(cluster: Cluster) -> Iterator[Request]:
    for node in cluster.nodes.values():
        if _lacks_kubelet_conf(cluster, node):
            spec = {"op": "certificate", "path": _ROTATED, "key_path": _ROTATED}
            yield Request(node.name, "rotated certificate", spec, optional=True)


def _can_use_rotated(cluster: Cluster, node: Node) -> bool:
    file = cluster.reading(node.name, "rotated certificate") or {}
    try:
        certificate = read_certificates(file.get("pem", ""), _ROTATED)[0]
    except InputError:
        return False
    return file.get("key") == "match" and certificate.valid_at(cluster.now) and trusted(certificate, cluster.authority)


def _kubelet_server(cluster: Cluster, node: Node) -> Address | None:
    meant = intent(cluster)
    return node.advertised or meant.local or meant.balancer or meant.endpoint


def _kubelet_steps(cluster: Cluster, node: Node, path: str) -> list[FixStep]:
    server = _kubelet_server(cluster, node)
    if not (server and _can_use_rotated(cluster, node)):
        return [
            FixStep("On a control-plane node, print a join command.", "kubeadm token create --print-join-command"),
            FixStep("On each of these nodes, run `kubeadm reset` and then that command, or your installer's own join."),
        ]
    authority = os.path.join(node.survey["directory"], "pki/ca.crt")
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": {"server": server.url, "certificate-authority": authority}}],
        "users": [{"name": "kubelet", "user": {"client-certificate": _ROTATED, "client-key": _ROTATED}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "kubelet"}}],
        "current-context": "default",
    }
    write = f"(umask 077; echo {shlex.quote(json.dumps(kubeconfig))} > {shlex.quote(path)})"
    return [
        FixStep("On these nodes, write it again, with the certificate that the kubelet still has.", write),
        FixStep("Restart the kubelet there.", "systemctl restart kubelet"),
    ]


def _own_address(cluster: Cluster, node: Node) -> Address | None:
    if node.advertised:
        return node.advertised
    own = (address for address, name in cluster.api_servers.items() if name == node.node_name)
    return next((address for address in own if address.host in node.survey["addresses"]), None)


def _kubeadm_config(cluster: Cluster, node: Node) -> tuple[str, list[FixStep]] | None:
    """The file to give to kubeadm on this node, and the steps that make it."""
    for path, config in node.kubeadm_files.items():
        if config.has_cluster:
            return path, []
    stored, address = cluster.configmap("kubeadm-config"), _own_address(cluster, node)
    if not (stored and cluster.kubeadm and address and "admin" in node.clients):
        return None
    init = {
        "apiVersion": load_first(stored.text, stored.subject).get("apiVersion"),
        "kind": "InitConfiguration",
        "nodeRegistration": {"name": node.node_name},
        "localAPIEndpoint": {"advertiseAddress": address.host, "bindPort": address.port},
    }
    get = (
        f"kubectl --kubeconfig {shlex.quote(node.clients['admin'].path)} -n kube-system get configmap kubeadm-config "
        "-o 'jsonpath={.data.ClusterConfiguration}'"
    )
    command = f"({get} && echo --- && echo {shlex.quote(json.dumps(init))}) > {_CONFIG}"
    return _CONFIG, [FixStep(f"On {node.name}, save the cluster's configuration with this node's address.", command)]


def _control_plane_steps(
    cluster: Cluster, node: Node, kubeconfigs: list[Component], pods: list[Component]
) -> list[FixStep]:
    if not (config := _kubeadm_config(cluster, node)):
        return []
    path, steps = config

    def phase(name: str) -> str:
        return f"kubeadm init phase {name} --config {shlex.quote(path)}"

    for component in kubeconfigs:
        steps.append(FixStep(f"Write {component.name}.conf there.", phase(f"kubeconfig {component.name}")))
    for component in pods:
        text = f"Write {component.pod}.yaml there. Add --patches if the cluster was made with any."
        if component is _ETCD:
            # On an empty directory this manifest would start a second, empty cluster.
            command = f"test -d /var/lib/etcd/member && {phase('etcd local')}"
            steps.append(FixStep(f"{text} If etcd's data is gone too, join the node again instead.", command))
        else:
            steps.append(FixStep(text, phase(f"control-plane {component.name}")))
    if kubeconfigs:
        # A new kubelet forgets how long it meant to wait before it starts a pod that has failed.
        steps.append(FixStep("Restart the kubelet there.", "systemctl restart kubelet"))
    return steps


def _finding(cluster: Cluster, node: Node, subject: str, cause: str, steps: list[FixStep]) -> Finding:
    fix = "Restore it from a backup, or write it again." if steps else "Restore it from a backup, or join again."
    if rebuild := cluster.installed_by.rebuild:
        fix, steps = f"Replace these nodes: run {rebuild.command}.", []
    # Findings that read alike are merged, and commands that are for one node must not be.
    found = None if subject.endswith("kubelet.conf") and not node.advertised else f"missing on {node.name}"
    return Finding(MISSING, ERROR, subject, cause, fix, [node.name], found=found, steps=steps)


def _missing_kubelet(cluster: Cluster, node: Node) -> Finding:
    path = os.path.join(node.survey["directory"], "kubelet.conf")
    effect = "will not come back from a restart" if node.process("kubelet") else "cannot run"
    cause = f"These nodes have no kubelet.conf, so their kubelet {effect}."
    return _finding(cluster, node, path, cause, _kubelet_steps(cluster, node, path))


def _missing_control_plane(cluster: Cluster, node: Node) -> Iterator[Finding]:
    needed = _components(cluster, node)
    # A program that runs with no manifest is a service of the host.
    pods = [part for part in needed if not _has_manifest(node, part.pod) and not node.process(part.name)]
    kubeconfigs = [part for part in needed if part.has_kubeconfig and part.name not in node.survey["kubeconfigs"]]
    files = [*(f"{part.name}.conf" for part in kubeconfigs), *(f"manifests/{part.pod}.yaml" for part in pods)]
    if files:
        programs = ", ".join(dict.fromkeys(part.pod for part in (*kubeconfigs, *pods)))
        cause = f"This control-plane node lacks {', '.join(files)}, so it cannot start {programs}."
        steps = _control_plane_steps(cluster, node, kubeconfigs, pods)
        yield _finding(cluster, node, os.path.join(node.survey["directory"], files[0]), cause, steps)


@rule(MISSING)
def nodes_have_their_components(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for node in cluster.nodes.values():
        if _lacks_kubelet_conf(cluster, node):
            yield _missing_kubelet(cluster, node)
        elif "kubelet" not in node.survey["kubeconfigs"]:
            yield OutOfScope("kubelet", "These hosts have Kubernetes files, but are not Nodes.", [node.name])
        yield from _missing_control_plane(cluster, node)
