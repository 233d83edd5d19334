"""What a run on workers alone must probe, so that its snapshot can be merged with the control plane's.

It has no administrator's credential, so it learns the shared addresses through one kubelet and judges none of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ...module_utils._errors import InputError
from .._address import Address, parse_address, parse_server
from .._cluster.cluster import CONFIGMAPS, Cluster
from .._formats.kubeadm import read_kubeadm
from .._formats.kubeconfig import read_kubeconfig
from ._model import Want, probe

_READING = "shared addresses"
_QUERIES = {
    name: {"path": f"/api/v1/namespaces/{namespace}/configmaps/{name}", "keep": [["data", key]]}
    for name, (namespace, key) in CONFIGMAPS.items()
}


def _addresses(cluster: Cluster, results: dict[str, Any]) -> Iterator[tuple[Address, str | None]]:
    for name, (_, key) in CONFIGMAPS.items():
        text = ((results.get(name, {}).get("object") or {}).get("data") or {}).get(key, "")
        with contextlib.suppress(InputError):
            if name != "kubeadm-config":
                config = read_kubeconfig(text, name)
                yield parse_server(config.server), config.tls_server_name
            elif written := read_kubeadm(text, name).control_plane_endpoint:
                yield parse_address(written, cluster.bind_port), None


def wants(cluster: Cluster) -> Iterator[Want]:
    if cluster.control_plane or "via" in cluster.snapshot.api or cluster.settings.snapshots:
        return
    for node in cluster.nodes.values():
        kubelet = node.clients.get("kubelet")
        if kubelet and cluster.reach(node.name, kubelet.address, kubelet.path, kubelet.config.tls_server_name).works:
            spec = {"op": "as_kubelet", "server": kubelet.address.url, "credential": kubelet.path, "queries": _QUERIES}
            yield Want(node.name, _READING, spec)
            results = (cluster.reading(node.name, _READING) or {}).get("results", {})
            for address, server_name in dict.fromkeys(_addresses(cluster, results)):
                for host in cluster.nodes:
                    yield from probe(cluster, host, address, server_name)
            return
