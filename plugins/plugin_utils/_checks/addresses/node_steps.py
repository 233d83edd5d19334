"""The steps of a move on one node. The node's side is module_utils/_address_actions.py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ....module_utils._address_files import API_SERVER, COMPONENT, ETCD, KUBECONFIG, KUBELET, AddressFiles
from ....module_utils._addresses import addresses_in, replace_addresses
from ..._base.address import LOCALHOST, Address
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import EditTarget
from ..._cluster.moves import former_addresses
from ..._cluster.node import Node
from ..._repair.model import Action, Phase, Reload, Step
from ..etcd.members import Instance, cluster_of, instances, subject_of
from ..etcd.steps import action
from .collect import Change, etcd_on
from .obstacles import is_moving, is_outage

_CLIENTS = ("controller-manager", "scheduler")
_RESTART_KUBELET = ({"op": "reload_unit", "unit": "kubelet"}, {"op": "restart_service", "unit": "kubelet"})
KUBELET_CAN_RESTART = {"op": "kubelet_can_restart"}
# Requests end within the first. An API server would wait a minute for its watches, which clients open again elsewhere.
_GRACE, _NO_GRACE = 8, 2


@dataclass(frozen=True)
class Direction:
    """The moves as they are made, or as a rollback takes them back."""

    cluster: Cluster
    moves: Mapping[str, str]

    def back(self) -> Direction:
        return Direction(self.cluster, {new: old for old, new in self.moves.items()})

    def address(self, address: Address) -> Address:
        return Address(self.moves.get(address.host, address.host), address.port)

    def action(self, op: str, **more: object) -> Action:
        return {"op": op, "moves": dict(self.moves), **more}

    def stop(self, *processes: str, grace: int = _GRACE) -> Action:
        return self.action("stop_outdated", processes=list(processes), seconds=grace)

    def regain_quorum(self, instance: Instance) -> Action:
        how = {"updates": instance is instances(self.cluster)[0], "seconds": self.cluster.settings.step_timeout}
        return self.action("move_etcd_members", etcd=instance.data_dir, **how)

    def update_members(self, via: Instance, olds: Sequence[str]) -> list[Step]:
        """For an etcd that has its quorum."""
        etcd, steps = cluster_of(self.cluster, via), []
        for entry in etcd.entries if etcd else ():
            if etcd and addresses_in(before := ",".join(entry["peer_urls"]), olds):
                urls = sorted(replace_addresses(url, self.moves) for url in entry["peer_urls"])
                step = Step(
                    phase=Phase.ADDRESS,
                    place=via.host,
                    title="Give etcd's member its new address",
                    subject=subject_of(entry),
                    before=before,
                    after=",".join(urls),
                    edit_target=etcd.target(via, entry),
                    rewrite=lambda _, urls=urls: [{"value": urls}],  # type: ignore[misc]
                    reload=Reload(proofs=[action("etcd_lists", via, member=entry["id"], peer_urls=urls)]),
                )
                steps.append(step)
        return steps

    def etcd_proofs(self, etcd: Instance | None) -> list[Action]:
        return [self.action("none_is_outdated", processes=["etcd"]), action("etcd_has_quorum", etcd)] if etcd else []

    def api_server_proofs(self, node: Node) -> list[Action]:
        flag = "advertise-address" if node.advertised else "etcd-servers"
        value = replace_addresses(node.api_server_flags[flag], self.moves)
        return [
            self.action("none_is_outdated", processes=["apiserver"]),
            {"op": "api_server_runs", "flag": flag, "value": value},
            {"op": "serves", "server": node.survey["own_server"], "path": node.serving_path},
        ]

    def _server_of(self, node: Node, name: str) -> Address | None:
        """None if nothing shows that it will answer, as with a load balancer that may lack the new addresses."""
        if name not in node.clients or name in node.not_running:
            return None
        old = node.clients[name].address
        new, reach = self.address(old), self.cluster.reach(node.name, old)
        is_moved = any(host in self.moves or host in self.moves.values() for host in (old.host, *reach.addresses))
        return new if is_moved or new.host in LOCALHOST or new in self.cluster.api_servers or reach.works else None

    def client_proofs(self, node: Node, names: Sequence[str]) -> list[Action]:
        return [
            {"op": "has_loaded", "process": name, "server": server.url, "path": node.clients[name].path}
            for name in names
            if (server := self._server_of(node, name))
        ]

    def address_proofs(self, node: Node) -> list[Action]:
        """A kubelet with no --node-ip chooses its Node's address by itself."""
        server, given = self._server_of(node, "kubelet"), replace_addresses(",".join(node.node_ips), self.moves)
        way = {"server": server.url, "credential": node.clients["kubelet"].path} if server else {}
        addresses = addresses_in(given, set(self.moves.values())) if server else ()
        return [{"op": "node_has_address", "node": node.node_name, "address": address, **way} for address in addresses]

    def kubelet_proofs(self, node: Node) -> list[Action]:
        return [*self.client_proofs(node, ["kubelet"]), *self.address_proofs(node)]


class NodeSteps:
    """`change` is None for a node whose own address stays.

    The restarts follow the last edit, so those of a rollback go with the first.
    """

    def __init__(self, way: Direction, node: Node, change: Change | None, found: AddressFiles) -> None:
        self.way, self.cluster, self.node, self.change, self.found = way, way.cluster, node, change, found
        members = (instance for instance in etcd_on(self.cluster, node.name) if is_moving(self.cluster, instance))
        self.etcd = next(members, None) if change else None

    def edits(self, phase: Phase, *kinds: str) -> list[Step]:
        files = self.found["files"]
        return [self._edit(phase, path) for kind in kinds for path, file in files.items() if file["kind"] == kind]

    def _edit(self, phase: Phase, path: str) -> Step:
        file = self.found["files"][path]
        moves = {old: self.way.moves[old] for old in file["holds"]}
        return Step(
            phase=phase,
            place=self.node.name,
            title="Write the new address",
            subject=path,
            before="\n".join(moves),
            after="\n".join(moves.values()),
            edit_target=EditTarget(self.node.name, path, {"file": path}, [None], [file["digest"]]),
            rewrite=lambda _: [{"addresses": moves}],
        )

    def _step(self, phase: Phase, title: str, subject: str, reload: Reload) -> Step:
        return Step(phase, self.node.name, title, subject, reload=reload)

    @property
    def moves_control_plane(self) -> bool:
        """An API server whose own address stays may have been without etcd, or have the address of one that moves."""
        servers = self.node.api_server_flags.get("etcd-servers", "")
        loses_etcd = is_outage(self.cluster) or addresses_in(servers, {*self.way.moves, *self.way.moves.values()})
        return bool(self.node.own_server and (self.change or loses_etcd))

    def _restart_kubelet(self, phase: Phase, edits: list[Step]) -> Step:
        restart = Reload([KUBELET_CAN_RESTART], _RESTART_KUBELET, self.way.kubelet_proofs(self.node), "kubelet")
        if not edits and "kubelet" not in self.found["outdated"] and self.node.process("kubelet"):
            return self._step(phase, "See the kubelet work", "kubelet", Reload(proofs=restart.proofs))
        return self._step(phase, "Restart the kubelet", "kubelet", restart)

    def kubelet(self) -> list[Step]:
        """For a worker that moves, and any kubelet that has another node's address as its server or in NO_PROXY."""
        edits = self.edits(Phase.NODES, KUBELET, *([] if self.node.is_control_plane else [KUBECONFIG]))
        if not (edits or self.change):
            return []
        # A rollback takes the workers first, when there may be no API.
        proofs = [] if is_outage(self.cluster) else self.way.back().kubelet_proofs(self.node)
        unload = Reload([], _RESTART_KUBELET, proofs, "kubelet")
        return [*_unloading(edits, unload), self._restart_kubelet(Phase.NODES, edits)]

    def _start(self, way: Direction) -> list[Action]:
        """Only a new kubelet reads a manifest without the API, and starts at once a pod that has failed often."""
        unit = self.etcd.unit if self.etcd else None
        service = [way.action("restart_etcd_service", unit=unit)] if unit else []
        pods = ["apiserver", *_CLIENTS, *(["etcd"] if self.etcd and not unit else [])]
        stop = way.stop(*pods, grace=_NO_GRACE if self.change or is_outage(self.cluster) else _GRACE)
        # The old kubelet may have started one of them again.
        return [stop, *service, *_RESTART_KUBELET, stop]

    def _proofs(self, way: Direction) -> list[Action]:
        node = self.node
        return [*way.etcd_proofs(self.etcd), *way.api_server_proofs(node), *way.client_proofs(node, _CLIENTS)]

    def start_again(self, phase: Phase) -> list[Step]:
        """For a control plane that does not work as it is: write every file, and then start all that reads them."""
        edits = self.edits(phase, KUBELET, KUBECONFIG, COMPONENT, *([ETCD] if self.etcd else []), API_SERVER)
        runs = self.node.process("apiserver") and self.node.process("kubelet") and (not self.etcd or self.etcd.runs)
        if runs and not edits and not self.found["outdated"]:
            return []
        back = self.way.back()
        quorum = [back.regain_quorum(self.etcd)] if self.etcd and is_outage(self.cluster) else []
        proofs = [*self._proofs(back), *back.address_proofs(self.node)]
        unload = Reload([], [*self._start(back), *quorum], proofs, "the control plane")
        reload = Reload([KUBELET_CAN_RESTART], self._start(self.way), [], "the control plane")
        return [*_unloading(edits, unload), self._step(phase, "Start the control plane again", "control plane", reload)]

    def prove(self, phase: Phase) -> Step:
        proofs = [*self._proofs(self.way), *self.way.kubelet_proofs(self.node)]
        return self._step(phase, "See the control plane work", "control plane", Reload(proofs=proofs))

    def _stop_gently(self, checks: list[Action]) -> Reload:
        """The load balancer may have the node's old address or its new one."""
        drain: dict[str, object] = {}
        if own := self.node.advertised:
            hosts = {self.way.address(own).host, *former_addresses(self.cluster, self.node.name)} - {own.host}
            drain = {"server": own.url, "servers": [Address(host, own.port).url for host in sorted(hosts)]}
        return Reload([KUBELET_CAN_RESTART, *checks], [{"op": "stop_api_server", **drain}], [], "apiserver")

    def _replace_api_server(self, phase: Phase, checks: list[Action]) -> Iterator[Step]:
        back = self.way.back()
        for step in self.edits(phase, API_SERVER):
            # Before the edit, at which the kubelet would stop it with no warning.
            yield self._step(phase, "Stop the API server", "kube-apiserver", self._stop_gently(checks))
            reload = Reload(actions=[self.way.stop("apiserver", grace=_NO_GRACE)])
            unload = Reload([], [back.stop("apiserver")], back.api_server_proofs(self.node), "apiserver")
            yield replace(step, reload=reload, unload=unload)

    def leave_old_etcd(self) -> list[Step]:
        """Before a member moves as planned, so that it has no request in flight when it stops."""
        # A leader exits when its own API server is away for long, and must be back before the next node's does.
        elected = [{"op": "is_running", "process": name} for name in _CLIENTS if self.node.process(name)]
        proof = Reload(proofs=[*self.way.api_server_proofs(self.node), *elected])
        proved = self._step(Phase.PREPARE, "See the API server work", "kube-apiserver", proof)
        return [*self._replace_api_server(Phase.PREPARE, []), proved]

    def _restart_etcd(self, way: Direction, etcd: Instance) -> Reload:
        stop = way.action("restart_etcd_service", unit=etcd.unit) if etcd.unit else way.stop("etcd")
        return Reload([action("etcd_can_spare", etcd)], [stop], way.etcd_proofs(etcd), "etcd")

    def planned(self, old: str) -> list[Step]:
        """The API server stops before its etcd, so that its clients go to another and no request waits for etcd."""
        way, back, phase, node, etcd = self.way, self.way.back(), Phase.ADDRESS, self.node, self.etcd
        edits = self.edits(phase, KUBELET, KUBECONFIG, COMPONENT)
        proofs = [*self._proofs(back), *back.kubelet_proofs(node)]
        steps = _unloading(edits, Reload([], [back.stop(*_CLIENTS), *_RESTART_KUBELET], proofs, "kubelet"))
        steps += self._replace_api_server(phase, [action("etcd_can_spare", etcd)] if etcd else [])
        if etcd:
            reload, unload = (self._restart_etcd(to, etcd) for to in (way, back))
            steps += [replace(step, reload=reload, unload=unload) for step in self.edits(phase, ETCD)]
            steps += way.update_members(etcd, [old])
        restart = Reload([], [way.stop(*_CLIENTS)], way.api_server_proofs(node), "controller-manager, scheduler")
        steps.append(self._step(phase, "Restart the controller manager and the scheduler", "control plane", restart))
        return [*steps, self._restart_kubelet(phase, edits), self.prove(phase)]

    def kube_proxy(self) -> Step:
        """The examination that follows should not meet a kube-proxy that still has the old addresses."""
        stop = self.way.action("stop_outdated_kube_proxy", seconds=_NO_GRACE)
        wait = self.way.action("await_service", server=self.way.address(self.node.clients["kubelet"].address).url)
        reload = Reload([], [stop], [wait], "kube-proxy" if self.change else None)
        return self._step(Phase.PODS, "Let kube-proxy learn the new addresses", "kube-proxy", reload)


def _unloading(edits: list[Step], unload: Reload) -> list[Step]:
    return [*(replace(first, unload=unload) for first in edits[:1]), *edits[1:]]
