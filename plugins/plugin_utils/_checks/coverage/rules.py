"""What could not be checked, and what the operator left out. Neither reads as a pass."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....module_utils._errors import InputError
from ....module_utils._layout import HOME_CLIENTS
from ..._base.rounds import CONTROLLER
from ..._cluster.cluster import Cluster
from ..._cluster.copies import unreadable_copies
from ..._cluster.node import Node
from ..._cluster.path import PathKind
from ..._cluster.servers import absent_nodes, accepts
from ..._cluster.wiring import addresses_in_use
from ..._formats.yaml_text import load_first
from ..._installers.registry import INSTALLERS
from ..endpoint.collect import listed_nodes
from ..endpoint.diagnosis import SLOW
from ..etcd.diagnosis import why_no_etcd
from ..etcd.members import instances
from ..finding import ERROR, UNKNOWN, WARNING, Finding, OutOfScope, rule
from ..local_proxy.collect import expect_a_proxy

_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json", ".manifest")
# What installers call the manifests of the control plane, and of what stands before it.
_STATIC_PODS = frozenset(
    {"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"}
    | {"kube-proxy", "kube-vip", "keepalived"}
    | {os.path.splitext(name)[0] for installer in INSTALLERS for name in installer.proxy_manifests}
)
_KUBEADM_CERTIFICATES = frozenset(
    {"ca", "apiserver", "apiserver-kubelet-client", "apiserver-etcd-client"}
    | {"front-proxy-ca", "front-proxy-client", "server", "peer"}
)
_OUTAGES = ("ca-expired", "certificate-expired", "node-address-changed", "api-server-down", "unknown-layout", SLOW)
_TIDY = "Move the file out of its directory, or correct it if you still use it."


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _is_pod(text: str, path: str) -> bool | None:
    """What a file says that it is. None if it is too damaged to say."""
    if text.strip() and all(line.lstrip().startswith("#") for line in text.splitlines() if line.strip()):
        return False
    try:
        document = load_first(text, path)
    except InputError:
        return None
    if not isinstance(document, dict):
        return None
    if kind := document.get("kind"):
        # A file can be cut short in the middle of a word.
        return "pod".startswith(str(kind).lower())
    return None if document.keys() & {"apiVersion", "metadata", "spec"} else False


def _manifest(node: Node, path: str) -> str | None:
    stem, is_pod = _stem(path), _is_pod(node.files[path].get("text", ""), path)
    if path.endswith(_MANIFEST_SUFFIXES) and os.path.basename(path).count(".") == 1:
        needed = stem in _STATIC_PODS or is_pod is not False
    elif any(stem in (_stem(other), manifest.name) for other, manifest in node.manifests.items()):
        return f"The kubelet skips it, and runs {stem} from another file"
    else:
        needed = is_pod or (is_pod is None and (stem in _STATIC_PODS or path.endswith(_MANIFEST_SUFFIXES)))
    return None if needed else "It defines no pod, so the kubelet skips it"


def _kubeconfig(node: Node, path: str) -> str | None:
    clients = {client for client, own in node.survey["kubeconfigs"].items() if own == path}
    if node.mounts(path) or any(node.process(client) for client in clients):
        return None
    if clients <= {"bootstrap-kubelet", "discovery"} and "kubelet" in node.clients:
        return "It was needed only until this node had joined"
    if clients == {"super-admin"} or (clients <= {"admin", "scheduler"} and not node.is_control_plane):
        return "No program on this node reads it"
    return None


def _certificate(node: Node, path: str) -> str | None:
    flags = [manifest.flags for manifest in node.manifests.values()]
    flags += [process["flags"] for process in node.survey["processes"]]
    named = {value for given in flags for value in given.values()}
    for client in node.clients.values():
        references = (client.config.ca_path, client.config.cert_path) if client.name not in HOME_CLIENTS else ()
        named.update(os.path.join(os.path.dirname(client.path), reference) for reference in references if reference)
    # By name alone, since kubespray's certificate directory has two paths.
    name = os.path.basename(path)
    if name.removesuffix(".crt") in _KUBEADM_CERTIFICATES or name in map(os.path.basename, named):
        return None
    return "No flag or kubeconfig of the cluster names it"


def why_unused(node: Node, path: str) -> str | None:
    """Why the cluster works without this file. None if it may not."""
    kind = node.files[path]["kind"] if path in node.files else "certificate"
    if kind == "kubeadm":
        return "No running program reads it, and kubeadm does so only when it is given with --config"
    reason = {"manifest": _manifest, "kubeconfig": _kubeconfig, "certificate": _certificate}.get(kind)
    return reason(node, path) if reason else None


def serves_other_ends(cluster: Cluster, node: Node, path: str) -> bool:
    """A person's kubeconfig and a proxy's configuration may have nothing to do with this cluster."""
    if node.files.get(path, {}).get("kind") == "proxy":
        # A damaged file can make its clients look wrong, so what they hold now counts too.
        written = [client.address for client in node.clients.values() if client.name not in HOME_CLIENTS]
        addresses = expect_a_proxy(cluster, node, [*addresses_in_use(cluster)[node.name], *written])
        return all(node.proxy_path(address.port) != path for address in addresses)
    clients = {client for client, own in node.survey["kubeconfigs"].items() if own == path}
    return bool(clients) and clients.issubset(HOME_CLIENTS)


@rule("nothing-examined")
def examined_something(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.nodes and "via" not in cluster.snapshot.api:
        cause = "No node and no API server was examined."
        fix = "Give an inventory of the nodes with -i, or a kubeconfig with -e apiwire_kubeconfig=PATH."
        yield Finding("nothing-examined", ERROR, "cluster", cause, fix)


def _unexamined(rule_id: str, cause: str, fix: str, host: str, accepted: bool) -> Finding:
    kinds = (PathKind.NODES, PathKind.PODS)
    return Finding(rule_id, UNKNOWN, "node", cause, fix, [host], accepted=accepted, leaves_unchecked=kinds)


@rule("node-unreachable", "unknown-layout", "not-a-node")
def hosts_were_examined(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    accepted = {absent.name for absent in absent_nodes(cluster) if absent.accepted}
    hosts = [*cluster.context.lost, *(host for host in cluster.context.hosts if host not in cluster.nodes)]
    surveys = {
        host: cluster.reading(host, "survey") or {"error": "it failed earlier in this playbook"} for host in hosts
    }
    accepted.update(host for host in hosts if accepts(cluster, host))
    lost = [host for host, survey in surveys.items() if "error" in survey]
    gap = ",".join(lost) if len(lost) <= 5 else "node-unreachable"
    for host, survey in surveys.items():
        excused = host in accepted
        if "error" in survey:
            # Without the address, so that nodes that are lost in the same way make one finding.
            why = survey["error"].replace(cluster.snapshot.hosts.get(host, {}).get("address") or "\0", "(its address)")
            fix = f"Restore access, or accept the gap with `-e apiwire_accept_unchecked={gap}`."
            cause = f"These nodes could not be examined: {why}"
            yield _unexamined("node-unreachable", cause, fix, host, excused)
        elif "other_layout" in survey:
            cause = f"These are {survey['other_layout']} nodes, whose files this collection does not understand."
            fix = "Check what the API alone shows: run with no inventory and -e apiwire_kubeconfig=PATH."
            yield _unexamined("unknown-layout", cause, fix, host, excused)
        elif cluster.context.hosts[host] or _is_listed(cluster, survey):
            cause = (
                f"There is no kubelet.conf in {survey['directory']}, so this host has not joined or keeps it elsewhere."
            )
            fix = "Join it, take it out of the inventory, or set apiwire_kubernetes_dir."
            yield _unexamined("not-a-node", cause, fix, host, excused)
        elif all(instance.host != host for instance in instances(cluster)):
            yield OutOfScope("host", "It has no Kubernetes files.", [host])


def _is_listed(cluster: Cluster, survey: dict[str, Any]) -> bool:
    names = listed_nodes(cluster)
    return survey["hostname"].lower() in names or any(process["name"] == "kubelet" for process in survey["processes"])


@rule()
def left_out(cluster: Cluster) -> Iterator[OutOfScope]:
    if hosts := [absent.name for absent in absent_nodes(cluster) if not absent.tried]:
        yield OutOfScope("node", "These nodes were not part of the run.", hosts, PathKind.NODES)
    if not cluster.context.hosts:
        reason = "The run had no inventory, and used the API alone."
        yield OutOfScope("files, processes and probes on nodes", reason, kind=PathKind.NODES)
    for node in cluster.nodes.values():
        for name in node.not_running:
            yield OutOfScope(f"the running {name}", "apiwire_not_running names it.", [node.name])


@rule("api-unreachable", "api-forbidden", "object-unreadable")
def api_was_read(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    api = cluster.snapshot.api
    errors = {place: why for place, why in api.get("errors", {}).items() if place in (*cluster.nodes, CONTROLLER)}
    without_etcd = why_no_etcd(cluster, *(node.name for node in cluster.control_plane))
    if "via" not in api:
        if cluster.control_plane or CONTROLLER in errors or any(absent.tried for absent in absent_nodes(cluster)):
            tried = "; ".join(f"{place}: {why}" for place, why in errors.items()) or "no node has an admin.conf"
            fix = "Resolve the findings above and run again, or give -e apiwire_kubeconfig=PATH."
            cause = f"No object in the cluster was checked. {tried}"
            yield Finding(
                "api-unreachable",
                UNKNOWN,
                "API",
                cause,
                fix,
                follows_from=SLOW if errors else None,
                caused_by=(*without_etcd, *_OUTAGES),
                leaves_unchecked=(PathKind.KUBELETS, PathKind.EXTENSIONS),
            )
        elif cluster.nodes:
            yield OutOfScope("objects in the cluster", "The run had no control-plane node and no apiwire_kubeconfig.")
    for result in cluster.snapshot.objects.values():
        if "error" in result and not result.get("own_errors"):
            subject = result["path"].partition("?")[0]
            if result["status"] == 403:
                yield Finding("api-forbidden", UNKNOWN, subject, result["error"], "Grant the permission that it names.")
            else:
                fix = "Run again once the API answers."
                follows_from = SLOW if result["status"] in (0, 429, 504) else None
                finding = Finding("object-unreadable", UNKNOWN, subject, result["error"], fix)
                yield replace(finding, follows_from=follows_from, caused_by=without_etcd)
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


@rule("file-unreadable")
def files_were_read(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for node in cluster.nodes.values():
        for path, why in node.unreadable.items():
            if serves_other_ends(cluster, node, path):
                yield OutOfScope(path, why, [node.name])
            elif path in node.denied:
                fix = "Log in as root, or set `become: true`."
                yield Finding("file-unreadable", UNKNOWN, path, why, fix, [node.name])
            elif unused := why_unused(node, path):
                yield Finding("file-unreadable", WARNING, path, f"{why}. {unused}.", _TIDY, [node.name])
            else:
                fix = "Restore the file from a backup or another node."
                yield Finding("file-unreadable", UNKNOWN, path, why + _at_restart(node, path), fix, [node.name])
