"""etcd's processes, its member list and its quorum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from ....module_utils._etcd_client import Member
from ..._base.text import some
from ..._cluster.cluster import Cluster
from ..._cluster.servers import down_servers, lost_addresses
from ..finding import ERROR, UNKNOWN, WARNING, Finding, rule
from . import by_hand
from .diagnosis import (
    MOVED,
    NO_QUORUM,
    STOPPED,
    UNHEALTHY,
    explained_by,
    logs_of,
)
from .links import api_server_links, links_to, peer_links
from .members import (
    EtcdCluster,
    Instance,
    cluster_of,
    etcd_clusters,
    instances,
    name_of,
    subject_of,
)
from .membership import (
    dead_entries,
    has_a_majority,
    lacks_quorum,
    stale_entries,
    unreached_voters,
)
from .repair import RemoveMember, SetPeerUrls, StartService
from .stores import clusters_in_use

DEAD, STALE, SPLIT = "etcd-member-dead", "etcd-peer-url", "etcd-split"


@rule(STOPPED)
def etcd_runs(cluster: Cluster) -> Iterator[Finding]:
    """An API server that has lost its etcd still answers a probe, and fails every request for an object."""
    stopped = [instance for instance in instances(cluster) if not instance.runs]
    removed = {instance.host: instance for instance in stopped if _was_removed(cluster, instance)}
    for instance in removed.values():
        cause = "etcd does not run on these hosts, and cannot: the other members no longer list it."
        fix = "Join each host again with an empty data directory, by your installer's own way to add an etcd member."
        yield Finding(STOPPED, ERROR, instance.unit or "etcd", cause, fix, [instance.host])
    for node in cluster.control_plane:
        explained = node.name in (*down_servers(cluster), *lost_addresses(cluster), *removed)
        if explained or "etcd" in node.not_running or node.process("etcd") or not node.process("apiserver"):
            continue
        if any(manifest.name == "etcd" for manifest in node.manifests.values()):
            cause = "etcd should run on these nodes and does not, so their API servers cannot serve."
            fix = "Read why it exits: `crictl logs $(crictl ps -a -q -l --name etcd)`."
            yield Finding(STOPPED, ERROR, "etcd", cause, fix, [node.name])
    for instance in stopped:
        is_stacked = instance.is_static_pod and any(node.name == instance.host for node in cluster.control_plane)
        excused = "etcd" in cluster.snapshot.hosts.get(instance.host, {}).get("not_running", ())
        if not (is_stacked or excused or instance in removed.values()):
            yield _stopped(cluster, instance)


def _was_removed(cluster: Cluster, instance: Instance) -> bool:
    alike = [etcd for etcd in etcd_clusters(cluster) if etcd.has_quorum and etcd.running[0].unit == instance.unit]
    return bool(alike) and not cluster_of(cluster, instance)


def _stopped(cluster: Cluster, instance: Instance) -> Finding:
    unit = instance.unit
    return Finding(
        STOPPED,
        ERROR,
        unit or "etcd",
        f"{instance.reading['source']} sets up an etcd member on these hosts, and it does not run.",
        f"Read why it stopped, in {logs_of(instance)}{', and start it' if unit else ''}.",
        [instance.host],
        remedies=[StartService(instance)] if unit else [],
        # Someone may have stopped it on purpose.
        opt_in=True,
        follows_from=MOVED if instance.host in lost_addresses(cluster) else None,
        steps=by_hand.start(unit) if unit else (),
    )


def _dead(cluster: Cluster, etcd: EtcdCluster, entry: Member) -> Finding:
    effect = (
        "It has no vote, but no other learner can be added, so a join is refused unless this one is under way."
        if entry["learner"]
        else "It still counts towards the quorum, and the next member is refused, so a control-plane join fails."
    )
    return Finding(
        DEAD,
        WARNING if entry["learner"] else ERROR,
        subject_of(entry),
        f"etcd lists this member, but no other can connect to it and no node has it. {effect}",
        "If its host is gone for good, remove it from the member list.",
        found=",".join(entry["peer_urls"]),
        remedies=[RemoveMember(etcd, entry["id"])],
        opt_in=True,
        steps=by_hand.change_entry(cluster, etcd, "remove the member", "remove", entry["id"]),
    )


def _stale(cluster: Cluster, etcd: EtcdCluster, entry: Member, instance: Instance) -> Finding:
    remedy = SetPeerUrls(etcd, entry["id"])
    urls = ",".join(remedy.urls)
    finding = Finding(
        STALE,
        ERROR,
        subject_of(entry),
        "etcd's member list has a peer URL at which this member does not listen. Its peers and any new member cannot "
        "connect to it, so a control-plane join fails.",
        "Give it the URL that is in its --initial-advertise-peer-urls.",
        [instance.host],
        expected=urls,
        found=",".join(entry["peer_urls"]),
        remedies=[remedy],
        opt_in=True,
        steps=by_hand.change_entry(cluster, etcd, "correct the URL", "update", entry["id"], f"--peer-urls={urls}"),
    )
    if instance.host in lost_addresses(cluster):
        fix = "The steps for node-address-changed correct it."
        return replace(finding, fix=fix, remedies=(), steps=(), caused_by=[MOVED])
    return finding


@rule(DEAD, STALE)
def members_are_the_hosts(cluster: Cluster) -> Iterator[Finding]:
    for etcd in etcd_clusters(cluster):
        for entry in etcd.entries:
            if entry["id"] in dead_entries(cluster):
                yield _dead(cluster, etcd, entry)
            elif instance := stale_entries(cluster).get(entry["id"]):
                yield _stale(cluster, etcd, entry, instance)


def _no_quorum(cluster: Cluster, etcd: EtcdCluster) -> Finding:
    subject, hosts = etcd.running[0].unit or "etcd", [instance.host for instance in etcd.running]
    if has_a_majority(cluster, etcd):
        cause = "etcd's members reach each other, and have no leader. An election may be under way."
        fix = f"Run again in a moment. If it stays so, read {logs_of(etcd.running[0])}."
        return Finding(NO_QUORUM, UNKNOWN, subject, cause, fix, hosts)
    missing, voters = unreached_voters(cluster, etcd), len(etcd.voters)
    causes = {explained_by(cluster, link) for entry in missing for link in links_to(cluster, entry)}
    return Finding(
        NO_QUORUM,
        ERROR,
        subject,
        f"etcd needs {voters // 2 + 1} of its {voters} voting members and cannot reach "
        f"{some(sorted(map(name_of, missing)))}, so it neither reads nor writes for the API servers.",
        "Bring enough of them back, at the addresses that they had. If they are lost for good, copy a remaining "
        "member's data directory, and restore the cluster from a snapshot as etcd's guide to disaster recovery says.",
        hosts,
        # A stopped member is no news of the quorum, but a fault that one repair ends everywhere is the whole story.
        follows_from=next((cause for cause in (MOVED, "ca-expired", "certificate-expired") if cause in causes), None),
    )


def _alarms(cluster: Cluster, etcd: EtcdCluster) -> Iterator[Finding]:
    statuses = (instance.reading.get("status") for instance in etcd.running)
    alarms = {alarm for status in statuses if status for alarm in status["alarms"]}
    subject, hosts = etcd.running[0].unit or "etcd", [instance.host for instance in etcd.running]
    if "CORRUPT" in alarms:
        cause = "etcd has found that its members' data differ, and serves nothing."
        fix = "Replace the member that `etcdctl alarm list` names, as etcd's guide to data corruption says."
        yield Finding(UNHEALTHY, ERROR, subject, cause, fix, hosts, found="CORRUPT")
    if "NOSPACE" in alarms:
        cause = "etcd's database has reached its quota, so it refuses every write."
        fix = "Free the space that old revisions take. If the alarm comes back, raise --quota-backend-bytes."
        steps = by_hand.free_space(cluster, etcd)
        yield Finding(UNHEALTHY, ERROR, subject, cause, fix, hosts, found="NOSPACE", steps=steps)


@rule(NO_QUORUM, UNHEALTHY)
def etcd_has_a_quorum(cluster: Cluster) -> Iterator[Finding]:
    for etcd in etcd_clusters(cluster):
        if lacks_quorum(cluster, etcd):
            yield _no_quorum(cluster, etcd)
        yield from _alarms(cluster, etcd)


@rule(SPLIT)
def etcd_is_one_cluster(cluster: Cluster) -> Iterator[Finding]:
    stores = dict.fromkeys(link.store for link in api_server_links(cluster))
    pairs = {frozenset(pair) for store in stores for pair in combinations(clusters_in_use(cluster, store), 2)}
    for link in peer_links(cluster):
        if link.client and link.server and link.connects:
            pairs.add(frozenset(filter(None, (cluster_of(cluster, link.client), cluster_of(cluster, link.server)))))
    by_size = sorted(etcd_clusters(cluster), key=lambda etcd: len(etcd.entries))
    for smaller, larger in combinations(by_size, 2):
        if frozenset((smaller, larger)) not in pairs:
            continue
        others = some([instance.host for instance in larger.running])
        yield Finding(
            SPLIT,
            ERROR,
            smaller.running[0].unit or "etcd",
            f"The etcd on these hosts is of another cluster than that on {others}, so each holds other objects. "
            "That happens when a member starts with an empty data directory and itself alone in --initial-cluster.",
            "Save a snapshot of both, and see which has the cluster's objects. Stop the API servers that use the "
            "other, and join its hosts again as new members.",
            [instance.host for instance in smaller.running],
            expected=larger.id,
            found=smaller.id,
        )
