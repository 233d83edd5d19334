"""kube-proxy's copy of the address, in its ConfigMap, and the nodes that should run its pod."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, Unreadable, Use
from ..._cluster.requests import Request, query
from ..endpoint.copies import find_in_configmap
from ..processes.collect import client_copies

KUBE_PROXY = "kube-proxy"
SERVER_RULE = "kube-proxy-server"
_PODS = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-proxy"


def find_copy(cluster: Cluster) -> Iterator[Copy | Unreadable]:
    """The ConfigMap is read with kubeadm's others, and its server is probed from every node as any copy's is."""
    return find_in_configmap(cluster, KUBE_PROXY, SERVER_RULE, Use.EVERY_NODE)


def collect(cluster: Cluster) -> Iterator[Request]:
    """A node's survey has the process and its metrics. Where there is none, the pods say whether there should be."""
    if any(copy.use is Use.EVERY_NODE and not node.process(copy.client) for node, copy in client_copies(cluster)):
        yield query("kube-proxy-pods", _PODS, ["spec.nodeName"], list=True, public=True)


@derived
def nodes_with_a_pod(cluster: Cluster) -> set[str]:
    return {pod.get("spec", {}).get("nodeName") for pod in cluster.items("kube-proxy-pods") or []}
