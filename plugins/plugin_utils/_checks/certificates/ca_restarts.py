"""Restart the readers of a renewed CA: one process at a time, or together where its expiry has cut them apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._base.rounds import API
from ..._base.x509 import Certificate
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from ..._repair.model import Action, Phase, Reload, Step
from ..etcd import members as etcd
from ..etcd import steps as etcd_steps
from ..kube_proxy.collect import KUBE_PROXY
from ..kube_proxy.repair import replace_pod
from ..processes.collect import CLIENTS, client_copies, is_sound
from ..processes.repair import reload_on_node
from . import pki
from .authorities import Authority, authorities, server_hosts
from .ca_readers import ROOT_CA_SUBJECT, Reader, readers, refusing, replaced_since
from .repair_expiry import RESTART_KUBELET, can_connect, restart_container

# The kubelet goes before its static pods: it then starts each at once, whatever their past crashes. The clients go
# while their API server is there to prove them. kube-vip goes first, since the rest may connect through it.
_ORDER = ("kubelet", KUBE_PROXY, "scheduler", "controller-manager", "etcd", "apiserver")
_TITLES = {"apiserver": "the API server", "controller-manager": "the controller manager"}
_ELECTED = ("scheduler", "controller-manager")
_KUBELET_RUNS: Action = {"op": "is_running", "process": "kubelet"}


def describe(reader: Reader) -> str:
    return reader.name if reader.member or reader.container else _TITLES.get(reader.name, f"the {reader.name}")


def in_order(stale: Sequence[Reader]) -> list[Reader]:
    return sorted(stale, key=lambda one: -1 if one.container else _ORDER.index("etcd" if one.member else one.name))


def _holds_expired(cluster: Cluster, reader: Reader, authority: Authority) -> bool:
    holders = [holder for holder in reader.holders if holder in authority.held]
    ends = [authority.held[holder].not_after for holder in holders]
    ends += filter(None, (replaced_since(cluster, reader, holder, authority) for holder in holders))
    return any(end < pki.clock(cluster) for end in ends)


@derived
def cut_off(cluster: Cluster) -> list[str]:
    """The hosts that can be proved only together.

    An etcd member with an expired CA takes no new connection, so one that is restarted alone finds no peer.
    """
    is_outage = "via" not in cluster.snapshot.api
    hosts = {reader.host for reader in refusing(cluster)} | {
        reader.host
        for reader in readers(cluster)
        if reader.host in server_hosts(cluster) and (reader.member or is_outage)
        if any(_holds_expired(cluster, reader, authority) for authority in authorities(cluster).values())
    }
    members = {instance.host for instance in etcd.instances(cluster)}
    return [host for host in server_hosts(cluster) if host in hosts or (members and members <= hosts)]


def _has_expired_leaf(cluster: Cluster, host: str, client: str) -> bool:
    return any(leaf.client_name == client and pki.has_expired(cluster, leaf) for leaf in pki.leaves(cluster)[host])


def awaits_leaves(cluster: Cluster) -> bool:
    """The control plane's own certificates have expired too. They are renewed next, and nothing works until then."""
    own = [leaf.certificate for leaf in pki.control_plane_leaves(cluster)]
    own += [ca for member in etcd.instances(cluster) for ca in member.bundle("cert-file")[:1]]
    return bool(cut_off(cluster)) and any(certificate.not_after < pki.clock(cluster) for certificate in own)


def _api_server_is_back(node: Node) -> list[Action]:
    runs = {"op": "api_server_runs", "flag": "etcd-cafile", "value": node.api_server_flags.get("etcd-cafile")}
    # A leader exits when its own API server is away for long, and must be back before the next node's does.
    elected = (name for name in _ELECTED if node.process(name) and name not in node.not_running)
    return [runs, *({"op": "is_running", "process": name} for name in elected)]


def _restart_api_server(cluster: Cluster, node: Node) -> Reload | None:
    if not node.api_server_manifest or "kubelet" in node.not_running:
        return None
    others = [other.advertised for other in cluster.control_plane if other is not node and other.advertised]
    ready = {"op": "reaches", "path": "/readyz", "credential": node.survey["kubeconfigs"].get("kubelet")}
    drain = {"server": node.advertised.url} if others and node.advertised else {}
    checks = [_KUBELET_RUNS, *({**ready, "server": address.url} for address in others)]
    return Reload(checks, [{"op": "stop_api_server", **drain}], _api_server_is_back(node), "kube-apiserver")


def _restart_etcd(cluster: Cluster, member: etcd.Instance) -> Reload | None:
    reload, node = etcd_steps.restart(cluster, member), cluster.nodes.get(member.host)
    has_others = len(cluster.control_plane) > 1 and member.host not in cut_off(cluster)
    if reload and member.is_static_pod and has_others and node and node.advertised:
        return replace(reload, actions=[etcd_steps.action("stop_stacked_etcd", member, server=node.advertised.url)])
    return reload


def _restart_client(cluster: Cluster, node: Node, name: str) -> Reload | None:
    client = node.clients.get(name)
    # With an expired certificate a kubelet would exit for good. The renewal of that restarts it.
    if not client or _has_expired_leaf(cluster, node.name, name) or not can_connect(cluster, node, client):
        return None
    reload, hostnames = (
        reload_on_node(node, name, client.address),
        [cp.survey["hostname"] for cp in cluster.control_plane],
    )
    # A Lease tells its holder's node by the host name alone.
    if name == "controller-manager" and hostnames.count(node.survey["hostname"]) == 1:
        release = {"op": "release_lease", "server": client.address.url, "credential": client.path}
        return replace(reload, actions=[*reload.actions, release])
    return reload


def restart(cluster: Cluster, reader: Reader) -> Reload | None:
    """None if it cannot be restarted now. The next examination says so."""
    if reader.member:
        return _restart_etcd(cluster, reader.member)
    node, container = cluster.nodes[reader.host], reader.container
    if container:
        return restart_container(cluster, node, container, container.leaves[-1], reader.started is not None)
    return (
        _restart_api_server(cluster, node)
        if reader.name == "apiserver"
        else _restart_client(cluster, node, reader.name)
    )


def _step(phase: Phase, reader: Reader, reload: Reload) -> Step:
    return Step(phase, reader.host, f"Restart {describe(reader)}", reader.holders[0].subject, reload=reload)


def _has_loaded(cluster: Cluster, reader: Reader) -> list[Action]:
    node = cluster.nodes[reader.host]
    client = node.clients.get(reader.name) if reader.name in CLIENTS and not reader.container else None
    if not client or not can_connect(cluster, node, client):
        return []
    return [{"op": "has_loaded", "process": reader.name, "server": client.address.url, "path": client.path}]


def _one_by_one(cluster: Cluster, stale: Sequence[Reader]) -> Iterator[Step]:
    """The readers of one host."""
    reloads = {
        reader: reload for reader in stale if reader.started is not None and (reload := restart(cluster, reader))
    }
    # A new kubelet starts them with no back-off, and they must connect again to the new API server anyway.
    proves_later, later = {"kubelet", "apiserver"} <= {reader.name for reader in reloads}, list[Action]()
    for reader, reload in reloads.items():
        if reader.name in _ELECTED and proves_later:
            later += _has_loaded(cluster, reader)
            reload = replace(reload, proofs=[{"op": "has_started", "process": reader.name}])
        elif reader.name == "apiserver":
            reload = replace(reload, proofs=[*reload.proofs, *later])
        yield _step(Phase.NODES, reader, reload)


def _stop_together(cluster: Cluster, host: str, stale: Sequence[Reader]) -> Iterator[Step]:
    node = cluster.nodes.get(host)
    for reader in stale:
        if reader.name != "kubelet" and not reader.container:
            if reader.name in _ELECTED:
                stop: Sequence[Action] = [{"op": "restart_static_pod", "process": reader.name}]
            elif reload := restart(cluster, reader):
                stop = reload.actions
            else:
                continue
            yield replace(_step(Phase.RENEW, reader, Reload(actions=stop, restarts=reader.name)), together=True)
    if node and "kubelet" not in node.not_running and not _has_expired_leaf(cluster, host, "kubelet"):
        # It waits up to five minutes to start a container that has crashed often.
        title = "Restart the kubelet, which starts the control plane"
        yield Step(Phase.RENEW, host, title, "kubelet", reload=RESTART_KUBELET, together=True)


def _see_them_back(cluster: Cluster, host: str, stale: Sequence[Reader]) -> Iterator[Step]:
    servers = [etcd_steps.action("etcd_has_quorum", reader.member) for reader in stale if reader.member]
    if (node := cluster.nodes.get(host)) and node.own_server:
        servers += _api_server_is_back(node)
    yield Step(Phase.RENEW, host, "See the control plane come back", "control plane", reload=Reload(proofs=servers))
    for reader in stale:
        if reader.container and (reload := restart(cluster, reader)):
            yield _step(Phase.RENEW, reader, reload)
    if clients := [proof for reader in stale if not reader.member for proof in _has_loaded(cluster, reader)]:
        proof = Reload(proofs=clients)
        yield Step(Phase.ROUTE, host, "See its clients connect", "control plane", reload=proof, together=True)


def _is_published(cluster: Cluster, certificate: Certificate) -> Step:
    # After an outage the workers' kubelets are about to start their pods, which should get the new CA at once.
    is_early = all(node.name in cut_off(cluster) for node in cluster.control_plane)
    place = API if cluster.snapshot.api.get("via") in cluster.nodes else cluster.control_plane[0].name
    title, proof = (
        "See that pods are given the renewed CA",
        Reload(proofs=[{"op": "ca_published", "ca": certificate.pem}]),
    )
    return Step(Phase.WIDEN if is_early else Phase.SHARED, place, title, ROOT_CA_SUBJECT, reload=proof)


def restart_readers(cluster: Cluster, stale: Sequence[Reader], for_pods: Certificate | None) -> list[Step]:
    """`for_pods` is what the controller manager must then publish."""
    by_host: dict[str, list[Reader]] = {}
    for reader in in_order(stale):
        by_host.setdefault(reader.host, []).append(reader)
    together = {host: by_host.pop(host) for host in cut_off(cluster) if host in by_host}
    steps = [step for host, own in together.items() for step in _stop_together(cluster, host, own)]
    if awaits_leaves(cluster):
        return steps
    steps += [step for host, own in together.items() for step in _see_them_back(cluster, host, own)]
    steps += [step for own in by_host.values() for step in _one_by_one(cluster, own)]
    return [*steps, _is_published(cluster, for_pods)] if for_pods and cluster.runs_controller_manager else steps


def replace_proxies(cluster: Cluster, hosts: Sequence[str], certificate: Certificate) -> Iterator[Step]:
    """A new kube-proxy also shows that a pod on its node is given the renewed CA, and reaches the API with it."""
    proof, wanted = Reload(proofs=[{"op": "ca_mounted", "process": KUBE_PROXY, "ca": certificate.pem}]), set(hosts)
    for node, copy in client_copies(cluster):
        if copy.client == KUBE_PROXY and node.name in wanted and copy.address and is_sound(cluster, copy, node.name):
            for step in replace_pod(node, copy.address):
                yield step
                yield replace(step, title="See that its pod has the renewed CA", reload=proof)


def await_running_pods(cluster: Cluster, certificate: Certificate) -> Iterator[Step]:
    wait = Reload(actions=[{"op": "await_mounted_ca", "ca": certificate.pem}])
    for node in cluster.nodes.values():
        if "kubelet" not in node.not_running:
            title = "Wait for running pods to be given the renewed CA"
            yield Step(Phase.RECORD, node.name, title, ROOT_CA_SUBJECT, reload=wait, together=True)
