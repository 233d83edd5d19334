"""What the processes do, which can differ from what their files and manifests say."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from ..._cluster.cluster import Cluster
from ..._cluster.copies import Use
from ..._cluster.node import Node
from ..._cluster.servers import lost_addresses
from ..._cluster.wiring import wrong_servers
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep, rule
from ..kube_proxy.collect import KUBE_PROXY, nodes_with_a_pod
from ..kube_proxy.repair import RestartKubeProxy
from ..kubelets.identity import misnamed
from .collect import (
    ELECTED,
    LEADERS,
    NODES,
    STARTING,
    by_node_name,
    candidates,
    client_copies,
    is_captured,
    is_sound,
    overdue_leases,
    running,
    sound_processes,
    stale_leases,
    unhindered,
    used_instead,
    watch,
)
from .repair import Restart
from .steps import RESTART_KUBELET, exempt_from_proxy

_PROCESSES = {"kube-apiserver": "apiserver", **ELECTED}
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


@rule("not-loaded")
def processes_use_what_is_written(cluster: Cluster) -> Iterator[Finding]:
    for client in sound_processes(cluster):
        copy, host, used = client.copy, client.node.name, used_instead(cluster, client)
        if used and not client.requests and client.age < STARTING:
            cause = f"The {copy.client} has only just started, and has not connected yet."
            yield Finding("not-loaded", UNKNOWN, copy.subject, cause, "Run again in a moment.", [host])
        elif used:
            cause = f"The value is right, but the running {copy.client} has not loaded it."
            # From 1.34 it shows no metrics until the API has answered it, so the two look alike. A new pod fixes both.
            if copy.use is Use.EVERY_NODE and not client.requests and not client.process["connections"]:
                cause = f"{cause[:-1]}, or its token is refused."
            restart = RestartKubeProxy if copy.client == KUBE_PROXY else Restart
            yield Finding(
                "not-loaded",
                ERROR,
                copy.subject,
                cause,
                f"Restart the {copy.client} on these nodes.",
                [host],
                expected=client.address.url,
                found=used,
                remedies=[restart(copy, host)],
            )


def _should_run(cluster: Cluster, node: Node, client: str, use: Use) -> bool:
    if client == "kubelet":
        return True
    # Only a kubelet starts the others, so without one that is the finding.
    if "kubelet" not in node.not_running and not node.process("kubelet"):
        return False
    if use is Use.EVERY_NODE:
        return node.node_name in nodes_with_a_pod(cluster)
    return any(manifest.name == f"kube-{client.removeprefix('kube-')}" for manifest in node.manifests.values())


@rule("process-not-running")
def processes_run(cluster: Cluster) -> Iterator[Finding]:
    for node, copy in client_copies(cluster):
        client = copy.client
        # A process whose path is broken may exit for that reason. Without root, none can be seen.
        if (
            node.process(client)
            or not is_sound(cluster, copy, node.name, always=False)
            or "kubelet" not in node.clients
        ):
            continue
        if _should_run(cluster, node, client, copy.use) and node.name not in lost_addresses(cluster):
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


@rule("proxy-variable")
def no_proxy_is_in_the_way(cluster: Cluster) -> Iterator[Finding]:
    for node, copy in client_copies(cluster):
        client = running(node, copy)
        if not client or not (proxy := client.proxy) or copy in wrong_servers(cluster):
            continue
        broken = is_captured(client)
        effect = "It has no connection through it." if broken else "It works for as long as that proxy does."
        lasting = "" if copy.client == "kubelet" else ", and to that of the shell that runs kubeadm, which copies it"
        yield Finding(
            "proxy-variable",
            ERROR if broken else WARNING,
            copy.client,
            f"{proxy.source} sends the {copy.client} to {client.address} by way of {proxy}. {effect}",
            f"Add {client.address.host} to its NO_PROXY{lasting}.",
            [node.name],
            expected=client.address.url,
            found=str(proxy),
            steps=exempt_from_proxy(cluster, client),
        )


def _stalled(cluster: Cluster, nodes: list[Node], client: str) -> list[Restart]:
    processes = (unhindered(cluster).get((node.name, client)) for node in nodes)
    return [Restart(process.copy, process.node.name) for process in processes if process]


@rule("node-lease-stale", "leader-lease-stale")
def leases_are_renewed(cluster: Cluster) -> Iterator[Finding]:
    if "error" in watch(cluster):
        cause = f"Some leases have run out, and could not be watched: {watch(cluster)['error']}"
        for path in overdue_leases(cluster):
            name = "node-lease-stale" if path == NODES else "leader-lease-stale"
            yield Finding(name, UNKNOWN, "Lease", cause, "Run again once the API answers.")
    stale, api_alone = stale_leases(cluster), not cluster.context.hosts
    for name in stale.get(NODES, ()):
        node = by_node_name(cluster).get(name)
        # A kubelet under another name has a finding of its own, and a restart would not help it.
        restarts = _stalled(cluster, [node] if node and node.name not in misnamed(cluster) else [], "kubelet")
        if restarts or api_alone:
            cause = "The kubelet on these nodes does not renew its lease, so they are or will be NotReady."
            fix = "Read `journalctl -u kubelet` there. If it has stalled, restart it."
            hosts = [restart.host for restart in restarts] or [name]
            subject = "Namespace/kube-node-lease"
            yield Finding("node-lease-stale", ERROR, subject, cause, fix, hosts, remedies=restarts, opt_in=True)
    for name in stale.get(LEADERS, ()):
        restarts = _stalled(cluster, candidates(cluster, name), ELECTED[name])
        if restarts or api_alone:
            cause = f"No {ELECTED[name]} renews this lease, so none is at work, whatever its /healthz says."
            fix = f"Read the log of {name} for `Unauthorized` or `forbidden`. If it has stalled, restart it."
            hosts, subject = [restart.host for restart in restarts], f"Lease/kube-system/{name}"
            yield Finding("leader-lease-stale", ERROR, subject, cause, fix, hosts)


def _by_pod(node: Node) -> dict[tuple[str, str], list[str]]:
    """The files that define each pod, in the kubelet's order: the last wins."""
    paths: dict[tuple[str, str], list[str]] = {}
    for path, manifest in sorted(node.manifests.items()):
        namespace = manifest.document["metadata"].get("namespace") or "default"
        paths.setdefault((str(namespace), manifest.name), []).append(path)
    return paths


@rule("manifest-duplicate")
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
                    "Move it out of the directory, on one node at a time: the pod restarts.",
                    [node.name],
                    steps=[
                        FixStep(
                            f"Check that {os.path.basename(own)} is what you want.", shlex.join(["diff", own, path])
                        ),
                        FixStep(
                            "Move the other away.",
                            shlex.join(["mv", "--backup=numbered", path, node.survey["directory"]]),
                        ),
                    ],
                )


@rule("manifest-not-loaded")
def static_pods_run_as_written(cluster: Cluster) -> Iterator[Finding]:
    for node in cluster.control_plane:
        for (_, name), (path, *others) in _by_pod(node).items():
            if others or not (process := node.process(_PROCESSES.get(name, ""))):
                continue
            written, loaded = node.manifests[path].flags, process["flags"]
            # The kubelet fills in $(NAME) from the pod's environment.
            literal = (flag for flag in _WIRING if "$" not in written.get(flag, ""))
            flags = [flag for flag in literal if written.get(flag) != loaded.get(flag)]
            if not flags or not written:
                continue
            expected, found = (
                " ".join(f"--{flag}={side[flag]}" for flag in flags if flag in side) for side in (written, loaded)
            )
            if node.survey["time"] - node.files[path]["changed"] < _REPLACING:
                severity, cause, fix = UNKNOWN, "It has just been edited.", "Run again in a minute or two."
            else:
                severity = ERROR
                cause = "A kubelet that has not reached the API since it started replaces no static pod."
                fix = "Check that the manifest is what you want, repair the kubelet's path, and restart the kubelet."
            cause = (
                f"The running {name} has other flags than its manifest, and will change at its next restart. {cause}"
            )
            steps = [RESTART_KUBELET] if severity == ERROR else []
            values = expected or None, found or None
            yield Finding("manifest-not-loaded", severity, path, cause, fix, [node.name], *values, steps=steps)
