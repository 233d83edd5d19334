"""Whether a file that cannot be understood is one that the cluster needs, or was only left lying about."""

from __future__ import annotations

import os

from ...module_utils._errors import InputError
from .._formats.yaml_text import load_first
from .cluster import Cluster
from .node import Node
from .routes import dialled, expect_a_proxy

_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json", ".manifest")
# What installers call the manifests of the control plane, and of what stands before it.
_STATIC_PODS = frozenset(
    {"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"}
    | {"kube-proxy", "kube-vip", "keepalived", "nginx-proxy", "haproxy", "pharos-proxy"}
)
_KUBEADM_CERTIFICATES = frozenset(
    {"ca", "apiserver", "apiserver-kubelet-client", "apiserver-etcd-client"}
    | {"front-proxy-ca", "front-proxy-client", "server", "peer"}
)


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
    named = {value for one in flags for value in one.values()}
    for client in node.clients.values():
        references = (client.config.ca_path, client.config.cert_path) if client.name != "root" else ()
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
    """root's kubeconfig and a proxy's configuration may have nothing to do with this cluster."""
    if node.files.get(path, {}).get("kind") == "proxy":
        # A damaged file can make its clients look wrong, so what they hold now counts too.
        held = [client.address for client in node.clients.values() if client.name != "root"]
        addresses = expect_a_proxy(cluster, node, [*dialled(cluster)[node.name], *held])
        return all(node.proxy_path(address.port) != path for address in addresses)
    return [client for client, own in node.survey["kubeconfigs"].items() if own == path] == ["root"]
