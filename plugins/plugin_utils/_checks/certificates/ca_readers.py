"""Who has read a CA once and keeps it: the processes on the nodes, and pods.

No process tells which CA it holds. That a file is younger than its reader proves nothing either, since an installer
touches files on every run. So a reader counts as behind only on further evidence that the CA in that file is another.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from ....module_utils._authorities import Replacement
from ....module_utils._probe import ProbeAttempt
from ....module_utils._root_ca import ROOT_CA, EarlierWorkload, EarlierWorkloads
from ..._base.rounds import CONTROLLER
from ..._base.x509 import Certificate, trusted
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._cluster.requests import Request, query
from ..etcd import members as etcd
from ..kube_proxy.collect import KUBE_PROXY
from ..processes.collect import CLIENTS
from . import pki
from .authorities import (
    READING,
    Authority,
    Holder,
    authorities,
    authority_path,
    best_of,
    bundle_in,
    holder_at,
    reading,
    server_hosts,
)
from .repair_expiry import Container, mounting_containers

ROOT_CA_SUBJECT = f"ConfigMap/kube-system/{ROOT_CA}"
_ROOT_CA, _WORKLOADS = "root-ca", "earlier workloads"
# They watch the files of their other CA flags, such as --client-ca-file, and load them again by themselves.
_READ_ONCE = {"apiserver": ("etcd-cafile", "kubelet-certificate-authority"), "controller-manager": ("root-ca-file",)}


@dataclass(frozen=True, eq=False)
class Reader:
    host: str
    name: str
    # None if it does not run.
    started: float | None
    holders: tuple[Holder, ...]
    # Set for an etcd member, and for a static pod's container such as kube-vip's.
    member: etcd.Instance | None = None
    container: Container | None = None


def collect(cluster: Cluster) -> Iterator[Request]:
    for host in cluster.context.hosts:
        yield Request(host, READING, {"op": "authorities"}, optional=True)
    path = f"/api/v1/namespaces/kube-system/configmaps/{ROOT_CA}"
    yield replace(query(_ROOT_CA, path, [["data", "ca.crt"]], public=True), optional=True)
    # Before any has answered, this is the node that is asked for the API's objects.
    first = next((host for host, role in cluster.context.hosts.items() if role != "worker"), None)
    via = cluster.snapshot.api.get("via") or (None if cluster.snapshot.readings else first)
    if via and via != CONTROLLER:
        yield Request(via, _WORKLOADS, {"op": "earlier_workloads"}, optional=True)


def _holders(cluster: Cluster, host: str, paths: list[str | None]) -> tuple[Holder, ...]:
    return tuple(dict.fromkeys(filter(None, (holder_at(cluster, host, path) for path in paths))))


def _on_node(cluster: Cluster, node: Node) -> Iterator[Reader]:
    kubeconfigs = [leaf for leaf in pki.leaves(cluster)[node.name] if leaf.embedded]
    for container in mounting_containers(node, kubeconfigs) if kubeconfigs else ():
        started = None if container.age is None else node.survey["time"] - container.age
        holders = _holders(cluster, node.name, [leaf.path for leaf in container.leaves])
        yield Reader(node.name, container.container, started, holders, container=container)
    for name in (*CLIENTS, "apiserver"):
        process, client = node.process(name), node.clients.get(name)
        flags = node.api_server_flags if name == "apiserver" else process["flags"] if process else {}
        paths = [*map(flags.get, _READ_ONCE.get(name, ())), authority_path(client) if client else None]
        if name not in node.not_running and (holders := _holders(cluster, node.name, paths)):
            yield Reader(node.name, name, process["started"] if process else None, holders)


@derived
def readers(cluster: Cluster) -> list[Reader]:
    found = [reader for node in cluster.nodes.values() for reader in _on_node(cluster, node)]
    for member in etcd.instances(cluster):
        holders = _holders(cluster, member.host, [member.settings.get(flag) for flag in etcd.AUTHORITIES])
        found.append(Reader(member.host, member.unit or "etcd", member.reading["started"], holders, member))
    return found


def managers(cluster: Cluster) -> list[Reader]:
    """The first holder of each is what it gives to pods."""
    return [reader for reader in readers(cluster) if reader.name == "controller-manager"]


@derived
def published(cluster: Cluster) -> tuple[Certificate, ...] | None:
    """What pods are given. None if kube-root-ca.crt is absent or was not read."""
    configmap = cluster.object(_ROOT_CA)
    return None if configmap is None else bundle_in((configmap.get("data") or {}).get("ca.crt"))


@derived
def behind(cluster: Cluster) -> dict[Authority, Certificate]:
    """The CAs of which pods are given an older certificate than the control plane has, each with that one."""
    older = {}
    for authority in authorities(cluster).values():
        on_servers = (ca for holder, ca in authority.held.items() if holder.place in server_hosts(cluster))
        given = best_of(published(cluster) or (), authority.identity)
        if given and any(ca.not_after > given.not_after for ca in on_servers):
            older[authority] = given
    return older


def _is_refusal(attempt: ProbeAttempt) -> bool:
    """In TLS 1.3 a client's handshake ends before the server has judged it, and a reset can overtake the alert."""
    is_alert = attempt.get("detail", "").endswith(("_ALERT_BAD_CERTIFICATE", "_ALERT_CERTIFICATE_EXPIRED"))
    return is_alert or (attempt["stage"] == "http" and attempt.get("reason") != "timeout")


@derived
def _accepting_api_servers(cluster: Cluster) -> list[tuple[Certificate, ...]]:
    """The certificates of the members that have answered some API server's new connection."""
    clients = (survey["api_server"] for survey in etcd.surveys(cluster).values() if "api_server" in survey)
    attempts = (attempt for client in clients for probe in client["probes"].values() for attempt in probe["attempts"])
    return [bundle_in(attempt.get("certificate")) for attempt in attempts if "status" in attempt]


def _refuses_itself(cluster: Cluster, member: etcd.Instance) -> bool:
    """It turns down its own certificate, which is in date and which the CA in its file accepts."""
    own = member.bundle("client-cert-file") or member.bundle("cert-file")
    anchors = [ca for ca in member.bundle("trusted-ca-file") if ca.valid_at(pki.clock(cluster))]
    if not own or pki.is_out_of_date(cluster, own[0]) or not trusted(own[0], anchors, own[1:]):
        return False
    health = member.reading.get("health")
    is_refused = any(map(_is_refusal, health["attempts"])) if health else False
    # A member may have a certificate that is for a server alone.
    return is_refused and member.bundle("cert-file")[:1] not in _accepting_api_servers(cluster)


def _is_older(reader: Reader, holder: Holder) -> bool:
    return reader.started is not None and reader.started < holder.changed - 1


@derived
def refusing(cluster: Cluster) -> list[Reader]:
    """The etcd members that are older than their CA's file, and behave as if the CA had expired."""
    members = (reader for reader in readers(cluster) if reader.member and _refuses_itself(cluster, reader.member))
    return [reader for reader in members if any(_is_older(reader, holder) for holder in reader.holders)]


def replacements(cluster: Cluster, host: str, authority: Authority) -> list[Replacement]:
    """From the host's journal."""
    taken = reading(cluster, host)
    return [entry for entry in taken["replacements"] if entry["authority"] == authority.identity] if taken else []


def replaced_since(cluster: Cluster, reader: Reader, holder: Holder, authority: Authority) -> float | None:
    """When the certificate ends that a run has replaced in this file since the reader started."""
    ends = (
        entry["expires"]
        for entry in replacements(cluster, reader.host, authority)
        if holder_at(cluster, reader.host, entry["path"]) is holder and entry["at"] > (reader.started or entry["at"])
    )
    return min((end for end in ends if end < authority.held[holder].not_after), default=None)


def _holds_an_older(cluster: Cluster, reader: Reader, holder: Holder, authority: Authority) -> bool:
    on_disk = authority.held.get(holder)
    if not on_disk or reader.started is None or not _is_older(reader, holder):
        return False
    given = behind(cluster).get(authority)
    return (
        # The certificate did not exist yet.
        reader.started < on_disk.not_before
        or replaced_since(cluster, reader, holder, authority) is not None
        # A renewal of this CA is seen to be unfinished.
        or bool(given and given.not_after < on_disk.not_after)
        or any(other in authority.held for member in refusing(cluster) for other in member.holders)
    )


@derived
def stale_readers(cluster: Cluster) -> dict[Authority, list[Reader]]:
    by_authority = {
        authority: [
            reader
            for reader in readers(cluster)
            if any(_holds_an_older(cluster, reader, holder, authority) for holder in reader.holders)
        ]
        for authority in authorities(cluster).values()
    }
    return {authority: stale for authority, stale in by_authority.items() if stale}


def held_until(cluster: Cluster, authority: Authority) -> float | None:
    """When the certificate ends that its stale readers hold, if anything shows that."""
    if any(reader in refusing(cluster) for reader in stale_readers(cluster)[authority]):
        return None
    ends = [
        replaced_since(cluster, reader, holder, authority)
        for reader in stale_readers(cluster)[authority]
        for holder in reader.holders
        if holder in authority.held
    ]
    given = behind(cluster).get(authority)
    return min(filter(None, [*ends, given.not_after if given else None]), default=None)


@derived
def pods_authority(cluster: Cluster) -> tuple[Authority, Certificate] | None:
    """The CA by which pods know the API servers, and the certificate of it that they are given."""
    served = pki.server_certificates(cluster)
    for authority in authorities(cluster).values():
        given = best_of(published(cluster) or (), authority.identity)
        if given and any(trusted(leaf, [given], cluster.intermediates) for leaf in served):
            return authority, given
    return None


def workloads_reading(cluster: Cluster) -> dict[str, object] | None:
    return cluster.reading(cluster.snapshot.api.get("via", ""), _WORKLOADS)


@derived
def former_end(cluster: Cluster) -> float | None:
    """When the certificate ends that pods were given before the present one, if anything remembers it."""
    if not (found := pods_authority(cluster)):
        return None
    authority, given = found
    entries = [entry for host in server_hosts(cluster) for entry in replacements(cluster, host, authority)]
    if entries := [entry for entry in entries if entry["expires"] < given.not_after]:
        return max(entries, key=lambda entry: entry["at"])["expires"]
    kept = bundle_in(cast(EarlierWorkloads, workloads_reading(cluster) or {}).get("client_ca"))
    ends = (ca.not_after for ca in kept if ca.identity == authority.identity)
    return min((end for end in ends if end < given.not_after), default=None)


def pods_held_until(cluster: Cluster) -> float | None:
    """When the certificate ends that the pods from before a renewal hold."""
    return min((given.not_after for given in behind(cluster).values()), default=former_end(cluster))


@derived
def stale_workloads(cluster: Cluster) -> list[EarlierWorkload]:
    """Those that started before pods were given the present certificate."""
    if not (found := pods_authority(cluster)) or behind(cluster):
        return []
    earlier = cast(EarlierWorkloads, workloads_reading(cluster) or {}).get("workloads", [])
    return [workload for workload in earlier if former_end(cluster) or workload["started"] < found[1].not_before]


def is_kube_proxy(workload: EarlierWorkload) -> bool:
    return (workload["kind"], workload["namespace"], workload["name"]) == ("DaemonSet", "kube-system", KUBE_PROXY)


def proxy_pods(cluster: Cluster) -> list[str]:
    """The hosts whose kube-proxy takes its CA from kube-root-ca.crt."""
    nodes = (node for node in cluster.nodes.values() if KUBE_PROXY not in (*node.clients, *node.not_running))
    return [node.name for node in nodes if node.process(KUBE_PROXY)]


@derived
def stale_proxies(cluster: Cluster) -> list[str]:
    names = {name for workload in stale_workloads(cluster) if is_kube_proxy(workload) for name in workload["nodes"]}
    return [host for host in proxy_pods(cluster) if behind(cluster) or cluster.nodes[host].node_name in names]
