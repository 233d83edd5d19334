"""On request, retire a node-local proxy that nothing uses any more, as after a move to a load balancer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from ....module_utils._search import SearchResult
from ....module_utils._set_aside import aside
from ..._base.address import LOCALHOST, Address
from ..._base.text import some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.context import Goal
from ..._cluster.copies import copies, unreadable_copies
from ..._cluster.edit_target import in_file
from ..._cluster.intent import api_proxies, intent
from ..._cluster.node import Node, proxy_program
from ..._cluster.owners import OWNER_FIELDS
from ..._cluster.requests import Request
from ..._cluster.wiring import addresses_in_use
from ..._formats.manifest import host_mounts
from ..._repair.model import Action, Gate, Phase, Reload, Remedy, Step
from ..addons.unlisted import RULE as UNLISTED
from ..finding import WARNING, Finding, OutOfScope, rule

UNUSED = "local-proxy-unused"
_CLIENTS, _SEARCH = "clients of the local proxy", "search for the local proxy"


@derived
def _proxies(cluster: Cluster) -> dict[str, int]:
    """By host, its proxy's port. None unless asked for, since a move is rolled back more easily while they run."""
    if UNUSED not in cluster.settings.also_repair:
        return {}
    return {host: proxy.port for host, proxy in api_proxies(cluster).items()}


@derived
def _users(cluster: Cluster) -> dict[str, str]:
    """By host, something that is set to connect to its proxy, or is meant to."""
    # An object counts for every node, since its pods may come to run on any.
    subjects: dict[str | None, dict[Address, str]] = {}
    for copy in copies(cluster):
        place = copy.edit_target.place
        if copy.address:
            subjects.setdefault(place if place in cluster.nodes else None, {}).setdefault(copy.address, copy.subject)
    users: dict[str, str] = {}
    for host, port in _proxies(cluster).items():
        meant = filter(None, (*addresses_in_use(cluster)[host], intent(cluster).local))
        named = {**subjects.get(None, {}), **subjects.get(host, {})}
        for address in (address for address in (*named, *meant) if address.port == port):
            if any(name in LOCALHOST for name in (address.host, *cluster.reach(host, address).addresses)):
                users.setdefault(host, f"{named.get(address, 'A client')} is meant to connect to {address}.")
    return users


def collect(cluster: Cluster) -> Iterator[Request]:
    unused = {host: port for host, port in _proxies(cluster).items() if host not in _users(cluster)}
    for host, port in unused.items():
        yield Request(host, _CLIENTS, {"op": "connections", "server": f"https://localhost:{port}"})
    if unused and (via := cluster.snapshot.api.get("via")):
        addresses = sorted({str(Address(name, port)) for port in unused.values() for name in LOCALHOST})
        yield Request(via, _SEARCH, {"op": "search", "addresses": addresses, "owner_fields": OWNER_FIELDS})


def _search(cluster: Cluster) -> SearchResult | None:
    """None unless every ConfigMap and workload was searched."""
    reading = cluster.reading(cluster.snapshot.api.get("via", ""), _SEARCH) or {}
    return cast("SearchResult", reading) if reading.get("failures") == [] else None


def _mentioned_in(cluster: Cluster, search: SearchResult, port: int) -> list[str]:
    """These may have no connection now, as a CronJob has none between its runs."""
    subjects = []
    for mention in search["mentions"]:
        owners = {owner["name"] for owner in mention["metadata"].get("ownerReferences", []) if owner["kind"] == "Node"}
        # A static pod has the loopback of its own node.
        if mention["host"] not in LOCALHOST or (owners and owners.isdisjoint(_node_names(cluster))):
            continue
        if mention["port"] == port or (mention["port"] is None and mention["is_api"]):
            subjects.append(mention["subject"])
    return [subject for subject in dict.fromkeys(subjects) if f"{UNLISTED}:{subject}" not in cluster.settings.ignore]


@derived
def _node_names(cluster: Cluster) -> set[str]:
    return {cluster.nodes[host].node_name for host in _proxies(cluster)}


def _blind_spot(cluster: Cluster, node: Node) -> str | None:
    """Something that was not read, and may name the proxy."""
    results = cluster.snapshot.objects.values()
    failed = (result["path"] for result in results if "error" in result and not result.get("own_errors"))
    return next(iter([*node.unreadable, *(copy.subject for copy in unreadable_copies(cluster)), *failed]), None)


def _set_aside(node: Node, path: str, title: str) -> Step:
    target = replace(in_file(node, path), target={"file": path, "aside": True})
    return Step(Phase.NARROW, node.name, title, path, path, aside(path), target, lambda _: [{"value": None}])


@dataclass(frozen=True)
class Retire(Remedy):
    host: str
    port: int
    path: str
    # None if only its configuration is left.
    manifest: str | None

    def obstacle(self, cluster: Cluster) -> str | None:
        node, reading = cluster.nodes[self.host], cluster.reading(self.host, _CLIENTS) or {}
        if cluster.context.goal is Goal.MOVE:
            return "a rollback of the move needs the proxy. Retire it with repair afterwards"
        if cluster.context.declared.local_proxy_port == self.port:
            return "the inventory still asks for the proxy, so its installer would bring it back. Turn it off there"
        if not (search := _search(cluster)):
            return "the cluster's objects could not all be read, and may name the proxy"
        if subjects := _mentioned_in(cluster, search, self.port):
            ignore = f"{UNLISTED}:{subjects[0]}"
            return f"it is still named in {some(subjects)}. Change that, or add {ignore} to apiwire_ignore"
        if unread := _blind_spot(cluster, node):
            return f"{unread} could not be read, and may name the proxy"
        if "connections" not in reading:
            return f"the connections to the proxy on {self.host} could not be listed: {reading.get('error')}"
        if clients := [f"{client['process']} (pid {client['pid']})" for client in reading["connections"]]:
            return f"the proxy on {self.host} has open connections from {some(clients)}"
        return None

    def gates(self, cluster: Cluster) -> list[Gate]:
        kubelet = cluster.nodes[self.host].clients.get("kubelet")
        return [Gate(self.host, kubelet.address, kubelet.config.tls_server_name)] if kubelet else []

    def steps(self, cluster: Cluster) -> list[Step]:
        node = cluster.nodes[self.host]
        # While its file is there, a client on loopback is taken to be right and the proxy to be down.
        configuration = _set_aside(node, self.path, "Set the local proxy's configuration aside")
        if not self.manifest:
            return [configuration]
        checks: list[Action] = [
            {"op": "is_running", "process": "kubelet"},
            {"op": "loopback_is_unused", "port": self.port},
        ]
        listens = [{"op": "accepts_connections", "server": f"https://localhost:{self.port}"}]
        stop = replace(
            _set_aside(node, self.manifest, "Stop the local proxy's static pod"),
            reload=Reload(checks, proofs=[{"op": "loopback_is_closed", "port": self.port}]),
            unload=Reload(proofs=listens if node.proxy_processes(self.port) else []),
        )
        return [stop, configuration]


def _manifests(node: Node, path: str) -> list[str]:
    """Those of the static pods that mount this file or its directory."""
    return [
        place
        for place, manifest in node.manifests.items()
        if any(
            os.path.normpath(mount.source) in (path, os.path.dirname(path))
            for mounts in host_mounts(manifest, place).values()
            for mount in mounts
        )
    ]


def _does_more(cluster: Cluster, node: Node, port: int, path: str, manifests: list[str]) -> bool:
    listens = [(at.host, at.port) for listener in node.proxy_files[path] for at in listener.listen]
    # The installer's own pod has a port for its health check too.
    if not any(os.path.basename(place) in cluster.installed_by.proxy_manifests for place in manifests):
        listens += [at for process in node.proxy_processes(port) for at in process["listens"]]
    containers = sum(len(node.manifests[place].document["spec"]["containers"]) for place in manifests)
    return containers > 1 or any(host not in LOCALHOST or number != port for host, number in listens)


def _finding(cluster: Cluster, node: Node, port: int, path: str) -> Finding:
    program, manifests, remedies = proxy_program(path), _manifests(node, path), []
    if _does_more(cluster, node, port, path, manifests):
        fix = f"This {program} or its pod serves more than that, so take the listener out of {path} by hand."
    elif node.proxy_processes(port) and not manifests:
        fix = f"It is no static pod, so stop and disable {program} by hand. Then run again, to set {path} aside."
    else:
        fix = f"Set {' and '.join([*manifests, path])} aside."
        remedies = [Retire(node.name, port, path, next(iter(manifests), None))]
    cause = f"It sets a proxy up on port {port} of loopback, to which no known client is set to connect."
    return Finding(UNUSED, WARNING, path, cause, fix, [node.name], remedies=remedies)


@rule(UNUSED)
def local_proxies_are_used(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for host, port in _proxies(cluster).items():
        node, subject = cluster.nodes[host], f"retiring the proxy on port {port}"
        if user := _users(cluster).get(host):
            yield OutOfScope(subject, user, [host])
        elif local := node.local_proxy(port):
            yield _finding(cluster, node, port, local[0])
        else:
            yield OutOfScope(subject, "Its configuration was not found, or could not be read.", [host])
