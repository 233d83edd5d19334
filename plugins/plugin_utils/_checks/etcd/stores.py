"""Which etcd holds each of the API servers' stores, and the configured servers that are none of its members."""

from __future__ import annotations

from ....module_utils._etcd_client import Member
from ....module_utils._etcd_survey import DEFAULT
from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import Cluster
from ..._cluster.path import State
from .links import Link, api_server_links
from .members import (
    PEER_URLS,
    EtcdCluster,
    addresses_of,
    addresses_on,
    cluster_of,
    etcd_clusters,
    instance_at,
    instances,
)
from .membership import dead_entries


def clusters_in_use(cluster: Cluster, store: str) -> list[EtcdCluster]:
    """Those in which some API server keeps this store."""
    servers = (link.server for link in api_server_links(cluster) if link.store == store and link.server)
    return list(dict.fromkeys(filter(None, (cluster_of(cluster, server) for server in servers))))


def cluster_for(cluster: Cluster, store: str) -> EtcdCluster | None:
    """The one that some API server uses for a store, or else the only one that is left."""
    candidates = clusters_in_use(cluster, store)
    if not candidates and store == DEFAULT:
        if any(link.store == DEFAULT and link.is_accepted for link in api_server_links(cluster)):
            return None
        overrides = {link.store for link in api_server_links(cluster)}
        taken = [etcd for other in overrides for etcd in clusters_in_use(cluster, other)]
        candidates = [etcd for etcd in etcd_clusters(cluster) if etcd not in taken]
    return candidates[0] if len(candidates) == 1 else None


def is_beyond_doubt(cluster: Cluster, links: list[Link]) -> bool:
    """An address that no examined host has may be the real etcd's, while the one at hand is a stale leftover."""
    if clusters_in_use(cluster, links[0].store):
        return True
    examined = {*LOCALHOST, *(ip for node in cluster.control_plane for ip in addresses_on(cluster, node.name))}
    return all(examined.intersection((link.address.host, *link.reach.addresses)) for link in links)


def entry_at(cluster: Cluster, link: Link) -> Member | None:
    """The entry that advertises the link's address. Loopback stands for any address of the client's host."""
    is_local = link.address.host in LOCALHOST
    hosts = addresses_on(cluster, link.host) if is_local else link.reach.addresses
    meant = {link.address, *(Address(host, link.address.port) for host in hosts)}
    entries = (entry for etcd in etcd_clusters(cluster) for entry in etcd.entries)
    return next((entry for entry in entries if meant.intersection(addresses_of(entry["client_urls"]))), None)


def _meets_something_else(cluster: Cluster, link: Link) -> bool:
    """What answers may also be a member behind a load balancer, or one whose host was not examined."""
    if instance_at(cluster, link.host, link.address, PEER_URLS, link.reach.addresses):
        return True
    served = [certificate for instance in instances(cluster) for certificate in instance.bundle("cert-file")[:1]]
    return link.reach.state is State.OTHER_CA and link.reach.worst.certificate not in served


def is_wrong(cluster: Cluster, link: Link) -> bool:
    """It fails, it is known where the store is, and this is none of that cluster's addresses."""
    if link.is_accepted or not link.reach.checked or (link.server and link.is_listened_on):
        return False
    if link.connects and not _meets_something_else(cluster, link):
        return False
    return bool(cluster_for(cluster, link.store)) and not entry_at(cluster, link)


def right_servers(cluster: Cluster, links: list[Link], etcd: EtcdCluster) -> list[str]:
    """What is left of the configured ones. Else the member beside it, as kubeadm has it, or else all."""
    if kept := [link.url for link in links if not is_wrong(cluster, link)]:
        return kept
    for instance in etcd.running:
        if instance.host == links[0].host and instance.is_static_pod:
            listened = addresses_of(url for url in instance.urls("listen-client-urls") if url.startswith("https://"))
            if loopback := [address.url for address in listened if address.is_loopback]:
                return loopback[:1]
    voters = (entry for entry in etcd.voters if entry["id"] not in dead_entries(cluster))
    return sorted(url for entry in voters for url in entry["client_urls"])
