"""The paths to etcd from the API servers and from its peers, and those that could not be tried."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._etcd_client import Member
from ....module_utils._etcd_survey import DEFAULT
from ..._base.text import some
from ..._cluster.cluster import Cluster
from ..._cluster.node import Node
from ..._cluster.path import PathKind
from ..._cluster.servers import absent_nodes, accepts, down_servers
from ..api_server_steps import IN_TURN, adding_to_no_proxy, edit_manifest
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, PathStatus, rule
from ..webhooks.queries import environment
from .diagnosis import MOVED, PEER_UNREACHABLE, UNHEALTHY, UNREACHABLE, diagnose, explained_by, logs_of, why_silent
from .links import Link, api_server_links, has_no_etcd, is_tried, links_to, peer_links, proxy_of
from .members import READING, EtcdCluster, cluster_of, etcd_clusters, instances, name_of, surveys
from .membership import dead_entries, examined_host, node_of, silent_host, stale_entries
from .repair import SERVERS, SetServers
from .stores import cluster_for, entry_at, is_beyond_doubt, is_wrong, right_servers

_BOTH = (PathKind.ETCD, PathKind.ETCD_PEERS)


def _status(link: Link) -> PathStatus:
    backends = [link.server.host] if link.server and link.connects else []
    client = "etcd" if link.client else "apiserver"
    return PathStatus(client, link.host, link.url, link.reach.state.value, backends, link.kind)


def _failure(cluster: Cluster, link: Link, rule_id: str, effect: str) -> Finding:
    if not link.reach.checked:
        finding = Finding(rule_id, UNKNOWN, link.url, f"{link.reach.worst.why}.", "Run again.", [link.host])
        follows_from = None if link.credential.anchors else "file-unreadable"
        return replace(finding, follows_from=follows_from, leaves_unchecked=(link.kind,))
    cause = diagnose(cluster, link)
    return Finding(
        rule_id,
        ERROR,
        link.url,
        f"{cause.cause} {effect}",
        cause.fix,
        [link.host],
        found=link.reach.state.value,
        remedies=cause.remedies,
        follows_from=explained_by(cluster, link) or cause.follows_from,
        steps=cause.steps,
    )


def _wrong_servers(cluster: Cluster, node: Node, links: list[Link], etcd: EtcdCluster) -> Finding:
    wrong, store = [link for link in links if is_wrong(cluster, link)], links[0].store
    flag = f"--{SERVERS}" if store == DEFAULT else f"--{SERVERS}-overrides, for {store},"
    right, path = right_servers(cluster, links, etcd), node.api_server_manifest
    fix = (
        "Correct it, on one node at a time. If the inventory or kubeadm's ClusterConfiguration has that address, "
        "correct it there too, or the next upgrade brings it back."
    )
    if not (is_sure := is_beyond_doubt(cluster, links)):
        hosts = some([instance.host for instance in etcd.running])
        fix = f"If that etcd is only down, bring it back. If the one on {hosts} has the cluster's data: {fix}"
    # An edit that the kubelet has yet to load is left to take effect.
    written = node.manifests[path].flags.get(SERVERS) if path else None
    can_edit = store == DEFAULT and right and written == node.api_server_flags.get(SERVERS)
    return Finding(
        SERVERS,
        ERROR,
        path or "kube-apiserver",
        f"{flag} has {some([link.url for link in wrong])}, where none of etcd's members listens for clients. "
        f"{wrong[0].reach.worst.why}.",
        fix,
        [node.name],
        expected=",".join(right),
        found=",".join(link.url for link in links),
        remedies=[SetServers(node.name, tuple(right))] if can_edit else [],
        # The API server restarts, which costs nothing only while it cannot serve.
        opt_in=not (is_sure and has_no_etcd(cluster, node.name)),
        follows_from=MOVED if explained_by(cluster, wrong[0]) == MOVED else None,
    )


def _through_a_proxy(cluster: Cluster, link: Link) -> Finding | None:
    if not (proxy := proxy_of(cluster, link)):
        return None
    node, is_down = cluster.nodes[link.host], link.host in down_servers(cluster)
    return Finding(
        "proxy-variable",
        ERROR if is_down else WARNING,
        link.url,
        f"{proxy.source} sends the API server to this etcd by way of {proxy}. "
        + ("The API server is down." if is_down else "It works for as long as that proxy does."),
        f"Add {link.address.host} to NO_PROXY in the env of its manifest, and to the shell that runs kubeadm, "
        "which copies it there.",
        [link.host],
        expected=link.url,
        found=str(proxy),
        steps=[edit_manifest(node, f"{IN_TURN}, add it", adding_to_no_proxy(environment(node), link.address.host))],
    )


def _to_a_member_that_is_away(cluster: Cluster, link: Link) -> bool:
    """Its peers cannot connect to it either, and that is the finding."""
    entry = entry_at(cluster, link)
    peers = links_to(cluster, entry) if entry and not link.server and not link.connects else []
    return bool(peers) and not any(peer.connects for peer in peers)


def _unreachable(cluster: Cluster, link: Link) -> Finding:
    finding = _failure(cluster, link, UNREACHABLE, "The API server can make no new connection to this etcd.")
    if link.server or not link.is_closed or link.host in down_servers(cluster):
        return finding
    cause = f"{link.address} closes the connection: it rejects the API server's certificate, or speaks gRPC alone."
    fix = "Add etcd's hosts to the play, or look for `rejected connection` in etcd's log."
    return replace(finding, severity=UNKNOWN, cause=cause, fix=fix, leaves_unchecked=(link.kind,))


def _of_one_store(cluster: Cluster, node: Node, links: list[Link]) -> Iterator[Finding | PathStatus | OutOfScope]:
    failing = []
    for link in links:
        if finding := _through_a_proxy(cluster, link):
            yield finding
            yield OutOfScope(link.url, "The API server connects through a proxy.", [link.host], link.kind)
        elif link.is_closed and link.server and "listen-client-http-urls" in link.server.settings:
            yield OutOfScope(link.url, "It speaks gRPC alone, which was not tried.", [link.host], link.kind)
        else:
            yield _status(link)
            if not link.reach.works and not _to_a_member_that_is_away(cluster, link):
                failing.append(link)
    etcd = cluster_for(cluster, links[0].store)
    if etcd and any(is_wrong(cluster, link) for link in failing):
        yield _wrong_servers(cluster, node, links, etcd)
    for link in failing:
        if link.is_accepted:
            yield _failure(cluster, link, UNHEALTHY, "The API server cannot use it.")
        elif not is_wrong(cluster, link):
            yield _unreachable(cluster, link)


@rule(UNREACHABLE, SERVERS, UNHEALTHY, "proxy-variable")
def api_servers_reach_etcd(cluster: Cluster) -> Iterator[Finding | PathStatus | OutOfScope]:
    stores: dict[tuple[str, str], list[Link]] = {}
    for link in api_server_links(cluster):
        stores.setdefault((link.host, link.store), []).append(link)
    for (host, _), links in stores.items():
        yield from _of_one_store(cluster, cluster.nodes[host], links)


def _away(cluster: Cluster, finding: Finding, entry: Member) -> Finding:
    """Nothing answers for a member that no examined host runs."""
    if host := examined_host(cluster, entry):
        cause = f"etcd lists the member {name_of(entry)}, and {host} has neither its process nor a manifest for it."
        fix = f"Put etcd's manifest back on {host}. If that node is to leave the cluster, run `kubeadm reset` there."
        return replace(finding, cause=cause, fix=fix, follows_from="component-missing")
    node, host = node_of(cluster, entry), silent_host(cluster, entry)
    delete = f"run `kubectl delete node {node}`" if node else "take it out of the inventory"
    fix = f"Bring that host and its etcd back. If it is gone for good, {delete}. Then repair can remove its member."
    # The operator knows that the host is away, and the rest of the cluster works without it.
    is_known = entry["learner"] or (host and accepts(cluster, host, node or host))
    follows_from = finding.follows_from or ("node-unreachable" if host else None)
    return replace(finding, severity=WARNING if is_known else finding.severity, fix=fix, follows_from=follows_from)


def _peer_failure(cluster: Cluster, link: Link, entry: Member) -> Finding:
    if link.is_to_itself:
        finding = _failure(cluster, link, PEER_UNREACHABLE, "The next member to join would meet the same.")
        return replace(finding, severity=WARNING) if link.reach.checked else finding
    effect = f"These hosts' etcd can make no new connection to the member {name_of(entry)}."
    finding = _failure(cluster, link, PEER_UNREACHABLE, effect)
    return finding if link.server or link.connects or not link.reach.checked else _away(cluster, finding, entry)


@rule(PEER_UNREACHABLE)
def members_reach_each_other(cluster: Cluster) -> Iterator[Finding | PathStatus]:
    told = {*dead_entries(cluster), *stale_entries(cluster)}
    for link in peer_links(cluster):
        etcd = cluster_of(cluster, link.client) if link.client else None
        # A member never connects to itself. In a cluster of one, that stands in for the next to join.
        if not link.entry or not etcd or (link.is_to_itself and len(etcd.entries) > 1):
            continue
        yield _status(link)
        if not link.reach.works and link.entry["id"] not in told:
            yield _peer_failure(cluster, link, link.entry)


def _not_read(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for host in cluster.context.hosts:
        reading, node = cluster.reading(host, READING), cluster.nodes.get(host)
        if reading is None and node and node.is_control_plane:
            yield from (OutOfScope("etcd", "The snapshot has nothing about etcd.", [host], kind) for kind in _BOTH)
        elif reading and "error" in reading and "files" in (cluster.reading(host, "survey") or {}):
            cause = f"etcd could not be examined on these hosts: {reading['error']}"
            yield Finding(UNREACHABLE, UNKNOWN, "etcd", cause, "Run again.", [host], leaves_unchecked=_BOTH)
    for instance in instances(cluster):
        if instance.runs and "membership" not in instance.reading:
            yield Finding(
                PEER_UNREACHABLE,
                UNKNOWN,
                instance.unit or "etcd",
                f"etcd runs on these hosts, and gives no member list: {instance.reading.get('error', 'no answer')}",
                f"Run again if it has just started, and else read {logs_of(instance)}.",
                [instance.host],
                follows_from=why_silent(cluster, instance),
                leaves_unchecked=(PathKind.ETCD_PEERS,),
            )


def _left_out(cluster: Cluster) -> Iterator[OutOfScope]:
    if not cluster.control_plane:
        yield OutOfScope("etcd", "The run had no control-plane node.", kind=PathKind.ETCD)
    elif absent := [node.name for node in absent_nodes(cluster) if node.control_plane]:
        yield OutOfScope("etcd", "These control-plane nodes were not examined.", absent, PathKind.ETCD)
    for node in cluster.control_plane:
        client = surveys(cluster).get(node.name, {}).get("api_server")
        for url in (url for urls in client["servers"].values() for url in urls) if client else ():
            if not is_tried(node, url):
                yield OutOfScope(url, "Only https with --etcd-cafile is tried.", [node.name], PathKind.ETCD)
    kind = PathKind.ETCD_PEERS
    was_asked = all(cluster.reading(node.name, READING) is not None for node in cluster.control_plane)
    if was_asked and not instances(cluster):
        yield OutOfScope("etcd's members", "No host of the run has the cluster's etcd.", kind=kind)
    for etcd in etcd_clusters(cluster):
        known = {*etcd.instances, *dead_entries(cluster)}
        if names := [name_of(entry) for entry in etcd.entries if entry["id"] not in known]:
            yield OutOfScope("etcd's members", f"The run did not examine the hosts of {some(names)}.", kind=kind)
        if any(not url.startswith("https://") for entry in etcd.entries for url in entry["peer_urls"]):
            yield OutOfScope("etcd's members", "Only peer URLs with https are tried.", kind=kind)


@rule(UNREACHABLE, PEER_UNREACHABLE)
def etcd_was_examined(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    yield from _not_read(cluster)
    yield from _left_out(cluster)
