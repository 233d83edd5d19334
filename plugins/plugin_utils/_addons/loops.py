"""Network add-ons that implement Services, and reach the API through one."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.wants import Want, query
from .found import found_addresses, is_the_service
from .objects import KUBE_PROXY, Object, objects_at, workloads
from .table import BUILT_IN, DAEMONSET, variable
from .values import containers, search

_FELIX = "addons: FelixConfiguration"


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


def wants(cluster: Cluster) -> Iterator[Want]:
    if any(addon == "calico" for addon, _ in _on_the_service(cluster)):
        yield query(_FELIX, "/apis/crd.projectcalico.org/v1/felixconfigurations/default", ["spec.bpfEnabled"])
