"""What could not be checked, and what the operator left out. Neither reads as a pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._cluster.cluster import Cluster
from .._cluster.copies import unreadable_copies
from .._cluster.coverage import absent_nodes, accepts
from .._cluster.node import Node
from .._cluster.unused import serves_other_ends, why_unused
from .._rounds import CONTROLLER
from ._diagnosis import SLOW
from ._model import ERROR, UNKNOWN, WARNING, Finding, Layer, OutOfScope, rule

_TIDY = "Move the file out of its directory, or correct it if you still use it."


@rule(Layer.INPUT, "nothing-examined")
def examined_something(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.nodes and "via" not in cluster.snapshot.api:
        cause = "No node and no API server was examined."
        fix = "Give an inventory of the nodes with -i, or a kubeconfig with -e apiwire_kubeconfig=PATH."
        yield Finding("nothing-examined", ERROR, "cluster", cause, fix)


@rule(Layer.NODE, "node-unreachable", "unknown-layout", "not-a-node")
def hosts_were_examined(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    accepted = {absent.name for absent in absent_nodes(cluster) if absent.accepted}
    for host in [*cluster.context.lost, *(host for host in cluster.context.hosts if host not in cluster.nodes)]:
        survey = cluster.reading(host, "survey") or {"error": "it failed earlier in this playbook"}
        excused = host in accepted or accepts(cluster, host)
        if "error" in survey:
            # Without the address, so that nodes that are lost in the same way make one finding.
            why = survey["error"].replace(cluster.snapshot.hosts.get(host, {}).get("address") or "\0", "HOST")
            fix = "Restore access, or accept the gap with -e apiwire_accept_unchecked=HOST."
            cause = f"These nodes could not be examined: {why}"
            yield Finding("node-unreachable", UNKNOWN, "node", cause, fix, [host], accepted=excused)
        elif "other_layout" in survey:
            cause = f"These are {survey['other_layout']} nodes, whose files this collection does not understand."
            fix = "Check what the API alone shows: run with no inventory and -e apiwire_kubeconfig=PATH."
            yield Finding("unknown-layout", UNKNOWN, "node", cause, fix, [host], accepted=excused)
        elif cluster.context.hosts[host] or _is_listed(cluster, survey):
            cause = (
                f"There is no kubelet.conf in {survey['directory']}, so this host has not joined or keeps it elsewhere."
            )
            fix = "Join it, take it out of the inventory, or set apiwire_kubernetes_dir."
            yield Finding("not-a-node", UNKNOWN, "node", cause, fix, [host], accepted=excused)
        else:
            yield OutOfScope("host", "It has no Kubernetes files.", [host])


def _is_listed(cluster: Cluster, survey: dict[str, Any]) -> bool:
    names = {item["metadata"]["name"] for item in cluster.items("nodes") or []}
    return survey["hostname"].lower() in names or any(process["name"] == "kubelet" for process in survey["processes"])


@rule(Layer.COVERAGE)
def left_out(cluster: Cluster) -> Iterator[OutOfScope]:
    if hosts := [absent.name for absent in absent_nodes(cluster) if not absent.tried]:
        yield OutOfScope("node", "These nodes were not part of the run.", hosts)
    if not cluster.context.hosts:
        yield OutOfScope("files, processes and probes on nodes", "The run had no inventory, and used the API alone.")
    for node in cluster.nodes.values():
        for name in node.not_running:
            yield OutOfScope(f"the running {name}", "apiwire_not_running names it.", [node.name])


@rule(Layer.COVERAGE, "api-unreachable", "api-forbidden", "object-unreadable")
def api_was_read(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    api = cluster.snapshot.api
    errors = {place: why for place, why in api.get("errors", {}).items() if place in (*cluster.nodes, CONTROLLER)}
    if "via" not in api:
        if cluster.control_plane or CONTROLLER in errors or any(absent.tried for absent in absent_nodes(cluster)):
            tried = "; ".join(f"{place}: {why}" for place, why in errors.items()) or "no node has an admin.conf"
            fix = "Mend the findings above and run again, or give -e apiwire_kubeconfig=PATH."
            cause = f"No object in the cluster was checked. {tried}"
            yield Finding("api-unreachable", UNKNOWN, "API", cause, fix, follows_from=SLOW if errors else None)
        elif cluster.nodes:
            yield OutOfScope("objects in the cluster", "The run had no control-plane node and no apiwire_kubeconfig.")
    for result in cluster.snapshot.objects.values():
        if "error" in result and not result.get("own_errors"):
            subject = result["path"].partition("?")[0]
            if result["status"] == 403:
                yield Finding("api-forbidden", UNKNOWN, subject, result["error"], "Grant the permission that it names.")
            else:
                fix, follows_from = (
                    "Run again once the API answers.",
                    SLOW if result["status"] in (0, 429, 504) else None,
                )
                yield Finding("object-unreadable", UNKNOWN, subject, result["error"], fix, follows_from=follows_from)
    kubeadm_files = {path for node in cluster.nodes.values() for path in node.kubeadm_files}
    for copy in unreadable_copies(cluster):
        if copy.subject in kubeadm_files:
            yield Finding("object-unreadable", WARNING, copy.subject, copy.why, _TIDY)
        else:
            yield Finding("object-unreadable", ERROR, copy.subject, copy.why, "Correct it by hand, and run again.")


def _at_restart(node: Node, path: str) -> str:
    for client, own in node.survey["kubeconfigs"].items():
        process = node.process(client) if own == path else None
        if process and process["started"] < node.files[path].get("changed", 0):
            return f". The running {client} has not loaded this file, and is likely to fail at its next restart."
    return ""


@rule(Layer.NODE, "file-unreadable")
def files_were_read(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for node in cluster.nodes.values():
        for path, why in node.unreadable.items():
            if serves_other_ends(cluster, node, path):
                yield OutOfScope(path, why, [node.name])
            elif "Permission denied" in why:
                fix = "Log in as root, or set `become: true`."
                yield Finding("file-unreadable", UNKNOWN, path, why, fix, [node.name])
            elif unused := why_unused(node, path):
                yield Finding("file-unreadable", WARNING, path, f"{why}. {unused}.", _TIDY, [node.name])
            else:
                fix = "Restore the file from a backup or another node."
                yield Finding("file-unreadable", UNKNOWN, path, why + _at_restart(node, path), fix, [node.name])
