"""Whether kube-proxy's ConfigMap has the right server, and whether each kube-proxy has synced from it."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.cluster import Cluster
from ..endpoint.rules import stale_findings
from ..finding import ERROR, UNKNOWN, Finding, rule
from ..processes.collect import unhindered
from .collect import KUBE_PROXY, SERVER_RULE
from .repair import MoveKubeProxy, RestartKubeProxy

# kube-proxy lists every Service and EndpointSlice before its first sync.
_FIRST_SYNC = 30


@rule(SERVER_RULE)
def kube_proxy_has_the_right_server(cluster: Cluster) -> Iterator[Finding]:
    return stale_findings(cluster, {SERVER_RULE: MoveKubeProxy})


@rule("kube-proxy-not-synced")
def kube_proxy_has_synced(cluster: Cluster) -> Iterator[Finding]:
    for (host, client), running in unhindered(cluster).items():
        metrics = running.process.get("metrics")
        # From 1.34 it opens no port until it has read its Node.
        if client != KUBE_PROXY or (metrics["synced"] if metrics else running.process["listens"]):
            continue
        if running.age < _FIRST_SYNC:
            cause = "kube-proxy has only just started, and has not synced yet."
            yield Finding("kube-proxy-not-synced", UNKNOWN, client, cause, "Run again in a moment.", [host])
            continue
        refused = sorted({"401", "403"} & set(running.requests.get(running.address, ())))
        answers = f"answers it with HTTP {' and '.join(refused)}" if refused else "answers"
        yield Finding(
            "kube-proxy-not-synced",
            ERROR,
            client,
            f"kube-proxy has written no rule since it started, so Services are stale. Its server {answers}.",
            "Read its log. `kubeadm init phase addon kube-proxy` restores its permissions; a new pod gets a new token.",
            [host],
            remedies=[RestartKubeProxy(running.copy, host)],
            opt_in=True,
        )
