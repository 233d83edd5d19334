"""The connections to etcd that were tried: each API server's, and each member's to its peers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._errors import InputError
from ....module_utils._etcd_client import Member
from ....module_utils._etcd_survey import DEFAULT
from ..._base.address import Address, as_ip
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.path import AnyCertificate, Kind, Path, PathKind, Reach, State, Trust
from ..._cluster.servers import down_servers
from ..._formats.proxy_variables import Proxy, choose_proxy
from .members import CLIENT_URLS, PEER_URLS, Instance, address_of, etcd_clusters, instance_at, surveys


@dataclass(frozen=True)
class Credential:
    """What the client presents, and whom it trusts."""

    path: str
    # Empty where the file cannot be read. The same goes for `anchors`.
    chain: tuple[Certificate, ...]
    # As in ProbeResult.
    identity: str
    ca_path: str
    anchors: tuple[Certificate, ...]


@dataclass(frozen=True, eq=False)
class Link:
    host: str
    url: str
    address: Address
    credential: Credential
    reach: Reach
    # The etcd that the address means, if a host of the run has it.
    server: Instance | None
    # Of an API server: the resource that it keeps there, or DEFAULT.
    store: str = ""
    # Of a peer: the member that connects, and the entry of its list that it connects to.
    client: Instance | None = None
    entry: Member | None = None

    @property
    def prefix(self) -> str:
        """That of the server's flags for this listener."""
        return "peer-" if self.client else ""

    @property
    def kind(self) -> PathKind:
        return PathKind.ETCD_PEERS if self.client else PathKind.ETCD

    @property
    def connects(self) -> bool:
        return any(attempt.stage not in ("resolve", "connect") for attempt in self.reach.attempts)

    @property
    def is_accepted(self) -> bool:
        """etcd has answered, if only to say that it is unhealthy."""
        return self.reach.works or self.reach.worst.fault == (State.UNHEALTHY, 503)

    @property
    def is_rejected(self) -> bool:
        """With an alert about the client's certificate."""
        return any(word in (self.reach.worst.alert or "") for word in ("CERTIFICATE", "_CA", "HANDSHAKE_FAILURE"))

    @property
    def is_closed(self) -> bool:
        """After the handshake, and with no reason given.

        Under TLS 1.3 a reset can overtake the alert that rejects a client. A listener for gRPC alone closes too.
        """
        attempt = self.reach.worst
        ended = attempt.state is State.UNHEALTHY and attempt.stage == "http"
        return ended and attempt.reason != "timeout" and not attempt.alert

    @property
    def is_to_itself(self) -> bool:
        return bool(self.client and self.entry and self.client.is_entry(self.entry))

    @property
    def is_listened_on(self) -> bool:
        """Whether its server is set to listen on the address. With no server at hand, nothing says otherwise."""
        if not self.server:
            return True
        ips = {self.address.host, *self.reach.addresses, "0.0.0.0", "::"}
        listeners = self.server.addresses(["listen-peer-urls" if self.client else "listen-client-urls"])
        return any(at.port == self.address.port and (at.host in ips or not as_ip(at.host)) for at in listeners)


def _judge(
    cluster: Cluster, kind: Kind, host: str, address: Address, by: Credential, probe: Mapping[str, Any]
) -> Reach:
    # With --peer-auto-tls there is no CA, and a member accepts any certificate.
    expects = Trust(by.anchors, (), cluster.now) if by.ca_path else AnyCertificate()
    return Path(kind, host, address, expects).judge(probe)


def is_tried(node: Node, url: str) -> bool:
    """Without --etcd-cafile an API server trusts the CAs of its image, which are not known here."""
    return url.startswith("https://") and bool(address_of(url)) and "etcd-cafile" in node.api_server_flags


def _of_api_server(cluster: Cluster, node: Node) -> Iterator[Link]:
    client = surveys(cluster).get(node.name, {}).get("api_server")
    if not client:
        return
    path, ca_path = (node.api_server_flags.get(flag, "") for flag in ("etcd-certfile", "etcd-cafile"))
    chain, anchors = node.certificates.get(path, ()), node.certificates.get(ca_path, ())
    for store, urls in client["servers"].items():
        for url in dict.fromkeys(urls):
            if is_tried(node, url) and (address := address_of(url)):
                probe: Mapping[str, Any] = client["probes"].get(url, {})
                credential = Credential(path, chain, probe.get("identity", "none"), ca_path, anchors)
                reach = _judge(cluster, Kind.ETCD, node.name, address, credential, probe)
                server = instance_at(cluster, node.name, address, CLIENT_URLS, reach.addresses)
                yield Link(node.name, url, address, credential, reach, server, store)


@derived
def api_server_links(cluster: Cluster) -> list[Link]:
    return [link for node in cluster.control_plane for link in _of_api_server(cluster, node)]


def main_links(cluster: Cluster, host: str) -> list[Link]:
    """One API server's, to the store without which it does not start."""
    return [link for link in api_server_links(cluster) if link.host == host and link.store == DEFAULT]


def _of_member(cluster: Cluster, instance: Instance) -> Iterator[Link]:
    flag = "peer-client-cert-file" if "peer-client-cert-file" in instance.settings else "peer-cert-file"
    path, ca_path = instance.settings.get(flag, ""), instance.settings.get("peer-trusted-ca-file", "")
    chain, anchors = instance.bundle(flag), instance.bundle("peer-trusted-ca-file")
    for entry in instance.reading["membership"]["members"]:
        for url in entry["peer_urls"]:
            if url.startswith("https://") and (address := address_of(url)):
                probe: Mapping[str, Any] = instance.reading["peers"].get(url, {})
                credential = Credential(path, chain, probe.get("identity", "none"), ca_path, anchors)
                reach = _judge(cluster, Kind.ETCD_PEER, instance.host, address, credential, probe)
                server = instance_at(cluster, instance.host, address, PEER_URLS, reach.addresses)
                yield Link(instance.host, url, address, credential, reach, server, client=instance, entry=entry)


@derived
def peer_links(cluster: Cluster) -> list[Link]:
    """With each member's connection to its own entry."""
    running = (instance for etcd in etcd_clusters(cluster) for instance in etcd.running)
    return [link for instance in running for link in _of_member(cluster, instance)]


def all_links(cluster: Cluster) -> list[Link]:
    return [*api_server_links(cluster), *peer_links(cluster)]


def links_to(cluster: Cluster, entry: Member) -> list[Link]:
    return [link for link in peer_links(cluster) if link.entry and link.entry["id"] == entry["id"]]


def holds_a_connection(cluster: Cluster, link: Link) -> bool:
    """Whether the API server is connected there now, whatever becomes of new connections."""
    process = cluster.nodes[link.host].process("apiserver")
    ips = {link.address.host, *link.reach.addresses}
    return any(ip in ips and port == link.address.port for ip, port in (process["connections"] if process else ()))


def proxy_of(cluster: Cluster, link: Link) -> Proxy | None:
    """The API server's etcd client obeys HTTPS_PROXY."""
    node = cluster.nodes[link.host]
    if process := node.process("apiserver"):
        variables = process["env"]
    else:
        variables = node.manifests[node.api_server_manifest].env if node.api_server_manifest else {}
    with contextlib.suppress(InputError):  # Go passes over a value that it cannot parse.
        return None if holds_a_connection(cluster, link) else choose_proxy(link.address, "", variables)
    return None


def has_no_etcd(cluster: Cluster, host: str) -> bool:
    """Its API server neither has a connection to the main store that still serves, nor can make one."""
    links = main_links(cluster, host)
    if not links or any(link.reach.works or not link.reach.checked for link in links):
        return False
    return host in down_servers(cluster) or not any(holds_a_connection(cluster, link) for link in links)
