"""The public modules that only read, and what all public modules ask of their one host."""

from __future__ import annotations

import time
from typing import Any

from ...module_utils._errors import InputError
from .._base.address import Address, parse_server
from .._base.rounds import CONTROLLER, Conversation, Round
from .._base.x509 import Certificate, read_certificates
from .._checks.endpoint.collect import shared_objects
from .._checks.registry import read_cluster
from .._cluster.cluster import Cluster
from .._cluster.context import Context
from .._cluster.node import Client, Node
from .._cluster.path import Kind, Path, Reach, Trust
from .._cluster.requests import Request
from .._cluster.snapshot import Snapshot
from .._formats.kubeadm import KubeadmConfig, read_kubeadm
from .._formats.kubeconfig import read_kubeconfig
from .._installers.model import CONTROL_PLANE, CONTROL_PLANE_LABEL, WORKER

# Enough connections to meet each of three backends behind most load balancers.
SAMPLES = 12


def place_of(context: Context) -> str:
    return next(iter(context.hosts), CONTROLLER)


def _ask(context: Context, readings: dict[str, dict[str, Any]]) -> Conversation[dict[str, Any]]:
    """The whole reply. A reading that fails is an error, since a module has no `unknown` to report."""
    place = place_of(context)
    (replies,) = yield [Round("Read", {place: {"readings": readings}})]
    for found in (replies[place], *replies[place].get("readings", {}).values()):
        if "error" in found:
            raise InputError(found["error"])
    return replies[place]


def take(context: Context, **spec: Any) -> Conversation[dict[str, Any]]:
    """One reading."""
    reply = yield from _ask(context, {"it": spec})
    return dict(reply["readings"]["it"])


def look(context: Context, queries: list[Request] | None = None) -> Conversation[Cluster]:
    """The cluster as far as this place's own files, and these API queries, show it."""
    place = place_of(context)
    readings: dict[str, dict[str, Any]] = {"survey": {"op": "survey", "samples": 1, "servers": []}}
    if place == CONTROLLER:
        readings = {"operator": {"op": "operator"}}
    if queries:
        readings["query"] = {"op": "query", "queries": {request.name: request.spec for request in queries}}
    reply = yield from _ask(context, readings)
    found = reply["readings"]
    if layout := found.get("survey", {}).get("other_layout"):
        raise InputError(f"{place} is a {layout} node, whose files this collection does not understand")
    snapshot = Snapshot(reply["at"], {place: found}, {place: {"not_running": reply["not_running"]}})
    if answer := found.pop("query", None):
        snapshot.api = {"via": place, "server": answer["server"], "identity": answer["identity"]}
        snapshot.objects = answer["results"]
    for result in snapshot.objects.values():
        if "error" in result:
            raise InputError(result["error"])
    return read_cluster(context, snapshot)


def authority_at(context: Context, path: str) -> Conversation[tuple[Certificate, ...]]:
    found = yield from take(context, op="certificate", path=path)
    return read_certificates(found["pem"], path)


def try_address(
    context: Context, address: Address, authority: tuple[Certificate, ...], name: str | None
) -> Conversation[Reach]:
    """How an address answers a client that trusts `authority`. A refused credential is no fault of the address."""
    path = Path(Kind.API_SERVER, place_of(context), address, Trust(authority, (), context.started), name)
    return path.judge((yield from take(context, **path.probe(samples=SAMPLES))))


def absolute(path: str, option: str) -> str:
    if not path.startswith("/"):
        raise InputError(f"{option} must be an absolute path on the host, not {path!r}")
    return path


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def show_certificate(certificate: Certificate) -> dict[str, Any]:
    return {
        "subject": certificate.common_name,
        "issuer": certificate.issuer,
        "sans": list(certificate.names),
        "not_before": _moment(certificate.not_before),
        "not_after": _moment(certificate.not_after),
        "fingerprint": certificate.fingerprint,
    }


def show_api(cluster: Cluster) -> dict[str, str]:
    return {key: cluster.snapshot.api[key] for key in ("server", "identity")}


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
    configmap = cluster.configmap(name)
    return read_kubeconfig(configmap.text, configmap.subject).server if configmap else None


def _node_object(item: dict[str, Any]) -> dict[str, Any]:
    labels, addresses = item["metadata"].get("labels", {}), item.get("status", {}).get("addresses", [])
    return {
        "role": CONTROL_PLANE if CONTROL_PLANE_LABEL in labels else WORKER,
        "addresses": list(dict.fromkeys(entry["address"] for entry in addresses)),
    }


def cluster_wiring_info(context: Context) -> Conversation[dict[str, Any]]:
    cluster = yield from look(context, list(shared_objects()))
    configmap = cluster.configmap("kubeadm-config")
    kubeadm = read_kubeadm(configmap.text, configmap.subject) if configmap else KubeadmConfig()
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
    reach = yield from try_address(context, address, authority, tls_server_name)
    served = dict.fromkeys(attempt.certificate for attempt in reach.attempts if attempt.certificate)
    result = {
        "status": reach.state.value,
        "addresses": list(reach.addresses),
        "certificates": [show_certificate(certificate) for certificate in served],
    }
    return result if reach.works else {**result, "failed": True, "msg": f"{reach.worst.why}."}
