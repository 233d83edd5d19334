"""Point an API server at etcd, start a member, and correct the member list."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....module_utils._etcd_client import Member
from ..._base.text import some
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import editing, in_file
from ..._cluster.node import Node
from ..._cluster.servers import accepts, down_servers
from ..._formats.manifest import set_flag
from ..._repair.model import Action, Phase, Reload, Remedy, Step, Touches
from .links import api_server_links, has_no_etcd
from .members import EtcdCluster, Instance, addresses_of, cluster_of, name_of, subject_of
from .membership import dead_entries, stale_entries
from .steps import action, save_data

SERVERS = "etcd-servers"


def _is_ready(node: Node) -> list[Action]:
    credential = node.survey["kubeconfigs"].get("kubelet")
    servers = [node.own_server.url] if node.own_server else []
    return [{"op": "reaches", "server": server, "path": "/readyz", "credential": credential} for server in servers]


def _wake_kubelet(node: Node) -> list[Action]:
    """A kubelet waits up to five minutes to start a container that has crashed often, unless it is new itself."""
    return [{"op": "restart_service", "unit": "kubelet"}] if node.process("kubelet") else []


def _is_cut_off(cluster: Cluster, node: Node) -> bool:
    kubelet = node.clients.get("kubelet")
    return not (kubelet and cluster.reach(node.name, kubelet.address).works)


def await_api_servers(cluster: Cluster, instance: Instance) -> list[Step]:
    """For those that had no etcd until this member was repaired. They come after every member's own step."""
    etcd, steps = cluster_of(cluster, instance), []
    members = etcd.instances.values() if etcd else [instance]
    for host in dict.fromkeys(link.host for link in api_server_links(cluster) if link.server in members):
        node = cluster.nodes[host]
        if has_no_etcd(cluster, host) and (node.process("apiserver") or node.process("kubelet")):
            actions = _wake_kubelet(node) if host in down_servers(cluster) else []
            reload = Reload([], actions, _is_ready(node), "kubelet" if actions else None)
            title = "See the API server come back with etcd"
            steps.append(Step(Phase.WIDEN, host, title, "kube-apiserver", reload=reload, together=True))
    return steps


@dataclass(frozen=True)
class StartService(Remedy):
    instance: Instance
    touches = Touches.PROCESS

    def steps(self, cluster: Cluster) -> list[Step]:
        instance, unit = self.instance, self.instance.unit or ""
        start = {"op": "restart_service", "unit": unit, "verb": "start"}
        reload = Reload([action("etcd_has_data", instance)], [start], [action("etcd_has_quorum", instance)], unit)
        # systemd waits for a member to be ready, which takes a quorum, so those that are stopped start at once.
        step = Step(Phase.ROUTE, instance.host, "Start etcd", unit, reload=reload, together=True)
        return [step, *await_api_servers(cluster, instance)]


@dataclass(frozen=True)
class SetServers(Remedy):
    """--etcd-servers, on one node."""

    host: str
    urls: tuple[str, ...]

    def _others(self, cluster: Cluster) -> list[Node]:
        unable = {self.host, *down_servers(cluster)}
        others = (node for node in cluster.control_plane if node.advertised and node.name not in unable)
        return [node for node in others if not has_no_etcd(cluster, node.name)]

    def obstacle(self, cluster: Cluster) -> str | None:
        if has_no_etcd(cluster, self.host) or self._others(cluster) or cluster.settings.force:
            return None
        return "the only API server that works would restart. To go on all the same, add -e apiwire_force=true"

    def steps(self, cluster: Cluster) -> list[Step]:
        node, value = cluster.nodes[self.host], ",".join(self.urls)
        path, old = node.api_server_manifest or "", node.api_server_flags[SERVERS]
        is_down = has_no_etcd(cluster, node.name)
        checks: list[Action] = [{"op": "api_server_reaches_etcd", "urls": list(self.urls)}]
        if not is_down:
            credential = node.survey["kubeconfigs"].get("kubelet")
            servers = [other.advertised.url for other in self._others(cluster) if other.advertised]
            checks += [{"op": "reaches", "server": url, "path": "/readyz", "credential": credential} for url in servers]
        reload = unload = Reload(checks)
        if "kubelet" not in node.not_running:
            # A kubelet that has never reached the API replaces no static pod, but a new one starts what is written.
            actions = _wake_kubelet(node) if node.name in down_servers(cluster) and _is_cut_off(cluster, node) else []
            runs: list[Action] = [{"op": "is_running", "process": "kubelet"}]
            new_runs, old_runs = ({"op": "api_server_runs", "flag": SERVERS, "value": urls} for urls in (value, old))
            reload = Reload([*runs, *checks], actions, [new_runs], "kube-apiserver")
            unload = Reload(runs, [], [old_runs], "kube-apiserver")
        rewrite = editing(lambda text: set_flag(text, path, SERVERS, value))
        title = "Point the API server at etcd's members"
        step = Step(Phase.EXTENSIONS, node.name, title, path, old, value)
        step = replace(step, edit_target=in_file(node, path), rewrite=rewrite, reload=reload, unload=unload)
        if is_down:
            why = f"the API server on {node.name} would go back to {old}, where there is no etcd"
            step = replace(step, phase=Phase.WIDEN, restore=False, remember={"refuse": why})
        return [step]


def changer(cluster: Cluster, etcd: EtcdCluster) -> Instance | None:
    """The member that is asked to change the list. A learner would refuse, and a stale one may be cut off."""
    voters = (etcd.instances.get(entry["id"]) for entry in etcd.voters)
    able = [instance for instance in voters if instance and "status" in instance.reading and instance.has_quorum]
    return min(able, key=lambda instance: instance in stale_entries(cluster).values(), default=None)


@dataclass(frozen=True)
class _ChangeEntry(Remedy):
    etcd: EtcdCluster
    member: str
    touches = Touches.PROCESS

    @property
    def entry(self) -> Member:
        return next(entry for entry in self.etcd.entries if entry["id"] == self.member)

    def obstacle(self, cluster: Cluster) -> str | None:
        if not self.etcd.has_quorum:
            return "etcd has no quorum, so its member list cannot be changed"
        if not changer(cluster, self.etcd):
            return "no voting member of the run answers on its JSON gateway"
        return None

    def _steps(
        self, cluster: Cluster, title: str, urls: list[str] | None, checks: list[Action], why: str
    ) -> list[Step]:
        """`why` the old entry must not come back."""
        if not (via := changer(cluster, self.etcd)):
            return []
        quorum = action("etcd_has_quorum", via)
        proofs = [action("etcd_lists", via, member=self.member, peer_urls=urls), quorum]
        change = Step(
            Phase.RECORD,
            via.host,
            title,
            subject_of(self.entry),
            before=",".join(self.entry["peer_urls"]),
            after=",".join(urls) if urls else None,
            edit_target=self.etcd.target(via, self.entry),
            rewrite=lambda _: [{"value": urls}],
            reload=Reload([quorum, *checks], proofs=proofs),
            unload=Reload([quorum], proofs=[quorum]),
            restore=False,
            remember={"refuse": why},
        )
        return [save_data(cluster, via, Phase.RECORD), change]


@dataclass(frozen=True)
class RemoveMember(_ChangeEntry):
    def steps(self, cluster: Cluster) -> list[Step]:
        # It may have come back since it was examined.
        checks: list[Action] = [{"op": "etcd_peer_is_gone", "urls": self.entry["peer_urls"]}]
        why = f"{subject_of(self.entry)} was removed, and etcd never takes a member back. Join its host again"
        return self._steps(cluster, "Remove a dead member from etcd", None, checks, why)


@dataclass(frozen=True)
class SetPeerUrls(_ChangeEntry):
    @property
    def urls(self) -> list[str]:
        return sorted(self.etcd.instances[self.member].urls("initial-advertise-peer-urls"))

    def obstacle(self, cluster: Cluster) -> str | None:
        chain = self.etcd.instances[self.member].bundle("peer-cert-file")
        for address in addresses_of(self.urls):
            if chain and not chain[0].covers(address.host):
                return f"its peer certificate is not valid for {address.host}. Have it issued again with that SAN"
        known = {*self.etcd.instances, *dead_entries(cluster)}
        names = [name_of(entry) for entry in self.etcd.voters if entry["id"] not in known]
        if unchecked := [name for name in names if not accepts(cluster, name)]:
            return (
                f"the new URL cannot be tried from {some(unchecked)}. Add their hosts to the play, "
                f"or set -e apiwire_accept_unchecked={','.join(unchecked)}"
            )
        return super().obstacle(cluster)

    def steps(self, cluster: Cluster) -> list[Step]:
        title, moved = f"Check that {some(self.urls)} verifies in full", self.etcd.instances[self.member]
        certificate = "".join(certificate.pem for certificate in moved.bundle("peer-cert-file")[:1])
        gates = [
            Step(Phase.GATE, instance.host, title, subject_of(self.entry), reload=Reload([check]), together=True)
            for instance in self.etcd.running
            for check in [action("etcd_reaches_peer", instance, urls=self.urls, certificate=certificate)]
        ]
        why = f"{subject_of(self.entry)} would go back to {some(self.entry['peer_urls'])}, where it does not listen"
        return [*gates, *self._steps(cluster, "Correct a peer URL in etcd's member list", self.urls, [], why)]
