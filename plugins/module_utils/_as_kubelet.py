"""The shared copies of the endpoint, as far as a worker may read them."""

from __future__ import annotations

import contextlib
import http.client
from functools import partial
from typing import Any

from ._api import Api, node_api
from ._credentials import authority_of, client_context
from ._errors import ApiwireError
from ._layout import Layout
from ._probe import host_and_port
from ._queries import run_queries


def read_as_kubelet(layout: Layout, spec: dict[str, Any]) -> dict[str, Any]:
    """A kubelet may read kubeadm-config and the ConfigMaps of its pods. cluster-info is for strangers only."""
    server, credential, queries = spec["server"], spec["credential"], spec["queries"]
    results = run_queries(node_api(server, credential, layout.seconds), queries)
    if results.get("cluster-info", {}).get("status") == 403:
        with contextlib.suppress(OSError, ApiwireError):
            context = client_context(authority_of(credential))
            host, port = host_and_port(server)
            connect = partial(http.client.HTTPSConnection, host, port, timeout=layout.seconds, context=context)
            stranger = Api(server, "anonymous", connect, layout.seconds)
            results.update(run_queries(stranger, {"cluster-info": queries["cluster-info"]}))
    return {"results": results}
