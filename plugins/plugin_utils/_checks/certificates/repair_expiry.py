"""Renew a node's certificates with the keys that they have, and bring back the processes and pods that use them.

Most programs read a credential once, and a static pod's mount of a single file goes on showing the one that was
replaced, as kube-vip's does admin.conf.
"""

from __future__ import annotations

import base64
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import cast

from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import load_der_public_key

from ....module_utils._layout import HOME_CLIENTS
from ..._base.address import Address
from ..._base.rounds import Conversation
from ..._base.tbs_certificate import Revision
from ..._base.x509 import show_day
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Client, Node
from ..._cluster.wiring import wrong_servers
from ..._formats.manifest import Manifest, host_mounts
from ..._repair.model import Action, Phase, Reload, Remedy, Step, Touches
from ..endpoint.collect import listed_nodes
from ..processes.collect import CLIENTS
from ..processes.repair import reload_on_node
from . import pki
from .issue import Order, install, is_served, issue, with_lifetime
from .pki import Leaf

# Each of these loads its certificates by itself, or is restarted with its own kubeconfig.
_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# The kubelet forgets a container's crashes once it has run for this long.
_BACK_OFF_RESET = 600
_KUBELET_RUNS = {"op": "is_running", "process": "kubelet"}
RESTART_KUBELET = Reload([{"op": "kubelet_can_restart"}], [{"op": "restart_service", "unit": "kubelet"}], [], "kubelet")


@dataclass(frozen=True)
class Container:
    """A container that mounts some of the renewed files."""

    manifest_path: str
    manifest: Manifest
    container: str
    mount: str
    leaves: tuple[Leaf, ...]
    # Whether it mounts one of them alone, and so surely needs it.
    mounts_file: bool
    # For how many seconds it has run, or None if it does not.
    age: float | None


def _places(node: Node, leaf: Leaf) -> set[PurePosixPath]:
    file = node.files[leaf.path] if leaf.embedded else node.survey["certificates"][leaf.path]
    return {PurePosixPath(posixpath.normpath(path)) for path in (leaf.path, file.get("real", leaf.path))}


def _age(node: Node, container: str) -> float | None:
    starts = [
        running["started"] for running in node.survey.get("static_containers", []) if running["name"] == container
    ]
    return float(node.survey["time"] - max(starts)) if starts else None


def _readers_in(node: Node, path: str, leaves: Sequence[Leaf]) -> Iterator[Container]:
    manifest, links = node.manifests[path], node.files[path].get("host_paths", {})
    for container, mounts in host_mounts(manifest, path).items():
        if container == manifest.name and container in _CONTROL_PLANE:
            continue
        matches = [
            (leaf, mount, source == place)
            for leaf in leaves
            for mount in mounts
            for source in (PurePosixPath(at, mount.sub_path) for at in (mount.source, links.get(mount.source)) if at)
            for place in _places(node, leaf)
            # A pod that mounts the whole host is there to watch it.
            if source.name and place.is_relative_to(source)
        ]
        if matches:
            mounted = tuple(dict.fromkeys(leaf for leaf, _, _ in matches))
            mounts_file = any(is_file for _, _, is_file in matches)
            yield Container(
                path, manifest, container, matches[0][1].target, mounted, mounts_file, _age(node, container)
            )


def mounting_containers(node: Node, leaves: Sequence[Leaf]) -> list[Container]:
    if "kubelet" in node.not_running:
        return []
    return [reader for path in node.manifests for reader in _readers_in(node, path, leaves)]


def _met_expiry(cluster: Cluster, reader: Container) -> bool:
    return any(pki.has_expired(cluster, leaf) for leaf in reader.leaves)


def _must_come_back(cluster: Cluster, reader: Container) -> bool:
    """A pod that is down for a reason of its own must not hold up the renewal."""
    return reader.age is not None or (reader.mounts_file and _met_expiry(cluster, reader))


def _virtual_address(cluster: Cluster, node: Node, manifest: Manifest) -> list[Action]:
    """kube-vip has done its work when the address that the node's clients use is up."""
    announced = manifest.env.get("address") or manifest.env.get("vip_address")
    if manifest.env.get("cp_enable", "").lower() != "true" or not announced:
        return []
    for client in filter(None, map(node.clients.get, ("admin", "kubelet"))):
        if announced in (client.address.host, *cluster.reach(node.name, client.address).addresses):
            return [{"op": "accepts_connections", "server": client.address.url}]
    return []


def restart_container(cluster: Cluster, node: Node, reader: Container, leaf: Leaf, prove: bool) -> Reload:
    grace = reader.manifest.document["spec"].get("terminationGracePeriodSeconds")
    spec = {"pod": reader.manifest.name, "container": reader.container, "mount": reader.mount, "path": leaf.path}
    action = {"op": "restart_static_container", **spec, "grace": grace if isinstance(grace, int) else 30}
    proofs = [{"op": "static_container_lasts", **spec}, *_virtual_address(cluster, node, reader.manifest)]
    return Reload([_KUBELET_RUNS], [action], proofs if prove else [], reader.manifest.name)


def both(first: Reload, second: Reload) -> Reload:
    restarts = ", ".join(dict.fromkeys(filter(None, (first.restarts, second.restarts))))
    return Reload(
        [*first.checks, *second.checks], [*first.actions, *second.actions], [*first.proofs, *second.proofs], restarts
    )


def _with_restarts(cluster: Cluster, node: Node, leaf: Leaf, step: Step, readers: Sequence[Container]) -> Step:
    """Restart a container in the step that writes its last file, so that a run that stops leaves none behind."""
    for reader in readers:
        if reader.age is None or not node.process("kubelet"):
            continue
        # What expiry has stopped is proved once all of the node's files are renewed.
        restart = restart_container(cluster, node, reader, leaf, prove=not _met_expiry(cluster, reader))
        if leaf == reader.leaves[-1]:
            step = replace(step, reload=both(step.reload, restart))
        # A rollback writes the first of its files last.
        if leaf in (reader.leaves[0], reader.leaves[-1]):
            step = replace(step, unload=both(step.unload, restart))
    return step


def _may_be_backing_off(cluster: Cluster, readers: Sequence[Container]) -> bool:
    """Whether the kubelet may wait up to five minutes before it starts one of them again."""
    awaited = (reader for reader in readers if _met_expiry(cluster, reader) and _must_come_back(cluster, reader))
    return any(reader.age is None or reader.age < _BACK_OFF_RESET for reader in awaited)


def _bring_back(cluster: Cluster, node: Node, readers: Sequence[Container], together: bool = False) -> list[Step]:
    """The steps that follow all of a node's files. A container that has started since they were written is left."""
    steps = []
    for reader in readers:
        if _met_expiry(cluster, reader):
            reload = restart_container(cluster, node, reader, reader.leaves[-1], _must_come_back(cluster, reader))
            title = f"Bring back the static pod's container {reader.container}"
            steps.append(Step(Phase.RENEW, node.name, title, reader.manifest_path, reload=reload, together=together))
    return steps


@derived
def _is_outage(cluster: Cluster) -> bool:
    """No API server works, so nothing can be proved until enough of them, and of etcd, are back."""
    if "via" not in cluster.snapshot.api:
        # An API server that has lost etcd still answers a probe.
        etcd = (leaf for leaf in pki.control_plane_leaves(cluster) if leaf.purpose is pki.Purpose.ETCD)
        if any(pki.has_expired(cluster, leaf) for leaf in etcd):
            return True
    own = [(node.name, node.own_server) for node in cluster.control_plane if node.own_server]
    return bool(own) and not any(cluster.reach(host, server, name="kubernetes").works for host, server in own)


def why_not_renew(cluster: Cluster, leaf: Leaf) -> str | None:
    node, by = cluster.nodes[leaf.host], pki.signer(cluster, leaf)
    if not by:
        return "no host of this run has the key of the CA that signed it"
    if why := pki.cannot_sign(cluster, by):
        return why
    if by.certificate.not_after <= leaf.certificate.not_after:
        return f"it cannot outlive its CA, which ends on {show_day(by.certificate.not_after)}"
    if pki.key_fault(cluster, leaf):
        return "it does not match its key"
    # Renewal must not hand back an access that someone let run out on purpose.
    if leaf.client_name in HOME_CLIENTS:
        admins = [node.clients[name].certificate for name in ("admin", "super-admin") if name in node.clients]
        if leaf.certificate.parsed.subject not in [admin.parsed.subject for admin in admins if admin]:
            return "it is a person's own credential, and not a copy of this node's admin.conf"
    if leaf.client_name == "kubelet" and not node.is_control_plane:
        if not leaf.certificate.common_name.startswith("system:node:"):
            return f"it is for {leaf.certificate.common_name}, which is not a node"
        if listed_nodes(cluster) and node.node_name not in listed_nodes(cluster):
            return "the cluster has no Node of its name, so this machine may have been removed on purpose"
    return None


@derived
def _to_be_moved(cluster: Cluster) -> set[tuple[str, str]]:
    return {(copy.edit_target.place, copy.subject) for copy in wrong_servers(cluster)}


def can_connect(cluster: Cluster, node: Node, client: Client) -> bool:
    """A client whose server is wrong too connects only once it has been moved, which is proved then."""
    if (node.name, client.path) in _to_be_moved(cluster):
        return False
    reach = cluster.reach(node.name, client.address, name=client.config.tls_server_name)
    comes_back = _is_outage(cluster) or (node.own_server is not None and not cluster.served(node))
    return reach.usable or (comes_back and not reach.partly_ours)


def _accepted(client: Client, server: Address | None) -> list[Action]:
    # Using super-admin.conf sets off audit alarms.
    if client.name in ("super-admin", *HOME_CLIENTS) or not server:
        return []
    name = client.config.tls_server_name
    return [{"op": "reaches", "server": server.url, "server_name": name, "credential": client.path}]


def _proofs(cluster: Cluster, leaf: Leaf) -> list[Action]:
    """That the API accepts a client's new certificate, and that its process started since and has connected."""
    node, client = cluster.nodes[leaf.host], leaf.client
    if not client:
        return []
    connects = can_connect(cluster, node, client)
    own = node.own_server if cluster.served(node) or "kubelet" not in node.not_running else None
    proofs = _accepted(client, own or (client.address if connects else None))
    if connects and client.name in CLIENTS and client.name not in node.not_running:
        proofs.append({"op": "has_loaded", "process": client.name, "server": client.address.url, "path": leaf.path})
    return proofs


def _restart(node: Node, leaf: Leaf) -> Reload:
    """etcd and the API server read their certificates again by themselves. The clients of kubeconfigs do not."""
    return replace(reload_on_node(node, leaf.client.name, leaf.client.address), proofs=[]) if leaf.client else Reload()


def _one_by_one(cluster: Cluster, node: Node, leaves: list[Leaf], steps: list[Step]) -> list[Step]:
    done, readers = [], mounting_containers(node, leaves)
    for leaf, step in zip(leaves, steps, strict=True):
        if leaf.client:
            reload = replace(_restart(node, leaf), proofs=_proofs(cluster, leaf))
            step = replace(step, reload=reload, unload=reload)
        done.append(_with_restarts(cluster, node, leaf, step, readers))
    # With a renewed certificate the kubelet has just been restarted. With one that stays expired it would exit.
    own = [leaf for leaf in pki.leaves(cluster)[node.name] if leaf.client_name == "kubelet"]
    spared = any(leaf in leaves or pki.has_expired(cluster, leaf) for leaf in own)
    if _may_be_backing_off(cluster, readers) and not spared:
        title = "Restart the kubelet, which ends its wait to start a static pod"
        done.append(Step(Phase.RENEW, node.name, title, "kubelet", reload=RESTART_KUBELET))
    return [*done, *_bring_back(cluster, node, readers)]


def _all_then_start(cluster: Cluster, node: Node, leaves: list[Leaf], steps: list[Step]) -> list[Step]:
    """For a control-plane node that is down: write every file, start what reads them, and prove it at the end."""
    together, done, proofs = _is_outage(cluster), [], []
    readers = mounting_containers(node, leaves)
    for leaf, step in zip(leaves, steps, strict=True):
        # The kubelet, which may be down now, is restarted below and starts these again.
        restart = Reload() if leaf.client_name == "kubelet" else replace(_restart(node, leaf), checks=[])
        step = replace(step, reload=restart, unload=_restart(node, leaf), together=together)
        done.append(_with_restarts(cluster, node, leaf, step, readers))
        proofs += _proofs(cluster, leaf)
    runs_pods = "kubelet" not in node.not_running
    if runs_pods:
        # Even a kubelet that runs: it waits up to five minutes to start a container that has crashed often.
        title = "Restart the kubelet, which starts the control plane"
        done.append(Step(Phase.RENEW, node.name, title, "kubelet", reload=RESTART_KUBELET, together=together))
    done += _bring_back(cluster, node, readers, together)
    if node.own_server and (runs_pods or cluster.served(node)):
        server = node.own_server.url
        ready = {
            "op": "reaches",
            "server": server,
            "path": "/readyz",
            "credential": node.survey["kubeconfigs"].get("kubelet"),
        }
        proofs = [{"op": "serves", "server": server, "path": node.serving_path}, ready, *proofs]
    if proofs:
        title = "See the control plane use its new certificates"
        done.append(Step(Phase.RENEW, node.name, title, "control plane", reload=Reload(proofs=proofs)))
    return done


def _await_pods(cluster: Cluster, node: Node, leaves: list[Leaf]) -> list[Step]:
    """A kubelet that was down starts its pods only now. The examination that follows should not meet them half up."""
    client = next((leaf.client for leaf in leaves if leaf.client_name == "kubelet"), None)
    if not client or node.process("kube-proxy") or {"kubelet", "kube-proxy"} & set(node.not_running):
        return []
    if not can_connect(cluster, node, client):
        return []
    wait = {"op": "await_proxy", "server": client.address.url, "credential": client.path, "node": node.node_name}
    reload = Reload(actions=[wait])
    return [Step(Phase.PODS, node.name, "Wait for kube-proxy to start", "kube-proxy", reload=reload, together=True)]


@dataclass(frozen=True)
class Renew(Remedy):
    """Every certificate of one node that is due. They were issued together, and the node needs all of them."""

    host: str

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        node, now = cluster.nodes[self.host], pki.clock(cluster)
        due = [leaf for leaf in pki.leaves(cluster)[self.host] if pki.is_due(cluster, leaf)]
        able = [(leaf, pki.signer(cluster, leaf)) for leaf in due if not why_not_renew(cluster, leaf)]
        orders = [Order(leaf, by, Revision(renew=True)) for leaf, by in able if by]
        steps = []
        for order, pem in zip(orders, (yield from issue(cluster, orders)), strict=True):
            leaf, old = order.leaf, order.leaf.certificate
            ends = (old.not_after, with_lifetime(cluster, order).dates(old, order.by.certificate, now)[1])
            before, after = (f"valid until {show_day(end)}" for end in ends)
            steps.append(
                install(cluster, leaf, pem, Phase.RENEW, f"Renew the certificate of {leaf.owner}", before, after)
            )
        leaves = [order.leaf for order in orders]
        is_down = node.own_server and (_is_outage(cluster) or not cluster.served(node))
        stopped = any(pki.has_expired(cluster, leaf) for leaf in leaves)
        arrange = _all_then_start if is_down and stopped else _one_by_one
        return [*arrange(cluster, node, leaves, steps), *_await_pods(cluster, node, leaves)]


def key_on_disk(cluster: Cluster, leaf: Leaf) -> str | None:
    return (cluster.reading(leaf.host, f"public key {leaf.path}") or {}).get("public_key")


@dataclass(frozen=True)
class CertifyKey(Remedy):
    """Give the API server a certificate for the key that is on its disk."""

    leaf: Leaf
    by: pki.Signer
    public_key: str

    def obstacle(self, cluster: Cluster) -> str | None:
        return pki.cannot_sign(cluster, self.by)

    def prepare(self, cluster: Cluster) -> Conversation[list[Step]]:
        # The file may be another node's, so the SANs that this one serves are kept too.
        leaf, served = self.leaf, cluster.served(cluster.nodes[self.leaf.host])
        revision = Revision(served.names if served else (), renew=True)
        key = cast(CertificatePublicKeyTypes, load_der_public_key(base64.b64decode(self.public_key)))
        (pem,) = yield from issue(cluster, [Order(leaf, self.by, revision, key)])
        title = "Reissue the API server's certificate for its key"
        step = install(cluster, leaf, pem, Phase.RENEW, title, "for another key", "for the key on disk")
        return [replace(step, restore=False, remember={"refuse": f"the old {leaf.path} does not match its key"})]


@dataclass(frozen=True)
class AwaitLoad(Remedy):
    """An API server whose watch on the file broke still reads it once a minute."""

    leaf: Leaf
    touches = Touches.PROCESS

    def steps(self, cluster: Cluster) -> list[Step]:
        title = "Wait for the API server to load its certificate"
        return [Step(Phase.RENEW, self.leaf.host, title, self.leaf.path, reload=is_served(cluster, self.leaf))]
