"""Restart the static pods that mount a renewed file, as kube-vip does admin.conf.

Most programs read a credential once, and a mount of a single file goes on showing the one that was replaced.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from .._cluster import pki
from .._cluster.cluster import Cluster
from .._cluster.node import Node
from .._cluster.pki import Leaf
from .._formats.manifest import Manifest, host_mounts
from .model import Action, Phase, Reload, Step

# Each of these loads its certificates by itself, or is restarted with its own kubeconfig.
_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# The kubelet forgets a container's crashes once it has run for this long.
_BACK_OFF_RESET = 600
_KUBELET_RUNS = {"op": "is_running", "process": "kubelet"}


@dataclass(frozen=True)
class Reader:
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
    found = node.files[leaf.path] if leaf.embedded else node.survey["certificates"][leaf.path]
    return {PurePosixPath(posixpath.normpath(path)) for path in (leaf.path, found.get("real", leaf.path))}


def _age(node: Node, container: str) -> float | None:
    starts = [found["started"] for found in node.survey.get("static_containers", []) if found["name"] == container]
    return float(node.survey["time"] - max(starts)) if starts else None


def _readers_in(node: Node, path: str, leaves: Sequence[Leaf]) -> Iterator[Reader]:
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
            yield Reader(path, manifest, container, matches[0][1].target, mounted, mounts_file, _age(node, container))


def readers(node: Node, leaves: Sequence[Leaf]) -> list[Reader]:
    if "kubelet" in node.not_running:
        return []
    return [reader for path in node.manifests for reader in _readers_in(node, path, leaves)]


def _met_expiry(cluster: Cluster, reader: Reader) -> bool:
    return any(pki.leaf_expiry(cluster, leaf) == pki.EXPIRED for leaf in reader.leaves)


def _must_come_back(cluster: Cluster, reader: Reader) -> bool:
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


def _restart(cluster: Cluster, node: Node, reader: Reader, leaf: Leaf, prove: bool) -> Reload:
    grace = reader.manifest.document["spec"].get("terminationGracePeriodSeconds")
    spec: dict[str, Any] = {"pod": reader.manifest.name, "container": reader.container, "mount": reader.mount}
    spec["path"] = leaf.path
    action = {"op": "restart_static_container", **spec, "grace": grace if isinstance(grace, int) else 30}
    proofs = [{"op": "static_container_lasts", **spec}, *_virtual_address(cluster, node, reader.manifest)]
    return Reload([_KUBELET_RUNS], [action], proofs if prove else [], reader.manifest.name)


def _both(first: Reload, second: Reload) -> Reload:
    restarts = ", ".join(dict.fromkeys(filter(None, (first.restarts, second.restarts))))
    return Reload(
        [*first.checks, *second.checks], [*first.actions, *second.actions], [*first.proofs, *second.proofs], restarts
    )


def with_restarts(cluster: Cluster, node: Node, leaf: Leaf, step: Step, found: Sequence[Reader]) -> Step:
    """Restart a container in the step that writes its last file, so that a run that stops leaves none behind."""
    for reader in found:
        if reader.age is None or not node.process("kubelet"):
            continue
        # What expiry has stopped is proved once all of the node's files are renewed.
        restart = _restart(cluster, node, reader, leaf, prove=not _met_expiry(cluster, reader))
        if leaf == reader.leaves[-1]:
            step = replace(step, reload=_both(step.reload, restart))
        # A rollback writes the first of its files last.
        if leaf in (reader.leaves[0], reader.leaves[-1]):
            step = replace(step, unload=_both(step.unload, restart))
    return step


def may_be_backing_off(cluster: Cluster, found: Sequence[Reader]) -> bool:
    """Whether the kubelet may wait up to five minutes before it starts one of them again."""
    awaited = (reader for reader in found if _met_expiry(cluster, reader) and _must_come_back(cluster, reader))
    return any(reader.age is None or reader.age < _BACK_OFF_RESET for reader in awaited)


def bring_back(cluster: Cluster, node: Node, found: Sequence[Reader], together: bool = False) -> list[Step]:
    """The steps that follow all of a node's files. A container that has started since they were written is left."""
    steps = []
    for reader in found:
        if _met_expiry(cluster, reader):
            reload = _restart(cluster, node, reader, reader.leaves[-1], _must_come_back(cluster, reader))
            title = f"Bring back the static pod's container {reader.container}"
            steps.append(Step(Phase.RENEW, node.name, title, reader.manifest_path, reload=reload, together=together))
    return steps
