"""Repair what lies between a node's clients and the API servers."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._errors import InputError
from ....module_utils._journal import Action
from ..._base.address import Address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.copies import Copy, Use, copies
from ..._cluster.edit_target import editing, in_file
from ..._cluster.wiring import wrong_servers
from ..._formats.hosts_file import set_host
from ..._formats.proxy_config import set_upstreams
from ..._repair.gates import first_gate
from ..._repair.model import Gate, Phase, Redirect, Reload, Remedy, Step, Touches
from ..kube_proxy.collect import KUBE_PROXY
from ..kube_proxy.repair import replace_pod
from ..processes.repair import reload_on_node
from .collect import LocalProxy, Pin


def listed(addresses: tuple[Address, ...]) -> str:
    """A rollback reads the old upstreams from this text, in _repair/undo.py."""
    return ", ".join(map(str, addresses))


def _reload(proxy: LocalProxy, answers: bool = True) -> Reload:
    def action(op: str) -> Action:
        return {"op": op, "port": proxy.address.port, "path": proxy.path}

    proofs = [action("local_proxy_reloaded")]
    if answers:
        proofs.append({"op": "reaches", "server": proxy.address.url})
    return Reload([action("local_proxy_can_reload")], [action("reload_local_proxy")], proofs, "the local proxy")


@dataclass(frozen=True)
class SetUpstreams(Remedy):
    proxy: LocalProxy
    upstreams: tuple[Address, ...]

    def obstacle(self, cluster: Cluster) -> str | None:
        proxy, node = self.proxy, cluster.nodes[self.proxy.host]
        try:
            set_upstreams(node.files[proxy.path]["text"], proxy.path, proxy.address.port, self.upstreams)
        except InputError as error:
            return str(error)
        added = (address for address in self.upstreams if address not in proxy.upstreams)
        return next(filter(None, (first_gate(cluster, [proxy.host], address) for address in added)), None)

    def steps(self, cluster: Cluster) -> list[Step]:
        proxy, node = self.proxy, cluster.nodes[self.proxy.host]
        # One that is not running reads the file when it starts.
        running = bool(node.proxy_processes(proxy.address.port))
        target, worked = in_file(node, proxy.path), cluster.reach(proxy.host, proxy.address).partly_ours
        step = Step(
            phase=Phase.ROUTE,
            place=proxy.host,
            title="Point the local proxy at the API servers",
            subject=proxy.path,
            before=listed(proxy.upstreams),
            after=listed(self.upstreams),
            redirect=Redirect(target.target, self.upstreams),
            edit_target=target,
            rewrite=editing(lambda text: set_upstreams(text, proxy.path, proxy.address.port, self.upstreams)),
            reload=_reload(proxy) if running else Reload(),
            unload=_reload(proxy, answers=False) if running else Reload(),
            restore=worked,
            remember=None if worked else {"refuse": "its old upstreams did not lead to this cluster"},
        )
        return [step]


@dataclass(frozen=True)
class ReloadProxy(Remedy):
    proxy: LocalProxy
    touches = Touches.PROCESS

    def steps(self, cluster: Cluster) -> list[Step]:
        return [
            Step(Phase.ROUTE, self.proxy.host, "Reload the local proxy", self.proxy.path, reload=_reload(self.proxy))
        ]


@dataclass(frozen=True)
class SetPin(Remedy):
    pin: Pin
    to: Address

    def obstacle(self, cluster: Cluster) -> str | None:
        return first_gate(cluster, [self.pin.host], self.to)

    def gates(self, cluster: Cluster) -> list[Gate]:
        return [Gate(self.pin.host, self.pin.address)]

    def steps(self, cluster: Cluster) -> list[Step]:
        pin, node = self.pin, cluster.nodes[self.pin.host]
        steps = [
            Step(
                phase=Phase.ROUTE,
                place=pin.host,
                title=f"Make {pin.address.host} resolve to {self.to.host}",
                subject=pin.path,
                before=", ".join(pin.written),
                after=self.to.host,
                edit_target=in_file(node, pin.path),
                rewrite=editing(lambda text: set_host(text, pin.address.host, self.to.host)),
                reload=Reload(proofs=[{"op": "reaches", "server": pin.address.url}]),
                restore=False,
                remember={"refuse": f"{', '.join(pin.written)} did not lead to this cluster"},
            )
        ]
        # A pod has a copy of the file from when it started, and the kubelet may be deep in its back-off.
        for copy in _clients(cluster).get((pin.host, pin.address), ()):
            if copy.use is Use.EVERY_NODE:
                steps += replace_pod(node, pin.address) if copy.client == KUBE_PROXY else []
            elif node.process(copy.client) and (reload := reload_on_node(node, copy.client, pin.address)).actions:
                steps.append(Step(Phase.NODES, pin.host, f"Restart the {copy.client}", copy.subject, reload=reload))
        return steps


@derived
def _clients(cluster: Cluster) -> dict[tuple[str, Address | None], list[Copy]]:
    """The copies that stay as they are. One that moves has its process restarted anyway."""
    clients: dict[tuple[str, Address | None], list[Copy]] = {}
    for copy in copies(cluster):
        for host in copy.hosts if copy not in wrong_servers(cluster) else ():
            clients.setdefault((host, copy.address), []).append(copy)
    return clients
