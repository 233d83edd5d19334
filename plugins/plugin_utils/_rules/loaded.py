"""What the processes do, which can differ from what their files say."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.copies import Use
from .._cluster.node import Node
from .._cluster.processes import (
    STARTING,
    client_copies,
    is_captured,
    is_sound,
    running,
    sound_processes,
    unhindered,
    used_instead,
)
from .._cluster.servers import down_servers, lost_addresses
from .._cluster.targets import misplaced
from .._steps.reload import Restart
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, rule

# kube-proxy lists every Service and EndpointSlice before its first sync.
_FIRST_SYNC = 30


@rule(Layer.PROCESS, "not-loaded")
def processes_use_what_is_written(cluster: Cluster) -> Iterator[Finding]:
    for one in sound_processes(cluster):
        copy, host, found = one.copy, one.node.name, used_instead(cluster, one)
        if found and not one.requests and one.age < STARTING:
            cause = f"The {copy.client} has only just started, and has not connected yet."
            yield Finding("not-loaded", UNKNOWN, copy.subject, cause, "Run again in a moment.", [host])
        elif found:
            cause = f"The value is right, but the running {copy.client} has not loaded it."
            # From 1.34 it shows no metrics until the API has answered it, so the two look alike. A new pod mends both.
            if copy.use is Use.EVERY_NODE and not one.requests and not one.process["connections"]:
                cause = f"{cause[:-1]}, or its token is refused."
            yield Finding(
                "not-loaded",
                ERROR,
                copy.subject,
                cause,
                f"Restart the {copy.client} on these nodes.",
                [host],
                expected=one.address.url,
                found=found,
                remedies=[Restart(copy, host)],
            )


def _should_run(cluster: Cluster, node: Node, client: str, use: Use, with_pods: set[str]) -> bool:
    if client == "kubelet":
        return True
    # Only a kubelet starts the others, so without one that is the finding.
    if "kubelet" not in node.not_running and not node.process("kubelet"):
        return False
    if use is Use.EVERY_NODE:
        return node.node_name in with_pods
    return any(manifest.name == f"kube-{client.removeprefix('kube-')}" for manifest in node.manifests.values())


@rule(Layer.PROCESS, "process-not-running")
def processes_run(cluster: Cluster) -> Iterator[Finding]:
    with_pods = {pod.get("spec", {}).get("nodeName") for pod in cluster.items("kube-proxy-pods") or []}
    for node, copy in client_copies(cluster):
        client = copy.client
        # A process whose path is broken may exit for that reason. Without root, none can be seen.
        if (
            node.process(client)
            or not is_sound(cluster, copy, node.name, always=False)
            or "kubelet" not in node.clients
        ):
            continue
        if _should_run(cluster, node, client, copy.use, with_pods) and node.name not in lost_addresses(cluster):
            fix = f"Read why it exits: `crictl logs $(crictl ps -a -q -l --name {client})`, or the kubelet's log."
            if client == "kubelet":
                fix = "Read `journalctl -u kubelet`, then `systemctl start kubelet`."
            yield Finding(
                "process-not-running",
                ERROR,
                client,
                f"The {client} should run on these nodes and does not, although its server answers.",
                fix,
                [node.name],
                remedies=[Restart(copy, node.name)] if client == "kubelet" else [],
                # Someone may have stopped it on purpose.
                opt_in=True,
            )


@rule(Layer.PROCESS, "process-not-running")
def etcd_runs(cluster: Cluster) -> Iterator[Finding]:
    """An API server that has lost its etcd still answers a probe, and fails every request for an object."""
    for node in cluster.control_plane:
        explained = node.name in down_servers(cluster) or node.name in lost_addresses(cluster)
        if explained or "etcd" in node.not_running or node.process("etcd") or not node.process("apiserver"):
            continue
        if any(manifest.name == "etcd" for manifest in node.manifests.values()):
            cause = "etcd should run on these nodes and does not, so their API servers cannot serve."
            fix = "Read why it exits: `crictl logs $(crictl ps -a -q -l --name etcd)`."
            yield Finding("process-not-running", ERROR, "etcd", cause, fix, [node.name])


@rule(Layer.PROCESS, "kube-proxy-not-synced")
def kube_proxy_has_synced(cluster: Cluster) -> Iterator[Finding]:
    for (host, client), one in unhindered(cluster).items():
        metrics = one.process.get("metrics")
        # From 1.34 it opens no port until it has read its Node.
        if client != "kube-proxy" or (metrics["synced"] if metrics else one.process["listens"]):
            continue
        if one.age < _FIRST_SYNC:
            cause = "kube-proxy has only just started, and has not synced yet."
            yield Finding("kube-proxy-not-synced", UNKNOWN, client, cause, "Run again in a moment.", [host])
            continue
        refused = sorted({"401", "403"} & set(one.requests.get(one.address, ())))
        answers = f"answers it with HTTP {' and '.join(refused)}" if refused else "answers"
        yield Finding(
            "kube-proxy-not-synced",
            ERROR,
            client,
            f"kube-proxy has written no rule since it started, so Services are stale. Its server {answers}.",
            "Read its log. `kubeadm init phase addon kube-proxy` restores its permissions; a new pod gets a new token.",
            [host],
            remedies=[Restart(one.copy, host)],
            opt_in=True,
        )


@rule(Layer.WIRE, "proxy-variable")
def no_proxy_is_in_the_way(cluster: Cluster) -> Iterator[Finding]:
    for node, copy in client_copies(cluster):
        one = running(node, copy)
        if not one or not (proxy := one.proxy) or copy in misplaced(cluster):
            continue
        broken = is_captured(one)
        effect = "It has no connection through it." if broken else "It works for as long as that proxy does."
        where = {
            "kubelet": "its systemd drop-in, then run `systemctl daemon-reload` and `systemctl restart kubelet`",
            "kube-proxy": "the env of its DaemonSet",
        }.get(copy.client, "the env of its manifest, and to the shell that runs kubeadm, which copies it there")
        yield Finding(
            "proxy-variable",
            ERROR if broken else WARNING,
            copy.client,
            f"{proxy.source} sends the {copy.client} to {one.address} by way of {proxy}. {effect}",
            f"Add {one.address.host} to NO_PROXY in {where}.",
            [node.name],
            expected=one.address.url,
            found=str(proxy),
        )
