"""The fields whose values may leave a node, each with its type. A field is listed only because some check reads it.

A mapping here lists keys, and applies to each item of a list too.
"""

from __future__ import annotations

from typing import Any

from ._mask_rules import (
    keep_addresses,
    keep_certificates,
    keep_duration,
    keep_image,
    keep_name,
    keep_number,
    keep_path,
    keep_switch,
    keep_urls,
)

# A list of words with FLAGS in it; a text that is masked as a FILE; and a part of an API object that is kept as it is.
COMMAND_LINE, DOCUMENT, WHOLE = object(), object(), object()


class Settings:
    """Values by name: a mapping, or a list of items that have a `name` and a `value`."""

    def __init__(self, types: dict[str, Any], is_item: bool = False) -> None:
        self.types, self.is_item = types, is_item
        self.item: Settings = self if is_item else Settings(types, is_item=True)


_REFERENCE = {"name": keep_name, "key": keep_name}
_ITEM = {"name": keep_name, "valueFrom": {"configMapKeyRef": _REFERENCE, "fieldRef": {"fieldPath": keep_name}}}


def field_of(fields: Any, key: str, label: str) -> Any:
    """What is listed for one key of a mapping whose `name` is `label`. None if nothing is."""
    if not isinstance(fields, Settings):
        return fields.get(key) if isinstance(fields, dict) else None
    if not fields.is_item:
        return fields.types.get(key)
    return fields.types.get(label) if key == "value" else _ITEM.get(key)


FLAGS: dict[str, Any] = {
    # The API server
    "advertise-address": keep_addresses,
    "bind-address": keep_addresses,
    "secure-port": keep_number,
    "service-cluster-ip-range": keep_addresses,
    "service-account-issuer": keep_urls,
    "enable-aggregator-routing": keep_switch,
    "egress-selector-config-file": keep_path,
    "encryption-provider-config": keep_path,
    "client-ca-file": keep_path,
    "tls-cert-file": keep_path,
    "tls-sni-cert-key": keep_path,
    "kubelet-client-certificate": keep_path,
    "etcd-servers": keep_addresses,
    "etcd-cafile": keep_path,
    "etcd-certfile": keep_path,
    "proxy-client-cert-file": keep_path,
    "proxy-client-key-file": keep_path,
    "requestheader-allowed-names": keep_name,
    "requestheader-client-ca-file": keep_path,
    "requestheader-username-headers": keep_name,
    # Its clients
    "kubeconfig": keep_path,
    "master": keep_addresses,
    "leader-elect": keep_switch,
    "hostname-override": keep_addresses,
    "node-ip": keep_addresses,
    # etcd
    "cert-file": keep_path,
    "peer-cert-file": keep_path,
    "trusted-ca-file": keep_path,
    "listen-peer-urls": keep_addresses,
    # These show that a certificate's file is in use.
    "oidc-ca-file": keep_path,
    "kubelet-certificate-authority": keep_path,
    "peer-ca-file": keep_path,
    "root-ca-file": keep_path,
    "cluster-signing-cert-file": keep_path,
    "cluster-signing-kubelet-client-cert-file": keep_path,
    "cluster-signing-kubelet-serving-cert-file": keep_path,
    "cluster-signing-kube-apiserver-client-cert-file": keep_path,
    "cluster-signing-legacy-unknown-cert-file": keep_path,
    "peer-trusted-ca-file": keep_path,
    "client-cert-file": keep_path,
    "peer-client-cert-file": keep_path,
    # Add-ons
    "k8s-api-server-urls": keep_addresses,
    "kube-api-url": keep_addresses,
    "proxy-server-host": keep_addresses,
    "proxy-server-port": keep_number,
    "run-service-proxy": keep_switch,
}
PROXY_VARIABLES = dict.fromkeys(("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"), keep_addresses)
_SERVICE = {"KUBERNETES_SERVICE_HOST": keep_addresses, "KUBERNETES_SERVICE_PORT": keep_number}
VARIABLES: dict[str, Any] = {
    **PROXY_VARIABLES,
    **_SERVICE,
    "FELIX_BPFENABLED": keep_switch,
    # kube-vip
    "address": keep_addresses,
    "vip_address": keep_addresses,
    "port": keep_number,
    "kubernetes_addr": keep_addresses,
    "cp_enable": keep_switch,
    "cp_detect": keep_switch,
    "vip_leaderelection": keep_switch,
}
_CONFIGMAP_DATA = {
    **_SERVICE,
    "ClusterConfiguration": DOCUMENT,
    "kubeconfig": DOCUMENT,
    "kubeconfig.conf": DOCUMENT,
    "k8s-api-server": keep_addresses,
    "k8s-api-server-urls": keep_addresses,
    "kube-proxy-replacement": keep_switch,
}

_CONTAINER = {
    "name": keep_name,
    "image": keep_image,
    "command": COMMAND_LINE,
    "args": COMMAND_LINE,
    "env": Settings(VARIABLES),
    "envFrom": {"configMapRef": {"name": keep_name}},
    "volumeMounts": {"name": keep_name, "mountPath": keep_path, "subPath": keep_path},
}
_POD_SPEC = {
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "dnsPolicy": keep_name,
    "hostAliases": {"ip": keep_addresses, "hostnames": keep_addresses},
    "terminationGracePeriodSeconds": keep_number,
    "volumes": {"name": keep_name, "hostPath": {"path": keep_path}, "configMap": {"name": keep_name}},
}
_KUBECONFIG = {
    "current-context": keep_name,
    "contexts": {"name": keep_name, "context": {"cluster": keep_name, "user": keep_name}},
    "clusters": {
        "name": keep_name,
        "cluster": {
            "server": keep_urls,
            "tls-server-name": keep_addresses,
            "proxy-url": keep_addresses,
            "insecure-skip-tls-verify": keep_switch,
            "certificate-authority": keep_path,
            "certificate-authority-data": keep_certificates,
        },
    },
    "users": {
        "name": keep_name,
        "user": {
            "client-certificate": keep_path,
            "client-certificate-data": keep_certificates,
            "client-key": keep_path,
        },
    },
}
_LOCAL_ENDPOINT = {"localAPIEndpoint": {"advertiseAddress": keep_addresses, "bindPort": keep_number}}
_KUBEADM = {
    **_LOCAL_ENDPOINT,
    "controlPlane": _LOCAL_ENDPOINT,
    "controlPlaneEndpoint": keep_addresses,
    "kubernetesVersion": keep_name,
    "certificatesDir": keep_path,
    "certificateValidityPeriod": keep_duration,
    "networking": {"dnsDomain": keep_addresses, "serviceSubnet": keep_addresses},
    "apiServer": {"certSANs": keep_addresses, "extraArgs": Settings(FLAGS)},
    "discovery": {"bootstrapToken": {"apiServerEndpoint": keep_addresses}},
}
_TYPE = {"apiVersion": keep_name, "kind": keep_name}
_IDENTITY = {"name": keep_name, "namespace": keep_name}
_OWNERS = ("meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "argocd.argoproj.io/tracking-id")

FILE = {**_TYPE, **_KUBECONFIG, **_KUBEADM, "metadata": _IDENTITY, "spec": _POD_SPEC}
OBJECT = {
    **_TYPE,
    "metadata": {
        **_IDENTITY,
        "labels": WHOLE,
        "ownerReferences": WHOLE,
        "annotations": dict.fromkeys(_OWNERS, keep_name),
    },
    "spec": {**_POD_SPEC, "template": {"spec": _POD_SPEC}},
    "data": Settings(_CONFIGMAP_DATA),
}
# The ConfigMaps and workloads whose fields are listed above. Any other is read for apiwire_extra_locations.
KNOWN_OBJECTS = frozenset(
    {"kubeadm-config", "cluster-info", "kube-proxy", "cilium", "cilium-operator", "cilium-config", "canal"}
    | {"calico-node", "calico-typha", "calico-kube-controllers", "tigera-operator", "kubernetes-services-endpoint"}
    | {"kube-flannel", "kube-flannel-ds", "kube-router", "kube-router-cfg", "kube-vip", "kube-vip-ds"}
    | {"konnectivity-agent"}
)
