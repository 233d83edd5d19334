"""The checks, restarts and proofs around a change of a node's address. Each can be repeated, as a resumed run does."""

from __future__ import annotations

import contextlib
import glob
import time
from typing import Any, Callable, Mapping, TypedDict
from urllib.parse import quote

from ._address_files import outdated
from ._addresses import addresses_in, replace_addresses
from ._api import node_api
from ._commands import run_command, stop_processes
from ._errors import ApiwireError, StepError
from ._etcd_client import Etcd, Member
from ._etcd_settings import instance_at
from ._files import read_text
from ._layout import Layout
from ._peer_relay import relay
from ._probe import host_and_port, run_probe
from ._processes import Process, service_server, socket_table, sockets_of
from ._proxy_metrics import proxy_metrics
from ._restarts import is_ready
from ._scan import values
from ._survey import own_addresses

_KILLED = 10
# A load balancer's health check needs a moment to find an API server, and kube-proxy 45 s to give up a connection.
_BALANCER, _KUBE_PROXY = 10, 120
_KUBE_PROXY_POD = "/var/lib/kubelet/pods/*/containers/kube-proxy"


class AddressAction(TypedDict, total=False):
    op: str
    # The new address for each old one.
    moves: dict[str, str]
    processes: list[str]
    unit: str
    servers: list[str]
    # The data directory of the etcd on this host, and whether it is the one that changes the member list.
    etcd: str
    updates: bool
    # How long to wait, for etcd or for a process that is told to stop.
    seconds: int
    # A Node, the address that it should show, and the way to the API.
    node: str
    address: str
    server: str
    credential: str


def can_reach_host(layout: Layout, spec: AddressAction) -> None:
    """Packets get to one of the servers and back. Nothing need listen there yet."""
    attempts = [
        attempt
        for server in spec["servers"]
        for attempt in run_probe({"server": server, "path": None}, layout.seconds)["attempts"]
    ]
    if all(attempt["stage"] in ("resolve", "connect") and attempt.get("reason") != "refused" for attempt in attempts):
        raise StepError(f"{', '.join(spec['servers'])} cannot be reached from this node: {attempts[0]['detail']}")


def _stop(layout: Layout, processes: list[Process], grace: int) -> None:
    def running() -> set[int]:
        return {process.pid for name in {old.name for old in processes} for process in layout.running(name)}

    stop_processes({process.pid for process in processes}, running, grace, _KILLED)


def stop_outdated(layout: Layout, spec: AddressAction) -> None:
    """Stop static pods' processes. A kubelet that has not reached the API would never stop those of an old manifest."""
    processes = [process for name in spec["processes"] for process in outdated(layout, name, spec["moves"])]
    _stop(layout, processes, spec["seconds"])


def none_is_outdated(layout: Layout, spec: AddressAction) -> None:
    for name in spec["processes"]:
        if outdated(layout, name, spec["moves"]) or not layout.running(name):
            raise StepError(f"no {name} has started with the new address")


def restart_etcd_service(layout: Layout, spec: AddressAction) -> None:
    """Without waiting: the unit counts as started only once it has a quorum, which may need a later step."""
    if outdated(layout, "etcd", spec["moves"]) or not layout.running("etcd"):
        run_command("systemctl", "--no-block", "restart", spec["unit"])


def reload_unit(_: Layout, spec: AddressAction) -> None:
    if run_command("systemctl", "show", "--property=NeedDaemonReload", spec["unit"]).strip().endswith("=yes"):
        run_command("systemctl", "daemon-reload")


def _at_old_addresses(etcd: Etcd, moves: Mapping[str, str]) -> list[Member]:
    return [member for member in etcd.membership()["members"] if addresses_in(" ".join(member["peer_urls"]), moves)]


def move_etcd_members(layout: Layout, spec: AddressAction) -> None:
    """For an etcd that has lost its quorum. Return once this member has one again, and lists no old address.

    Raft drops a change of the list while another is pending, so one host `updates` and the others only relay.
    """
    moves, deadline = spec["moves"], time.monotonic() + spec["seconds"]
    relayed: set[str] = set()

    def attempt(relays: contextlib.ExitStack) -> None:
        etcd = Etcd(instance_at(layout, spec["etcd"]), layout.seconds)
        for member in _at_old_addresses(etcd, moves):
            for url in set(member["peer_urls"]) - relayed if member["name"] != etcd.instance.name else ():
                host, port = host_and_port(url)
                if host in moves:
                    relays.enter_context(relay(host, moves[host], port))
                    relayed.add(url)
        # A member that has just started is still replaying its log, so its list counts only after this.
        etcd.check_quorum()
        for member in _at_old_addresses(etcd, moves) if spec["updates"] else ():
            etcd.update_member(member["id"], [replace_addresses(url, moves) for url in member["peer_urls"]])
        if waiting := _at_old_addresses(etcd, moves):
            raise StepError(f"it still lists {', '.join(waiting[0]['peer_urls'])}")

    with contextlib.ExitStack() as relays:
        while True:
            try:
                return attempt(relays)
            except (ApiwireError, OSError) as error:
                if time.monotonic() > deadline:
                    raise StepError(f"etcd has not taken the new addresses: {error}. Its log says why") from None
                time.sleep(0.5)


def node_has_address(layout: Layout, spec: AddressAction) -> None:
    api = node_api(spec["server"], spec["credential"], layout.seconds)
    node = api.request("GET", f"/api/v1/nodes/{quote(spec['node'])}")
    if spec["address"] not in (entry["address"] for entry in node["status"].get("addresses", [])):
        raise StepError(f"the Node {spec['node']} does not show {spec['address']}. Read `journalctl -u kubelet`")
    if not is_ready(node):
        raise StepError(f"the Node {spec['node']} is not Ready")


def _server_of(kube_proxy: Process) -> str:
    (server,) = values(read_text(f"/proc/{kube_proxy.pid}/root/var/lib/kube-proxy/kubeconfig.conf"), "server")
    return server


def _is_outdated(layout: Layout, kube_proxy: Process, moves: Mapping[str, str]) -> bool:
    """It reads its Node's address when it starts, and is given a copy of /etc/hosts then."""
    name = host_and_port(_server_of(kube_proxy))[0]
    if name in moves:
        return False  # It restarts when its ConfigMap has changed.
    hosts = read_text(f"/proc/{kube_proxy.pid}/root/etc/hosts").splitlines()
    is_older = any(kube_proxy.started < kubelet.started for kubelet in layout.running("kubelet"))
    has_moved = not set(own_addresses()).isdisjoint(moves.values())
    return (has_moved and is_older) or any(name in line.split() and addresses_in(line, moves) for line in hosts)


def stop_outdated_kube_proxy(layout: Layout, spec: AddressAction) -> None:
    for process in layout.running("kube-proxy"):
        with contextlib.suppress(OSError, ApiwireError, ValueError):
            if _is_outdated(layout, process, spec["moves"]):
                _stop(layout, [process], spec["seconds"])


def _answers(layout: Layout, server: str, samples: int) -> bool:
    attempts = run_probe({"server": server, "samples": samples}, layout.seconds)["attempts"]
    return all(attempt["stage"] == "done" for attempt in attempts)


def _leads_to_the_api(layout: Layout, kube_proxy: Process) -> bool:
    """Its predecessor's rules answer too, so it must have written its own, unless its metrics are turned off."""
    metrics = proxy_metrics(list(sockets_of(kube_proxy.pid, socket_table())), layout.seconds)
    has_synced = metrics["synced"] if metrics else time.time() - kube_proxy.started > _BALANCER
    service = service_server(kube_proxy.pid)
    return has_synced and (not service or _answers(layout, service, 24))


def await_service(layout: Layout, spec: AddressAction) -> None:
    """Give kube-proxy time to learn the API servers' addresses, unless its own server is dead. It is judged later."""
    if not (layout.running("kube-proxy") or glob.glob(layout.under_root(_KUBE_PROXY_POD))):
        return
    began = heard = time.monotonic()
    while time.monotonic() < min(began + _KUBE_PROXY, heard + _BALANCER):
        with contextlib.suppress(OSError, ApiwireError, ValueError):
            running = layout.running("kube-proxy")
            server = _server_of(running[0]) if running else spec["server"]
            if addresses_in(server, spec["moves"]):
                return
            if _answers(layout, server, 1):
                if running and _leads_to_the_api(layout, running[0]):
                    return
                heard = time.monotonic()
        time.sleep(1)


# Journals store these names and their arguments, so none may change or go.
ADDRESS_ACTIONS: dict[str, Callable[[Layout, Any], None]] = {
    "can_reach_host": can_reach_host,
    "stop_outdated": stop_outdated,
    "none_is_outdated": none_is_outdated,
    "restart_etcd_service": restart_etcd_service,
    "reload_unit": reload_unit,
    "move_etcd_members": move_etcd_members,
    "node_has_address": node_has_address,
    "stop_outdated_kube_proxy": stop_outdated_kube_proxy,
    "await_service": await_service,
}
