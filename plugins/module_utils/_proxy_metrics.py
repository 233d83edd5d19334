"""What kube-proxy's metrics say that it has done."""

from __future__ import annotations

import contextlib
import http.client
import re
from typing import TypedDict

from ._files import decode
from ._parallel import within
from ._processes import LISTENING, Socket


class ProxyMetrics(TypedDict):
    synced: bool
    # By server, the HTTP statuses that it answered with.
    requests: dict[str, list[str]]


def proxy_metrics(sockets: list[Socket], seconds: float) -> ProxyMetrics | None:
    """What kube-proxy has really done. Its readiness and /healthz look fine even with a dead server."""
    listeners = sorted({entry.local for entry in sockets if entry.state == LISTENING}, key=lambda at: at[1] != 10249)
    for host, port in listeners[:3]:
        with contextlib.suppress(OSError, http.client.HTTPException, ValueError):
            text = _metrics_page("127.0.0.1" if host in ("0.0.0.0", "::") else host, port, seconds)
            syncs = re.findall(r"^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* (\S+)", text, re.M)
            if syncs or "\nkubeproxy_" in text:
                requests: dict[str, list[str]] = {}
                for code, server in re.findall(r'^rest_client_requests_total{code="(.*?)",host="(.*?)"', text, re.M):
                    requests.setdefault(server, []).append(code)
                return {"synced": any(float(value) > 0 for value in syncs), "requests": requests}
    return None


def _metrics_page(host: str, port: int, seconds: float) -> str:
    def fetch() -> str:
        with contextlib.closing(http.client.HTTPConnection(host, port, timeout=seconds)) as connection:
            connection.request("GET", "/metrics")
            return decode(connection.getresponse().read(4 << 20))

    return within(seconds, fetch)
