"""Whether a network policy may keep a pod from the API on purpose. Policies are read only once a pod is cut off."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..._cluster.cluster import Cluster, derived
from ..._cluster.requests import Request, query

_FIELDS = ["metadata.namespace", "metadata.name", "spec.podSelector", "spec.policyTypes", "spec.egress"]
_POLICIES = query("pods: NetworkPolicy", "/apis/networking.k8s.io/v1/networkpolicies", _FIELDS, list=True, public=True)
# The network plugins' own kinds. Their selectors are not evaluated, so any on egress in reach of a pod may stop it.
_OTHER_KINDS = {
    "an AdminNetworkPolicy": "policy.networking.k8s.io/v1alpha1/adminnetworkpolicies",
    "a BaselineAdminNetworkPolicy": "policy.networking.k8s.io/v1alpha1/baselineadminnetworkpolicies",
    "a ClusterNetworkPolicy": "policy.networking.k8s.io/v1alpha2/clusternetworkpolicies",
    "a Calico NetworkPolicy": "crd.projectcalico.org/v1/networkpolicies",
    "a Calico GlobalNetworkPolicy": "crd.projectcalico.org/v1/globalnetworkpolicies",
    "a CiliumNetworkPolicy": "cilium.io/v2/ciliumnetworkpolicies",
    "a CiliumClusterwideNetworkPolicy": "cilium.io/v2/ciliumclusterwidenetworkpolicies",
    "an Antrea NetworkPolicy": "crd.antrea.io/v1beta1/networkpolicies",
    "an Antrea ClusterNetworkPolicy": "crd.antrea.io/v1beta1/clusternetworkpolicies",
}
# No more of their rules than shows that they have some on egress. Cilium takes a list of `specs` too.
_EGRESS = ("egress", "egressDeny")
_OTHER_FIELDS = [
    "metadata.namespace",
    "spec.types",
    *(f"{at}.{key}.action" for at in ("spec", "specs") for key in _EGRESS),
]
_OTHER_POLICIES = {
    kind: query(f"pods: {path}", f"/apis/{path}", _OTHER_FIELDS, list=True, public=True)
    for kind, path in _OTHER_KINDS.items()
}
# Where network plugins enforce policies: the starts of their chains' names, and of their nftables tables'.
_ENFORCERS = ("cali", "filter-cali", "KUBE-POD-FW", "KUBE-NWPLCY", "WEAVE-NPC", "CILIUM", "ANTREA", "AZURE-NPM")
_ENFORCING_TABLES = ("calico", "kube-network-policies", "kindnet-network-policies")
_OPERATORS = {
    "In": lambda value, values: value in values,
    "NotIn": lambda value, values: value not in values,
    "Exists": lambda value, _: value is not None,
    "DoesNotExist": lambda value, _: value is None,
}


def enforces_policies(table: str, chain: str) -> bool:
    return chain.startswith(_ENFORCERS) or table.endswith(_ENFORCING_TABLES)


@derived
def _on_egress(cluster: Cluster) -> dict[str, list[dict[str, Any]]]:
    """By namespace, the specs of the policies that limit what pods may connect to."""
    specs: dict[str, list[dict[str, Any]]] = {}
    for policy in cluster.items(_POLICIES.name) or []:
        if "Egress" in policy["spec"].get("policyTypes", []):
            specs.setdefault(policy["metadata"]["namespace"], []).append(policy["spec"])
    return specs


def _limits_egress(policy: Mapping[str, Any]) -> bool:
    specs = [policy.get("spec") or {}, *(policy.get("specs") or [])]
    return any("Egress" in (spec.get("types") or []) or any(key in spec for key in _EGRESS) for spec in specs)


@derived
def _other_kinds(cluster: Cluster) -> dict[str | None, str]:
    """By namespace, or None for the whole cluster, a kind of policy that limits egress there."""
    return {
        item["metadata"].get("namespace"): kind
        for kind, request in _OTHER_POLICIES.items()
        for item in cluster.items(request.name) or []
        if _limits_egress(item)
    }


def _labels_query(namespace: str) -> str:
    return f"pods: labels in {namespace}"


def queries(cluster: Cluster, pods: Iterable[str]) -> list[Request]:
    """For these pods, each NAMESPACE/NAME. It takes one list for each namespace, however many nodes are cut off."""
    by_namespace: dict[str, list[str]] = {}
    for namespace, _, name in (pod.partition("/") for pod in pods):
        by_namespace.setdefault(namespace, []).append(name)
    fields = ["metadata.name", "metadata.labels"]
    labels = [
        query(
            _labels_query(namespace),
            f"/api/v1/namespaces/{namespace}/pods",
            fields,
            list=True,
            public=True,
            names=names,
        )
        for namespace, names in by_namespace.items()
        if namespace in _on_egress(cluster)
    ]
    return [_POLICIES, *_OTHER_POLICIES.values(), *labels] if by_namespace else []


@derived
def _labels(cluster: Cluster) -> dict[str, Mapping[str, str]]:
    return {
        f"{namespace}/{pod['metadata']['name']}": pod["metadata"].get("labels", {})
        for namespace in _on_egress(cluster)
        for pod in cluster.items(_labels_query(namespace)) or []
    }


def _selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _OPERATORS[term["operator"]](labels.get(term["key"]), term.get("values", []))
        for term in selector.get("matchExpressions", [])
    )


def _allows_the_api(egress: Mapping[str, Any], port: int) -> bool:
    """Only a rule for every destination counts, since plugins differ on whether an ipBlock covers a node."""
    on_tcp = [entry for entry in egress.get("ports", []) if entry.get("protocol", "TCP") == "TCP"]
    has_port = any(entry.get("port", port) == port for entry in on_tcp)
    return not egress.get("to") and (has_port or not egress.get("ports"))


def why_isolated(cluster: Cluster, pod: str) -> str | None:
    """`pod` is NAMESPACE/NAME, or a UID where the node does not show its name."""
    namespace, _, name = pod.partition("/")
    if cluster.items(_POLICIES.name) is None:
        return "the network policies were not read, and one may stop them"
    if kind := _other_kinds(cluster).get(None) or _other_kinds(cluster).get(namespace):
        return f"{kind} may stop them"
    if not name:
        return "a network policy may stop them" if _on_egress(cluster) or _other_kinds(cluster) else None
    labels = _labels(cluster).get(pod)
    selecting = [
        spec
        for spec in _on_egress(cluster).get(namespace, [])
        if labels is None or _selects(spec.get("podSelector", {}), labels)
    ]
    allowed = any(_allows_the_api(egress, cluster.bind_port) for spec in selecting for egress in spec.get("egress", []))
    return "a NetworkPolicy limits their egress" if selecting and not allowed else None
