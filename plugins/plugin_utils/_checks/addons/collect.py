"""What decides whether an add-on's pods reach the API: their network, their age, and the Services that they need."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from ..._base.address import LOCALHOST, Address, as_ip
from ..._base.settings import CONFIGMAP, DAEMONSET
from ..._cluster.cluster import Cluster
from ..._cluster.copies import copies
from ..._cluster.path import State
from ..._cluster.requests import Request, query
from ..._cluster.wiring import wrong_servers
from ..local_proxy.collect import hosts_entry
from . import konnectivity, objects
from .copies import AddonCopy, asks_other_dns, found_addresses, is_the_service
from .objects import KUBE_PROXY, Object, objects_at, workloads
from .table import BUILT_IN, containers, search, variable

_STARTS = ["metadata.creationTimestamp", "metadata.deletionTimestamp", "status.containerStatuses.state.running"]
_FELIX = "addons: FelixConfiguration"


def _has_alias(pod: dict[str, Any], name: str) -> bool:
    return any(name in alias.get("hostnames", ()) for alias in pod.get("hostAliases", ()))


def why_unjudged(cluster: Cluster, copy: AddonCopy, address: Address) -> str | None:
    """Why its pods may well reach a name that fails, or looks wrong, on their nodes."""
    unresolved = any(cluster.reach(host, address).state is State.UNRESOLVED for host in copy.hosts)
    for user in copy.users:
        if _has_alias(user.pod, address.host):
            return f"The hostAliases of {user.subject} give {address.host} an address of their own"
        if unresolved and asks_other_dns(user.pod):
            return f"The nodes cannot resolve {address.host}, but by its dnsPolicy {user.subject} asks another DNS"
    return None


def why_unfit(cluster: Cluster, copy: AddonCopy, to: Address) -> str | None:
    """Why its pods may not reach an address that works on their nodes."""
    if to.host in LOCALHOST and not copy.users:
        return f"No workload is known to read it, and {to.host} would work only with hostNetwork"
    is_name = not as_ip(to.host) and to.host not in LOCALHOST
    pinned = is_name and any(hosts_entry(cluster.nodes[host], to.host) for host in copy.hosts)
    for user in copy.users:
        on_host = user.pod.get("hostNetwork")
        if to.host in LOCALHOST and not on_host:
            return f"{user.subject} has no hostNetwork, so {to.host} would be each pod itself"
        if _has_alias(user.pod, to.host):
            continue
        if pinned and not on_host:
            return f"{user.subject} has no hostNetwork, so it lacks the nodes' /etc/hosts, which has {to.host}"
        if is_name and not pinned and user.pod.get("dnsPolicy") == "None":
            return f"{user.subject} has name servers of its own, which were not asked for {to.host}"
    return None


def _edited(copy: AddonCopy) -> str | None:
    """When the writer of its keys last changed the ConfigMap. Installers may create it a moment after its readers."""
    metadata, keys = copy.holder.data["metadata"], {f"f:{field[-1]}" for field in copy.held.target["fields"]}
    entries = metadata.get("managedFields", [])
    writes = (one for one in entries if not keys.isdisjoint(one.get("fieldsV1", {}).get("f:data", {})))
    latest = max((str(one.get("time", "")) for one in writes), default="")
    return latest if latest > metadata.get("creationTimestamp", latest) else None


def _pods(user: Object) -> Request | None:
    labels = user.data["spec"].get("selector", {}).get("matchLabels") or {}
    selector = urlencode({"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())})
    path = f"/api/v1/namespaces/{user.namespace}/pods?{selector}"
    return query(f"addons: pods of {user.subject}", path, _STARTS, list=True, public=True) if labels else None


def _edits(cluster: Cluster) -> Iterator[tuple[AddonCopy, str, Object, Request]]:
    for copy in copies(cluster):
        if not isinstance(copy, AddonCopy) or copy.holder.kind != CONFIGMAP or copy in wrong_servers(cluster):
            continue
        if edited := _edited(copy):
            yield from ((copy, edited, user, want) for user in copy.users if (want := _pods(user)))


def _pod_queries(cluster: Cluster) -> Iterator[Request]:
    return (want for *_, want in _edits(cluster))


def _is_older(pod: dict[str, Any], edited: str) -> bool:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    starts = [running["startedAt"] for one in statuses if (running := one.get("state", {}).get("running"))]
    # The creation time is by the API's clock, so a node whose own is behind raises no alarm.
    times = [pod["metadata"]["creationTimestamp"], *starts]
    return bool(starts) and "deletionTimestamp" not in pod["metadata"] and max(times) < edited


def not_restarted(cluster: Cluster) -> dict[Object, AddonCopy]:
    """The workloads that have such a pod, each with the copy."""
    return {
        user: copy
        for copy, edited, user, want in _edits(cluster)
        if any(_is_older(pod, edited) for pod in cluster.items(want.name) or [])
    }


def _is_on(values: list[str]) -> bool:
    return any(str(value).lower() == "true" for value in values)


def _has_own_address(cluster: Cluster, agent: Object, addon: str) -> bool:
    found = found_addresses(cluster)
    if any(location.addon == addon for location, _, _ in found.failures):
        return True  # It has one that cannot be seen.
    if any("kubeconfig" in one["flags"] for one in containers(agent.pod)):
        return True
    copies = (copy for copy in found.copies if agent in copy.users)
    return any(copy.address and not is_the_service(cluster, copy.address) for copy in copies)


def _on_the_service(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    """The agents that dial the `kubernetes` Service where no kube-proxy serves it."""
    if workloads(cluster, DAEMONSET, KUBE_PROXY) or any(node.process(KUBE_PROXY) for node in cluster.nodes.values()):
        return
    for addon, name in (("cilium", "cilium"), ("calico", "calico-node"), ("kube-router", "kube-router")):
        for agent in workloads(cluster, DAEMONSET, name):
            if not _has_own_address(cluster, agent, addon):
                yield addon, agent


def _serves_services(cluster: Cluster, addon: str, agent: Object) -> bool:
    parts = list(containers(agent.pod))
    if addon == "cilium":
        (config,) = (one for one in BUILT_IN if one.name == "cilium-config")
        maps = (one.data.get("data", {}) for one in objects_at(cluster, config) if one.namespace == agent.namespace)
        return _is_on([data.get("kube-proxy-replacement") for data in maps])
    if addon == "calico":
        felix = (cluster.object(_FELIX) or {}).get("spec", {}).get("bpfEnabled", False)
        return _is_on([felix, *(value for one in parts for value in search(variable("FELIX_BPFENABLED"), one))])
    # kube-router's service proxy is on unless it is turned off.
    return not any(one["flags"].get("run-service-proxy") == "false" for one in parts)


def self_dependent(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    return ((addon, agent) for addon, agent in _on_the_service(cluster) if _serves_services(cluster, addon, agent))


def _felix_queries(cluster: Cluster) -> Iterator[Request]:
    if any(addon == "calico" for addon, _ in _on_the_service(cluster)):
        yield query(_FELIX, "/apis/crd.projectcalico.org/v1/felixconfigurations/default", ["spec.bpfEnabled"])


def collect(cluster: Cluster) -> Iterator[Request]:
    yield from objects.queries(cluster)
    yield from konnectivity.collect(cluster)
    yield from _felix_queries(cluster)
    yield from _pod_queries(cluster)
