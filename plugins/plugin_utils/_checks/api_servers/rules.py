"""API servers that are down, and what rests on one node or name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from statistics import median_high, median_low

from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import Cluster
from ..._cluster.copies import copies
from ..._cluster.intent import intent
from ..._cluster.node import Node
from ..._cluster.servers import (
    backend_node,
    down_servers,
    issuers,
    lost_addresses,
    server_addresses,
    shared_addresses,
    slow_servers,
)
from ..._cluster.wiring import wrong_servers
from ..endpoint.diagnosis import SLOW, slow_finding
from ..etcd.diagnosis import why_no_etcd
from ..finding import ERROR, WARNING, Finding, rule

# A token is accepted a minute early, and certificates are dated back by five.
_TOKEN_LEEWAY, _BACKDATED = 60, 300


def _why_down(node: Node) -> tuple[str, str]:
    logs = "Read why with `crictl logs $(crictl ps -a -q -l --name {})`."
    if not node.process("apiserver") and "kubelet" not in node.not_running and not node.process("kubelet"):
        return "It is not running, and neither is the kubelet that would start it.", "Read `journalctl -u kubelet`."
    if any(manifest.name == "etcd" for manifest in node.manifests.values()) and not node.process("etcd"):
        return "The etcd beside it is not running.", logs.format("etcd")
    state = "It is running, but may be waiting for etcd." if node.process("apiserver") else "It is not running."
    return state, logs.format("kube-apiserver")


@rule("api-server-down", SLOW)
def api_servers_answer(cluster: Cluster) -> Iterator[Finding]:
    for host, attempt in down_servers(cluster).items():
        node, causes = cluster.nodes[host], why_no_etcd(cluster, host)
        if host in slow_servers(cluster):
            # One that waits for etcd accepts connections, and answers none.
            yield replace(slow_finding(cluster, [host]), caused_by=causes)
        elif host not in lost_addresses(cluster):
            why, fix = _why_down(node)
            cause = f"The API server on these nodes does not answer, even on its own node. {why}"
            found = attempt.state.value
            yield Finding("api-server-down", ERROR, "kube-apiserver", cause, fix, [host], found=found, caused_by=causes)


def _only_server(cluster: Cluster, host: str, address: Address) -> str | None:
    """A virtual address leads to one node too, but moves when that node fails."""
    targets = {Address(ip, address.port) for ip in cluster.reach(host, address).addresses}
    return None if targets & shared_addresses(cluster) else cluster.server_at(address, [host])


@rule("single-point-of-failure")
def no_node_stands_for_the_control_plane(cluster: Cluster) -> Iterator[Finding]:
    if len(server_addresses(cluster)) < 2:
        return
    for copy in copies(cluster):
        if copy.client not in ("kubelet", "kube-proxy") or not copy.address or copy in wrong_servers(cluster):
            continue
        for host in copy.hosts:
            only = _only_server(cluster, host, copy.address)
            if only and only != cluster.nodes[host].node_name:
                move = cluster.context.command("migrate", endpoint="NAME:PORT")
                yield Finding(
                    "single-point-of-failure",
                    WARNING,
                    str(copy.address),
                    f"From these nodes it leads to {only} alone, so they lose the API with {only} although others run.",
                    f"Lead it to all the API servers, or put a load balancer in front of them and run: {move}",
                    [host],
                    found=only,
                )


@rule("token-issuer")
def tokens_do_not_name_the_endpoint(cluster: Cluster) -> Iterator[Finding]:
    meant = intent(cluster)
    endpoints = {address.host for address in (meant.endpoint, meant.recorded, meant.declared) if address}
    for node in cluster.control_plane:
        own = node.certificates.get(node.serving_path or "", ())[:1]
        for url, host in issuers(node).items():
            if host.startswith("kubernetes.default") or host in LOCALHOST:
                continue
            # After a move, the certificate still shows that the name was the API server's.
            if host in endpoints or any(host in certificate.names for certificate in own):
                yield Finding(
                    "token-issuer",
                    WARNING,
                    url,
                    "--service-account-issuer holds an address of the API server. Changing it would void every token, "
                    "so a move leaves it as it is. Whatever verifies tokens from outside fetches its keys there.",
                    f"Keep {url} answering, and {host} in the certificate. To leave it, put a new "
                    "--service-account-issuer before this one on every API server, "
                    "and drop this one when its tokens have expired.",
                    [node.name],
                    found=url,
                )


def _middle(values: list[float]) -> float:
    """The median, or of two the one nearer to zero."""
    return min(median_low(values), median_high(values), key=abs)


def _offsets(cluster: Cluster) -> dict[str, float]:
    """How far each node's clock is from that of most. A probe gives a node's against one API server's."""
    by_server: dict[str, dict[str, float]] = {}
    for host, node in cluster.nodes.items():
        for attempt in (attempt for address in node.probes for attempt in cluster.reach(host, address).attempts):
            if attempt.skew is not None and (server := backend_node(cluster, attempt) or attempt.backend):
                by_server.setdefault(server, {})[host] = attempt.skew
    offsets: dict[str, list[float]] = {}
    examined = {node.node_name: node.name for node in cluster.control_plane}
    for server, skews in by_server.items():
        # The server's own node agrees with it, whether or not it was examined.
        usual = _middle(list({examined.get(server, ""): 0.0, **skews}.values()))
        for host, skew in skews.items():
            offsets.setdefault(host, []).append(skew - usual)
    return {host: _middle(values) for host, values in offsets.items()}


@rule("clock-skew")
def clocks_agree(cluster: Cluster) -> Iterator[Finding]:
    for host, offset in _offsets(cluster).items():
        if abs(offset) > _TOKEN_LEEWAY:
            found = f"about {round(abs(offset) / 60)} min {'ahead' if offset > 0 else 'behind'}"
            yield Finding(
                "clock-skew",
                ERROR if abs(offset) > _BACKDATED else WARNING,
                "clock",
                f"The clock of these nodes is {found}, so new certificates and tokens can be refused.",
                "Set the clock, and keep it set: `timedatectl set-ntp true`, or `chronyc makestep`.",
                [host],
                found=found,
            )
