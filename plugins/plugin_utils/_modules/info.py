"""The public modules that only read."""

from __future__ import annotations

from typing import Any

from ...module_utils._errors import InputError
from .._address import parse_server
from .._cluster.cluster import Cluster
from .._cluster.node import Client, Node
from .._context import Context
from .._formats.kubeadm import KubeadmConfig, read_kubeadm
from .._formats.kubeconfig import read_kubeconfig
from .._observers.endpoints import shared_objects
from .._rounds import Conversation
from .._topology.groups import CONTROL_PLANE_LABEL
from .._topology.model import CONTROL_PLANE, WORKER
from ._host import absolute, authority_at, dial, look, place_of
from ._shown import show_api, show_certificate


def _client(cluster: Cluster, node: Node, client: Client) -> dict[str, Any]:
    reach = cluster.reach(node.name, client.address, client.path, client.config.tls_server_name)
    return {
        "path": client.path,
        "server": client.config.server,
        "status": reach.state.value,
        "cause": reach.worst.why or None,
        "certificate": show_certificate(client.certificate) if client.certificate else None,
    }


def _local_proxies(node: Node) -> list[dict[str, Any]]:
    return [
        {"path": path, "listen": list(map(str, listener.listen)), "upstreams": list(map(str, listener.upstreams))}
        for path, listeners in node.proxy_files.items()
        for listener in listeners
        if listener.upstreams
    ]


def node_wiring_info(context: Context) -> Conversation[dict[str, Any]]:
    cluster = yield from look(context)
    node = cluster.nodes.get(place_of(context))
    if node is None:
        return {"role": None, "kubeconfigs": {}, "api_server": None, "local_proxies": [], "unreadable": {}}
    serving = node.certificates.get(node.serving_path or "")
    api_server = {
        "address": str(node.advertised) if node.advertised else None,
        "certificate_path": node.serving_path,
        "certificate": show_certificate(serving[0]) if serving else None,
    }
    return {
        "role": CONTROL_PLANE if node.is_control_plane else WORKER,
        "kubeconfigs": {name.replace("-", "_"): _client(cluster, node, one) for name, one in node.clients.items()},
        "api_server": api_server if node.own_server else None,
        "local_proxies": _local_proxies(node),
        "unreadable": node.unreadable,
    }


def _server_in(cluster: Cluster, name: str) -> str | None:
    held = cluster.configmap(name)
    return read_kubeconfig(held.text, held.subject).server if held else None


def _node_object(item: dict[str, Any]) -> dict[str, Any]:
    labels, addresses = item["metadata"].get("labels", {}), item.get("status", {}).get("addresses", [])
    return {
        "role": CONTROL_PLANE if CONTROL_PLANE_LABEL in labels else WORKER,
        "addresses": list(dict.fromkeys(entry["address"] for entry in addresses)),
    }


def cluster_wiring_info(context: Context) -> Conversation[dict[str, Any]]:
    cluster = yield from look(context, list(shared_objects()))
    held = cluster.configmap("kubeadm-config")
    kubeadm = read_kubeadm(held.text, held.subject) if held else KubeadmConfig()
    return {
        "control_plane_endpoint": kubeadm.control_plane_endpoint,
        "cert_sans": kubeadm.cert_sans,
        "kube_proxy_server": _server_in(cluster, "kube-proxy"),
        "cluster_info_server": _server_in(cluster, "cluster-info"),
        "nodes": {item["metadata"]["name"]: _node_object(item) for item in cluster.items("nodes") or []},
        "api": show_api(cluster),
    }


def endpoint_probe(
    context: Context, server: str, ca_path: str | None, tls_server_name: str | None
) -> Conversation[dict[str, Any]]:
    address = parse_server(server)
    if ca_path:
        authority = yield from authority_at(context, absolute(ca_path, "ca_path"))
    else:
        authority = (yield from look(context)).authority
        if not authority:
            raise InputError(f"{place_of(context)} has no kubeconfig to take the cluster's CA from; give ca_path")
    reach = yield from dial(context, address, authority, tls_server_name)
    served = dict.fromkeys(attempt.certificate for attempt in reach.attempts if attempt.certificate)
    result = {
        "status": reach.state.value,
        "addresses": list(reach.addresses),
        "certificates": [show_certificate(certificate) for certificate in served],
    }
    return result if reach.works else {**result, "failed": True, "msg": f"{reach.worst.why}."}
