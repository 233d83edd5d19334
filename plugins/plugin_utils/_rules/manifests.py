"""A static pod that does not run as its manifest says."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.node import Node
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, rule

_PROCESSES = {
    "kube-apiserver": "apiserver",
    "kube-controller-manager": "controller-manager",
    "kube-scheduler": "scheduler",
}
# The flags that decide where a client connects, and what it finds there.
_WIRING = (
    "advertise-address",
    "bind-address",
    "secure-port",
    "tls-cert-file",
    "client-ca-file",
    "kubeconfig",
    "master",
)
# An API server drains its connections before it makes way for the next.
_REPLACING = 90


def _by_pod(node: Node) -> dict[tuple[str, str], list[str]]:
    """The files that define each pod, in the kubelet's order: the last one wins."""
    found: dict[tuple[str, str], list[str]] = {}
    for path, manifest in sorted(node.manifests.items()):
        namespace = manifest.document["metadata"].get("namespace") or "default"
        found.setdefault((str(namespace), manifest.name), []).append(path)
    return found


@rule(Layer.NODE, "manifest-duplicate")
def each_pod_has_one_manifest(cluster: Cluster) -> Iterator[Finding]:
    for node in cluster.nodes.values():
        for (_, name), paths in _by_pod(node).items():
            own = min(paths, key=lambda path: (os.path.basename(path) != f"{name}.yaml", len(path)))
            for path in paths:
                if path == own:
                    continue
                differs = node.manifests[path].document != node.manifests[own].document
                effect = "can run it in place of that file" if differs else "can ignore the next edit to that file"
                yield Finding(
                    "manifest-duplicate",
                    ERROR if differs else WARNING,
                    path,
                    f"It defines {name}, as {os.path.basename(own)} does, so the kubelet {effect}.",
                    f"Check that {os.path.basename(own)} is what you want, then move this file out of the directory, "
                    "on one node at a time: the pod restarts.",
                    [node.name],
                )


@rule(Layer.PROCESS, "manifest-not-loaded")
def static_pods_run_as_written(cluster: Cluster) -> Iterator[Finding]:
    for node in cluster.control_plane:
        for (_, name), (path, *others) in _by_pod(node).items():
            if others or not (process := node.process(_PROCESSES.get(name, ""))):
                continue
            written, loaded = node.manifests[path].flags, process["flags"]
            # The kubelet fills in $(NAME) from the pod's environment.
            flags = [one for one in _WIRING if written.get(one) != loaded.get(one) and "$" not in written.get(one, "")]
            if not flags or not written:
                continue
            expected, found = (
                " ".join(f"--{one}={side[one]}" for one in flags if one in side) for side in (written, loaded)
            )
            if node.survey["time"] - node.files[path]["changed"] < _REPLACING:
                severity, cause, fix = UNKNOWN, "It has just been edited.", "Run again in a minute or two."
            else:
                severity, cause = (
                    ERROR,
                    "A kubelet that has not reached the API since it started replaces no static pod.",
                )
                fix = "Check that the manifest is what you want, mend the kubelet's path, and restart the kubelet."
            cause = (
                f"The running {name} has other flags than its manifest, and will change at its next restart. {cause}"
            )
            yield Finding(
                "manifest-not-loaded", severity, path, cause, fix, [node.name], expected or None, found or None
            )
