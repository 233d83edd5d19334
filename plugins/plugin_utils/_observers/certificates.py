"""What a certificate's fault calls for. A healthy node is asked for nothing."""

from __future__ import annotations

from collections.abc import Iterator

from .._address import as_ip
from .._cluster import pki
from .._cluster.cluster import Cluster
from .._cluster.names import lacking
from .._cluster.retired import leftovers
from .._cluster.wants import Want, probe


def wants(cluster: Cluster) -> Iterator[Want]:
    changing = {host for found in (lacking(cluster), leftovers(cluster)) for hosts in found.values() for host in hosts}
    for host, leaf in pki.serving(cluster).items():
        node = cluster.nodes[host]
        if host in changing and not pki.signer(cluster, leaf):
            for path in (pki.request_path(leaf), pki.answer_path(leaf)):
                yield Want(host, f"pem {path}", {"op": "pem", "path": path})
        if pki.key_fault(cluster, leaf) == "mismatch":
            spec = {"op": "public_key", "key_path": pki.about(cluster, leaf)["key_path"]}
            yield Want(host, f"public key {leaf.path}", spec)
        if node.own_server and "tls-sni-cert-key" in node.api_server_flags:
            for name, hosts in lacking(cluster).items():
                yield from probe(cluster, host, node.own_server, name) if host in hosts and not as_ip(name) else ()
