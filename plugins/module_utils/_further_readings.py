"""The readings that only the control plane, a fault or a repair calls for."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ._address_files import find_addresses
from ._balancer import callers, idle_watches
from ._firewall import read_firewall
from ._journal import run_summaries
from ._kubelet_calls import call_from_node, call_through_api
from ._kubelet_setup import read_setup
from ._layout import Layout
from ._network import virtual_addresses
from ._pod_route import trace_route
from ._port_forward import forwarded_probe
from ._preflight import await_backends, describe_network, listen, stop_listening
from ._queries import QueriesRequest, read_as_kubelet, run_queries, unsigned_tokens, watch_leases
from ._root_ca import earlier_workloads
from ._search import search_cluster
from ._signing import public_blocks, public_key, sign
from ._survey import own_addresses, read_certificate, read_file
from ._targets import describe_run
from ._token_keys import read_token_keys


def _query(layout: Layout, spec: QueriesRequest) -> dict[str, Any]:
    if layout.other_layout:
        return {"error": f"this is a {layout.other_layout} node"}
    api = layout.open_api()
    return {"server": api.server, "identity": api.identity, "results": run_queries(api, spec["queries"])}


FURTHER_READINGS: dict[str, Callable[[Layout, Any], Mapping[str, Any]]] = {
    "query": _query,
    "search": search_cluster,
    "as_kubelet": read_as_kubelet,
    "forwarded_probe": lambda layout, spec: forwarded_probe(layout.open_api(), spec),
    "kubelet_calls": call_from_node,
    "kubelet_calls_through_api": call_through_api,
    "kubelet_setup": read_setup,
    "file": lambda _, spec: read_file(spec["path"], spec["kind"]),
    "certificate": lambda _, spec: read_certificate(spec["path"], spec.get("key_path")),
    "virtual_addresses": lambda layout, spec: virtual_addresses(layout, spec["addresses"], own_addresses()),
    "callers": lambda _, spec: callers(spec, own_addresses()),
    "idle": idle_watches,
    "firewall": read_firewall,
    "pod_route": trace_route,
    "token_keys": read_token_keys,
    "addresses": find_addresses,
    "pem": public_blocks,
    "public_key": public_key,
    "sign": sign,
    "earlier_workloads": earlier_workloads,
    "network": describe_network,
    "await_backends": await_backends,
    "listen": lambda _, spec: listen(spec),
    "stop_listening": lambda _, spec: stop_listening(spec),
    "journal": describe_run,
    "runs": lambda layout, _: {"runs": run_summaries(layout.state_dir)},
    "leases": watch_leases,
    "signatures": lambda layout, _: (
        {} if layout.other_layout else {"unsigned": len(unsigned_tokens(layout.open_api()))}
    ),
}
