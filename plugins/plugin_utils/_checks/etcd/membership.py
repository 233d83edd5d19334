"""The member list against the hosts and the Nodes, and whether there is a quorum."""

from __future__ import annotations

from typing import Any

from ....module_utils._etcd_client import Member
from ..._base.address import as_ip
from ..._cluster.cluster import Cluster, derived
from .links import api_server_links, links_to, peer_links
from .members import (
    PEER_URLS,
    READING,
    EtcdCluster,
    Instance,
    address_of,
    addresses_of,
    addresses_on,
    etcd_clusters,
)


def _leads_elsewhere(cluster: Cluster, entry: Member, instance: Instance, url: str) -> bool:
    """A URL that is not in the member's settings may still lead to it, as a name or through NAT."""
    own = [listened for flag in PEER_URLS for listened in instance.urls(flag)]
    if url.startswith("http://"):
        return not any(listened.startswith("http://") for listened in own)
    if address_of(url) in instance.addresses(PEER_URLS):
        return False
    certificate = next(iter(instance.bundle("peer-cert-file")), None)
    links = [link for link in links_to(cluster, entry) if link.url == url]
    if not links or not all(link.reach.checked for link in links):
        return False
    for link in links:
        if link.server is instance and link.is_listened_on:
            return False
        if link.connects and link.reach.worst.certificate in (certificate, None):
            return False
    return True


@derived
def stale_entries(cluster: Cluster) -> dict[str, Instance]:
    """By id, the running members that the list has at a peer URL that is no longer theirs."""
    return {
        entry["id"]: instance
        for etcd in etcd_clusters(cluster)
        for entry in etcd.entries
        if (instance := etcd.instances.get(entry["id"]))
        and instance in etcd.running
        and instance.urls("initial-advertise-peer-urls")
        and any(_leads_elsewhere(cluster, entry, instance, url) for url in entry["peer_urls"])
    }


def _names_of(cluster: Cluster, entry: Member) -> set[str]:
    """All that a Node or a host with this member could go by."""
    hosts = {address.host for address in addresses_of([*entry["peer_urls"], *entry["client_urls"]])}
    hosts.update(ip for link in links_to(cluster, entry) for ip in link.reach.addresses)
    return {entry["name"].lower(), *hosts} - {"", "127.0.0.1", "::1", "localhost"}


def _node_names(item: dict[str, Any]) -> set[str]:
    addresses = (entry["address"] for entry in item.get("status", {}).get("addresses", []))
    return {item["metadata"]["name"], *(str(as_ip(address) or address.lower()) for address in addresses)}


def node_of(cluster: Cluster, entry: Member) -> str | None:
    """The Node that has the entry's name or address."""
    names = _names_of(cluster, entry)
    return next((item["metadata"]["name"] for item in cluster.items("nodes") or [] if names & _node_names(item)), None)


def examined_host(cluster: Cluster, entry: Member) -> str | None:
    """The host that has the entry's name or address, and was asked about etcd."""
    names = _names_of(cluster, entry)
    for host in cluster.context.hosts:
        survey, reading = cluster.reading(host, "survey") or {}, cluster.reading(host, READING)
        was_asked = "files" in survey and reading is not None and "error" not in reading
        if was_asked and names & {survey["hostname"].lower(), *addresses_on(cluster, host)}:
            return host
    return None


@derived
def _silent_hosts(cluster: Cluster) -> list[str]:
    context = cluster.context
    return [*context.lost, *(host for host in context.hosts if "error" in (cluster.reading(host, "survey") or {}))]


def silent_host(cluster: Cluster, entry: Member) -> str | None:
    """The host that has the entry's name or address, and could not be examined."""
    names, known = _names_of(cluster, entry), cluster.snapshot.hosts
    return next((host for host in _silent_hosts(cluster) if names & {host, known.get(host, {}).get("address")}), None)


def _may_be_a_host_of_its_own(cluster: Cluster) -> bool:
    """Such a host never had a Node, so only the inventory can show that it is gone."""
    context, silent = cluster.context, _silent_hosts(cluster)
    if any(host not in context.hosts or host in silent for host in context.etcd_hosts):
        return True
    # An inventory with no groups does not say what its hosts are.
    return not any(context.hosts.values()) and bool(silent or context.excluded)


def _is_dead(cluster: Cluster, etcd: EtcdCluster, entry: Member) -> bool:
    links = links_to(cluster, entry)
    if not links or not all(link.reach.checked for link in links):
        return False
    if any(link.connects or link.server for link in links):
        return False
    if host := examined_host(cluster, entry):
        # On a control-plane node with no other member, the manifest may only have been put aside.
        has_another = any(instance.host == host for instance in etcd.running)
        return has_another or host not in cluster.nodes or not cluster.nodes[host].is_control_plane
    if not cluster.items("nodes") or node_of(cluster, entry):
        return False
    return not _may_be_a_host_of_its_own(cluster)


@derived
def dead_entries(cluster: Cluster) -> set[str]:
    """The ids of those that no member can connect to, and whose host is gone or no longer has them."""
    return {
        entry["id"]
        for etcd in etcd_clusters(cluster)
        for entry in etcd.entries
        if entry["id"] not in etcd.instances and _is_dead(cluster, etcd, entry)
    }


def unreached_voters(cluster: Cluster, etcd: EtcdCluster) -> list[Member]:
    """Those that the best-connected member cannot reach."""

    def missed_by(instance: Instance) -> list[Member]:
        links = [link for link in peer_links(cluster) if link.client is instance and link.entry]
        reached = {link.entry["id"] for link in links if link.entry and (link.reach.works or link.is_to_itself)}
        tried = {link.entry["id"] for link in links if link.entry}
        return [entry for entry in etcd.voters if entry["id"] in tried - reached]

    return min(map(missed_by, etcd.running), key=len)


def has_a_majority(cluster: Cluster, etcd: EtcdCluster) -> bool:
    return len(etcd.voters) - len(unreached_voters(cluster, etcd)) > len(etcd.voters) // 2


def lacks_quorum(cluster: Cluster, etcd: EtcdCluster) -> bool:
    """A member that has started without a quorum gives no status, and shows it only by the peers that it lacks."""
    if etcd.has_quorum or any(link.server in etcd.running and link.reach.works for link in api_server_links(cluster)):
        return False
    return any("status" in instance.reading for instance in etcd.running) or not has_a_majority(cluster, etcd)
