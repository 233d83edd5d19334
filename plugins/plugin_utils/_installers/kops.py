"""A kops cluster manifest, v1alpha2 or v1alpha3."""

from __future__ import annotations

import ipaddress
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from .._base.address import Address, canonical_host
from .._base.variables import VariableError, lookup
from .._formats.fields import Field
from . import fields
from .installer import Convention, Installer, NodeFacts, ObjectLabel, Rebuild
from .kubeadm import service_names
from .model import (
    CONTROL_PLANE,
    WORKER,
    Cluster,
    Context,
    Endpoint,
    Inventory,
    Layout,
    Node,
    Owner,
    Range,
    StoredOwner,
    Variables,
)

VARIABLE = "apiwire_kops_manifest"
_PORT = 443
_ROLE_TAGS = {
    "k8s.io/role/control-plane": CONTROL_PLANE,
    "k8s.io/role/master": CONTROL_PLANE,
    "k8s.io/role/node": WORKER,
}


@dataclass(frozen=True)
class _Paths:
    """Where one version of the manifest keeps the fields that moved."""

    public_name: str
    sans: str
    network: str
    dns: str
    internal_balancer: str


_VERSIONS = {
    "v1alpha2": _Paths(
        "spec.masterPublicName", "spec.additionalSans", "spec", "spec.topology.dns.type", "useForInternalApi"
    ),
    "v1alpha3": _Paths(
        "spec.api.publicName",
        "spec.api.additionalSANs",
        "spec.networking",
        "spec.networking.topology.dns",
        "useForInternalAPI",
    ),
}


def _read(variables: Variables) -> tuple[Field, _Paths]:
    clusters = [root for root in fields.read_documents(variables, VARIABLE) or [] if root["kind"].value == "Cluster"]
    if len(clusters) != 1:
        raise VariableError(VARIABLE, "must hold one Cluster: the text of `kops get cluster NAME -o yaml`, not a path")
    group, _, version = clusters[0]["apiVersion"].raw().partition("/")
    if group not in ("kops.k8s.io", "kops") or version not in _VERSIONS:
        raise VariableError(clusters[0]["apiVersion"].name, "must be kops.k8s.io/v1alpha2 or kops.k8s.io/v1alpha3")
    return clusters[0], _VERSIONS[version]


def _hosts(manifest: Field, path: str) -> list[str]:
    with fields.blaming(manifest.at(path).name):
        return [canonical_host(text) for text in manifest.at(path).texts()]


def read_role(variables: Variables) -> str | None:
    """From the tags that kops gives its instances, as cloud inventories report them."""
    if VARIABLE not in variables:
        return None
    tags = lookup(variables, "ec2_tags" if "ec2_tags" in variables else "tags", verbatim=True)
    return next((role for tag, role in _ROLE_TAGS.items() if isinstance(tags, Mapping) and tag in tags), None)


def _internal_name(manifest: Field, cluster_name: str, context: Context) -> Endpoint:
    path, derived = "spec.masterInternalName", f"api.internal.{cluster_name}"
    written = next(iter(_hosts(manifest, path)), derived)
    if written != derived:
        if context.installer_version and context.installer_version < (1, 26):
            return Endpoint(written, _PORT, manifest.at(path).name)
        context.problems.warning(
            "setting-ignored",
            manifest.at(path).name,
            f"kops from 1.26 ignores {path}, and nodes connect to {derived}. Remove it, or set "
            "apiwire_installer_version.",
        )
    return Endpoint(derived, _PORT, manifest.at("metadata.name").name)


def read_cluster(variables: Variables, context: Context) -> Cluster:
    manifest, paths = _read(variables)
    cluster_name = next(iter(_hosts(manifest, "metadata.name")), None)
    if not cluster_name:
        raise VariableError(manifest.at("metadata.name").name, "is missing")
    for other in _VERSIONS.values():
        for path, right in ((other.public_name, paths.public_name), (other.sans, paths.sans)):
            if path != right and manifest.at(path).value:
                context.problems.warning(
                    "setting-ignored",
                    manifest.at(path).name,
                    f"{path} belongs to another apiVersion than this manifest's. Write it as {right}.",
                )
    dns = manifest.at(paths.dns).raw() or "Public"
    public = _hosts(manifest, paths.public_name)[:1] or ([f"api.{cluster_name}"] if dns == "Public" else [])
    balancer = manifest.at("spec.api.loadBalancer")
    has_balancer = balancer.value is not None
    # The first listener then ends TLS itself, which client certificates cannot pass.
    second_listener = balancer["sslCertificate"].raw() and balancer["class"].raw() == "Network"
    host = public[0] if public else f"api.{cluster_name}"
    return Cluster(
        endpoint=_internal_name(manifest, cluster_name, context),
        api_port=_PORT,
        sans=(*public, *_hosts(manifest, paths.sans)),
        balanced=has_balancer and (dns == "None" or bool(balancer[paths.internal_balancer].switch())),
        provider="kops",
        owner=Owner(
            sans_setting=paths.sans,
            apply="kops update cluster --yes, then kops rolling-update cluster --yes",
            address=Address(host, 8443 if second_listener else _PORT),
            address_setting=paths.public_name,
            prefers_cloud_name=has_balancer,
        ),
    )


def _ranges(manifest: Field, paths: _Paths) -> list[Range]:
    def read(kind: str, key: str, default: str = "") -> list[Range]:
        path = f"{paths.network}.{key}"
        return fields.ranges(kind, manifest.at(path).texts() or [default], manifest.at(path).name)

    whole = ipaddress.ip_network(read("pod", "nonMasqueradeCIDR", "100.64.0.0/10")[0].network)
    services = read("service", "serviceClusterIPRange", "100.64.0.0/13" if whole.version == 4 else "fd00:5e4f:ce::/108")
    nodes = read("node", "networkCIDR") + read("node", "additionalNetworkCIDRs")
    networking = manifest["spec"]["networking"]
    # With these, pods take their addresses from the nodes' network on purpose.
    native = (
        whole.version == 6
        or any(networking[name].value is not None for name in ("amazonvpc", "amazonVPC", "gce", "gcp"))
        or networking["cilium"]["ipam"].raw() == "eni"
    )
    return services + nodes + ([] if native else read("pod", "podCIDR", str(list(whole.subnets())[-1])))


def read_layout(inventory: Inventory, context: Context) -> Layout:
    manifest, paths = _read(inventory.shared)
    ranges = _ranges(manifest, paths)
    deployed = manifest.at("spec.kubeProxy.enabled").switch() is not False
    names = (
        *service_names(next(iter(_hosts(manifest, "spec.clusterDNSDomain")), "cluster.local")),
        fields.service_address(ranges[0].network, ranges[0].variable),
        "127.0.0.1",
    )
    own = Address("127.0.0.1", _PORT)
    nodes = {host: Node(CONTROL_PLANE, sans=names, own_server=own) for host in inventory.control_plane}
    return Layout(
        nodes | dict.fromkeys(inventory.workers, Node(WORKER)),
        kube_proxy_deployed=deployed,
        kubelet_local=True,
        ranges=tuple(ranges),
    )


def _built(node: NodeFacts) -> bool:
    return "/srv/kubernetes/kube-apiserver/" in node.serving_certificate or (
        node.kubelet_kubeconfig.endswith("/kubelet/kubeconfig") and node.kubelet_server_host.startswith("api.internal.")
    )


def _explain_address(owner: StoredOwner, why: str, works: str | None, proxy: str | None) -> tuple[str, str]:
    balancer = ", or the load balancer behind it," if owner["asks_cloud"] else ""
    cause = (
        f"kops from 1.31 connects to this address{balancer} whatever the kubeconfig says, "
        f"and from the controller {why}."
    )
    if not works:
        return cause, f"Make it reachable, set {owner['dials_setting']}, or give kops an address with --api-server=URL."
    flag = f"--api-server={shlex.quote(works)}"
    through = f"HTTPS_PROXY={shlex.quote(proxy)} (with its login, if any) and " if proxy else ""
    return cause, (
        f"Give kops validate, update and rolling-update --use-kubeconfig (from kops 1.34), or {through}{flag} (from "
        f"1.33, and late 1.32). Give kops export kubeconfig {flag} too, or it resets the server. For a long rolling "
        "update, add --admin=12h so that its credential lasts."
    )


KOPS = Installer(
    name="kops",
    markers=(VARIABLE,),
    built=_built,
    read_cluster=read_cluster,
    read_layout=read_layout,
    read_role=read_role,
    stands_alone=True,
    convention=Convention(components_on_loopback=True, static_kube_proxy=True),
    creates_machines=True,
    dns_placeholders=("203.0.113.123",),
    ignores_kubeconfig=True,
    rebuild=Rebuild("spec.additionalSans", "kops update cluster --yes, then kops rolling-update cluster --force --yes"),
    object_label=ObjectLabel(
        "app.kubernetes.io/managed-by", "kops", "kops", "the cluster's spec, which `kops update cluster --yes` applies"
    ),
    explain_address=_explain_address,
)
