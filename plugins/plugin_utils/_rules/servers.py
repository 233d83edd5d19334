"""An API server that is down, a node that has lost its address, and where pods are sent for the API."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...module_utils._errors import InputError
from .._address import Address, as_ip, parse_server
from .._cluster.cluster import Cluster
from .._cluster.intent import intent
from .._cluster.node import Node
from .._cluster.processes import unhindered
from .._cluster.servers import (
    ADVERTISED,
    dead_addresses,
    down_servers,
    has_bound_address,
    lost_addresses,
    sees_every_server,
    shared_addresses,
    slow_servers,
)
from .._cluster.wire import State
from .._topology.model import some
from ._diagnosis import SLOW, slow_finding
from ._model import ERROR, Finding, Layer, Path, rule

_SLICE = "EndpointSlice/default/kubernetes"


def _how_to_move(node: Node, old: str) -> str:
    back, directory = f"Give the node {old} again if you can. Otherwise", node.survey["directory"]
    if not node.is_control_plane:
        return (
            f"{back} set --node-ip to the new address in /var/lib/kubelet/kubeadm-flags.env "
            f"(kubespray: `ip` in the inventory, and {directory}/kubelet.env), and restart the kubelet."
        )
    return (
        f"{back}, if the other control-plane nodes have a quorum: `etcdctl member remove` its member, "
        "`kubectl delete node` it, run `kubeadm reset` on it, and `kubeadm join --control-plane` with the new address. "
        f"If it is the only one: back up {directory} and /var/lib/etcd; replace {old} in the kubeconfigs, "
        "the manifests and the kubelet's --node-ip; move apiserver.*, etcd/server.* and etcd/peer.* out of the "
        "certificates' directory; run `kubeadm init phase certs NAME --config FILE` for apiserver, etcd-server and "
        "etcd-peer; restart the kubelet; and `etcdctl member update` its peer URL. "
        "Then correct the load balancer, and run repair."
    )


def _pinned_in(cluster: Cluster, node: Node, address: str) -> list[str]:
    """The kubeadm configurations that give this address to every API server."""
    configs = {"ConfigMap/kube-system/kubeadm-config": cluster.kubeadm, **node.kubeadm_files}
    pinned = {place: one.api_server_args.get("advertise-address", "") for place, one in configs.items() if one}
    return [place for place, value in pinned.items() if as_ip(value) == as_ip(address)]


def _wrong_flag(cluster: Cluster, node: Node, old: str) -> Finding | None:
    """The flag is at fault, and not the node, if others have it too or the node's other programs have an address."""
    pinned = _pinned_in(cluster, node, old)
    shared = node.advertised in shared_addresses(cluster)
    if not (pinned or shared or has_bound_address(cluster, node)):
        return None
    cause = f"--advertise-address is {old}, which these nodes do not have and which does not lead to the API."
    fix = (
        f"on one node at a time, set --advertise-address in {node.api_server_manifest} to the node's own address, "
        "and wait for its API server. Then run verify."
    )
    if pinned:
        places = " and ".join(pinned)
        cause += f" It comes from advertise-address in apiServer.extraArgs of {places}, which every node gets."
        fix = f"Remove that entry, or the next upgrade or join brings it back. Then, {fix}"
    fix = fix[0].upper() + fix[1:]
    return Finding("advertise-address", ERROR, old, cause, fix, [node.name], found=old)


@rule(Layer.NODE, "node-address-changed", "advertise-address")
def nodes_have_their_addresses(cluster: Cluster) -> Iterator[Finding]:
    for host, addresses in lost_addresses(cluster).items():
        node = cluster.nodes[host]
        own = [
            text
            for text in node.survey["addresses"]
            if (ip := as_ip(text)) and not (ip.is_loopback or ip.is_link_local)
        ]
        for old, settings in addresses.items():
            if settings == [ADVERTISED] and (finding := _wrong_flag(cluster, node, old)):
                yield finding
                continue
            cause = f"The node no longer has this address, which is still in {' and '.join(dict.fromkeys(settings))}."
            yield Finding("node-address-changed", ERROR, old, cause, _how_to_move(node, old), [host], old, some(own))


def _why_down(node: Node) -> tuple[str, str]:
    logs = "Read why with `crictl logs $(crictl ps -a -q -l --name {})`."
    if not node.process("apiserver") and "kubelet" not in node.not_running and not node.process("kubelet"):
        return "It is not running, and neither is the kubelet that would start it.", "Read `journalctl -u kubelet`."
    if any(manifest.name == "etcd" for manifest in node.manifests.values()) and not node.process("etcd"):
        return "The etcd beside it is not running.", logs.format("etcd")
    state = "It is running, but may be waiting for etcd." if node.process("apiserver") else "It is not running."
    return state, logs.format("kube-apiserver")


@rule(Layer.ENDPOINT, "api-server-down", SLOW)
def api_servers_answer(cluster: Cluster) -> Iterator[Finding]:
    for host, attempt in down_servers(cluster).items():
        node = cluster.nodes[host]
        if host in slow_servers(cluster):
            yield slow_finding(cluster, [host])
        elif host not in lost_addresses(cluster):
            why, fix = _why_down(node)
            cause = f"The API server on these nodes does not answer, even on its own node. {why}"
            yield Finding("api-server-down", ERROR, "kube-apiserver", cause, fix, [host], found=attempt.state.value)


def _published(cluster: Cluster) -> list[Address] | None:
    if not (found := cluster.object("kubernetes-endpoints")):
        return None
    ips = [ip for entry in found.get("endpoints") or [] for ip in entry.get("addresses") or []]
    return [Address(str(as_ip(ip) or ip), port.get("port", 0)) for ip in ips for port in found.get("ports") or []]


def _stale_endpoints(cluster: Cluster) -> Finding | None:
    published, endpoint = _published(cluster), intent(cluster).endpoint
    advertised = [node.advertised for node in cluster.control_plane if node.advertised]
    if published is None or not sees_every_server(cluster) or len(advertised) < len(cluster.control_plane):
        return None
    # With the reconciler turned off, a person may publish the load balancer.
    balancer = cluster.reach(cluster.control_plane[0].name, endpoint).addresses if endpoint else ()
    known = {*cluster.api_servers, *(Address(ip, endpoint.port) for ip in balancer if endpoint)}
    stale = [str(address) for address in published if address not in known]
    if published and not stale:
        return None
    return Finding(
        "kubernetes-service-endpoints",
        ERROR,
        _SLICE,
        f"It sends pods to {some(stale)}, which no API server advertises." if stale else "It sends pods nowhere.",
        "Stop any API server that is left over at such an address, and remove --endpoint-reconciler-type from the "
        "others. They then correct it within half a minute.",
        expected=", ".join(map(str, dict.fromkeys(advertised))),
        found=", ".join(map(str, published)),
    )


@rule(Layer.PROCESS, "kubernetes-service-endpoints", "kubernetes-service-unreachable")
def pods_reach_the_api(cluster: Cluster) -> Iterator[Finding | Path]:
    if stale := _stale_endpoints(cluster):
        yield stale
    # The address of an API server that has just gone stays listed for a while.
    explained = stale or dead_addresses(cluster) or not sees_every_server(cluster)
    for (host, client), one in unhindered(cluster).items():
        if client != "kube-proxy" or not (one.process.get("metrics") or {}).get("synced"):
            continue
        with contextlib.suppress(InputError):
            address = parse_server(one.process.get("service") or "")
            reach = cluster.reach(host, address)
            # A node with no default route cannot dial a Service, although its pods can.
            if not reach.checked or any("unreachable" in attempt.why for attempt in reach.attempts):
                continue
            backends = sorted({attempt.backend for attempt in reach.attempts if attempt.backend})
            yield Path("pods", host, address.url, reach.state.value, backends)
            if not reach.works and not explained and reach.state not in (State.EXPIRED, State.WRONG_NAME):
                yield Finding(
                    "kubernetes-service-unreachable",
                    ERROR,
                    "Service/default/kubernetes",
                    f"{reach.worst.why}. Pods on these nodes reach the API through that address.",
                    "Make each API server's --advertise-address and bind port reachable from these nodes.",
                    [host],
                    expected=", ".join(map(str, _published(cluster) or [])) or None,
                    found=address.url,
                    follows_from=SLOW if reach.is_late else None,
                )
