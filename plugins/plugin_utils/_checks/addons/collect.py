"""What decides whether an add-on's pods reach their server: their network, age, Services and tunnel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from urllib.parse import urlencode

from ..._base.address import LOCALHOST, Address, as_ip
from ..._base.settings import CONFIGMAP, DAEMONSET
from ..._cluster.cluster import Cluster
from ..._cluster.context import Goal
from ..._cluster.copies import copies
from ..._cluster.intent import intent
from ..._cluster.path import Kind, Path, Reach, State
from ..._cluster.requests import Request, query
from ..._cluster.wiring import wrong_servers
from ..local_proxy.collect import hosts_entry
from . import objects
from .copies import AddonCopy, addon_addresses, is_the_service, uses_other_dns
from .objects import KUBE_PROXY, Object, objects_at, workloads
from .search import collect_search
from .table import BUILT_IN, TUNNEL, Fields, containers, search, variable
from .unlisted import collect_probes

_STARTS = ["metadata.creationTimestamp", "metadata.deletionTimestamp", "status.containerStatuses.state.running"]
_FELIX = "addons: FelixConfiguration"
# The add-ons that can replace kube-proxy, each with its DaemonSet.
_SERVICE_PROXIES = {"cilium": "cilium", "calico": "calico-node", "kube-router": "kube-router"}
# Past these a konnectivity server may have a CA of its own, require a client certificate, and speak only gRPC.
_DEAD = (State.UNRESOLVED, State.NO_ROUTE, State.REFUSED, State.TIMEOUT)


def _has_alias(pod: Fields, name: str) -> bool:
    return any(name in alias.get("hostnames", ()) for alias in pod.get("hostAliases", ()))


def why_not_checked(cluster: Cluster, copy: AddonCopy, address: Address) -> str | None:
    """Why its pods may well reach a name that fails, or looks wrong, on their nodes."""
    unresolved = any(cluster.reach(host, address).state is State.UNRESOLVED for host in copy.hosts)
    for user in copy.users:
        if _has_alias(user.pod, address.host):
            return f"The hostAliases of {user.subject} give {address.host} an address of their own"
        if unresolved and uses_other_dns(user.pod):
            return (
                f"The nodes cannot resolve {address.host}, but by its dnsPolicy {user.subject} uses another DNS server"
            )
    return None


def why_pods_cannot_reach(cluster: Cluster, copy: AddonCopy, to: Address) -> str | None:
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
            return f"{user.subject} has name servers of its own, on which {to.host} was not looked up"
    return None


def _edited(copy: AddonCopy) -> str | None:
    """When the writer of its keys last changed the ConfigMap. Installers may create it a moment after its readers."""
    metadata, keys = copy.holder.data["metadata"], {f"f:{field[-1]}" for field in copy.edit_target.target["fields"]}
    entries = metadata.get("managedFields", [])
    writes = (entry for entry in entries if not keys.isdisjoint(entry.get("fieldsV1", {}).get("f:data", {})))
    latest = max((str(entry.get("time", "")) for entry in writes), default="")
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
            yield from ((copy, edited, user, pods) for user in copy.users if (pods := _pods(user)))


def _is_older(pod: Fields, edited: str) -> bool:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    starts = [running["startedAt"] for status in statuses if (running := status.get("state", {}).get("running"))]
    # The creation time is by the API's clock, so a node whose own is behind raises no alarm.
    times = [pod["metadata"]["creationTimestamp"], *starts]
    return bool(starts) and "deletionTimestamp" not in pod["metadata"] and max(times) < edited


def not_restarted(cluster: Cluster) -> dict[Object, AddonCopy]:
    """The workloads with a pod that started before its copy was edited, each with that copy."""
    return {
        user: copy
        for copy, edited, user, pods in _edits(cluster)
        if any(_is_older(pod, edited) for pod in cluster.items(pods.name) or [])
    }


def _is_on(values: list[str]) -> bool:
    return any(str(value).lower() == "true" for value in values)


def _has_own_address(cluster: Cluster, agent: Object, addon: str) -> bool:
    addresses = addon_addresses(cluster)
    if any(failure.location.addon == addon for failure in addresses.failures):
        return True  # It has container that cannot be seen.
    if any("kubeconfig" in container["flags"] for container in containers(agent.pod)):
        return True
    own = (copy for copy in addresses.copies if agent in copy.users)
    return any(copy.address and not is_the_service(cluster, copy.address) for copy in own)


def _on_the_service(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    """The agents that connect to the `kubernetes` Service where no kube-proxy serves it."""
    if workloads(cluster, DAEMONSET, KUBE_PROXY) or any(node.process(KUBE_PROXY) for node in cluster.nodes.values()):
        return
    for addon, name in _SERVICE_PROXIES.items():
        for agent in workloads(cluster, DAEMONSET, name):
            if not _has_own_address(cluster, agent, addon):
                yield addon, agent


def _serves_services(cluster: Cluster, addon: str, agent: Object) -> bool:
    parts = list(containers(agent.pod))
    if addon == "cilium":
        (config,) = (location for location in BUILT_IN if location.name == "cilium-config")
        maps = (configmap for configmap in objects_at(cluster, config) if configmap.namespace == agent.namespace)
        return _is_on([configmap.data.get("data", {}).get("kube-proxy-replacement") for configmap in maps])
    if addon == "calico":
        felix = (cluster.object(_FELIX) or {}).get("spec", {}).get("bpfEnabled", False)
        return _is_on([felix, *(value for part in parts for value in search(variable("FELIX_BPFENABLED"), part))])
    # kube-router's service proxy is on unless it is turned off.
    return not any(part["flags"].get("run-service-proxy") == "false" for part in parts)


def self_dependent(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    return ((addon, agent) for addon, agent in _on_the_service(cluster) if _serves_services(cluster, addon, agent))


def tunnel_agents(cluster: Cluster) -> Iterator[tuple[AddonCopy, Address]]:
    """The konnectivity agent connects to a server beside the API server, on a port of its own."""
    for copy in addon_addresses(cluster).copies:
        if copy.location.holds == TUNNEL and copy.address:
            yield copy, copy.address


def is_reachable_from_nodes(copy: AddonCopy, address: Address) -> bool:
    """A Service's name resolves only in a pod, and a pod's loopback is its own."""
    in_pod = address.is_loopback and not copy.holder.pod.get("hostNetwork")
    return bool(copy.hosts) and not in_pod and ".svc." not in f"{address.host}."


def _tunnel_path(cluster: Cluster, host: str, address: Address) -> Path:
    return Path(Kind.KONNECTIVITY, host, address, cluster.trust)


def tunnel_reach(cluster: Cluster, host: str, address: Address) -> Reach:
    return _tunnel_path(cluster, host, address).judge(cluster.reading(host, f"konnectivity {address}") or {})


def tunnel_is_dead(cluster: Cluster, copy: AddonCopy, address: Address, host: str | None = None) -> bool:
    return all(attempt.state in _DEAD for attempt in tunnel_reach(cluster, host or copy.hosts[0], address).attempts)


def tunnel_target(cluster: Cluster, copy: AddonCopy, address: Address) -> Address | None:
    """The endpoint's host on the same port, for an agent that is cut off or is about to be left behind."""
    meant = intent(cluster)
    if not meant.endpoint or meant.candidates or meant.endpoint.host == address.host:
        return None
    left_behind = cluster.context.goal is Goal.MOVE and meant.recorded and meant.recorded.host == address.host
    return Address(meant.endpoint.host, address.port) if left_behind or tunnel_is_dead(cluster, copy, address) else None


def _tunnel_probes(cluster: Cluster, hosts: Iterable[str], address: Address) -> Iterator[Request]:
    return (Request(host, f"konnectivity {address}", _tunnel_path(cluster, host, address).probe()) for host in hosts)


def _collect_tunnels(cluster: Cluster) -> Iterator[Request]:
    for copy, address in tunnel_agents(cluster):
        if is_reachable_from_nodes(copy, address):
            # One node is enough while it works, and spares the others a second visit.
            hosts = copy.hosts if tunnel_is_dead(cluster, copy, address) else copy.hosts[:1]
            yield from _tunnel_probes(cluster, hosts, address)
            if new := tunnel_target(cluster, copy, address):
                yield from _tunnel_probes(cluster, copy.hosts, new)


def collect(cluster: Cluster) -> Iterator[Request]:
    yield from objects.queries(cluster)
    yield from collect_search(cluster)
    yield from collect_probes(cluster)
    yield from _collect_tunnels(cluster)
    if any(addon == "calico" for addon, _ in _on_the_service(cluster)):
        yield query(_FELIX, "/apis/crd.projectcalico.org/v1/felixconfigurations/default", ["spec.bpfEnabled"])
    yield from (pods for *_, pods in _edits(cluster))
