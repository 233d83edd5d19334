"""Each installer is recognised by what it leaves on a node."""

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._layout import INSTALLER_FILES
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.installer import NodeFacts
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.registry import INSTALLERS, detect

PLAIN = {
    "files": ["/etc/kubernetes/kubelet.conf", "/etc/kubernetes/manifests/haproxy.yml"],
    "serving_certificate": "/etc/kubernetes/pki/apiserver.crt",
    "api_server_flags": {"secure-port": "6443"},
    "kubelet_kubeconfig": "/etc/kubernetes/kubelet.conf",
    "kubelet_server_host": "lb.example.test",
}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, None),
        ({"serving_certificate": "/etc/kubernetes/ssl/apiserver.crt"}, "kubespray"),
        ({"files": ["/etc/kubernetes/kubeadm-client.conf"]}, "kubespray"),
        ({"serving_certificate": "/srv/kubernetes/kube-apiserver/server.crt"}, "kops"),
        ({"kubelet_kubeconfig": "/var/lib/kubelet/kubeconfig", "kubelet_server_host": "api.internal.c.test"}, "kops"),
        ({"kubelet_kubeconfig": "/var/lib/kubelet/kubeconfig"}, None),
        ({"kubelet_server_host": "api.internal.c.test"}, None),
        ({"files": ["/etc/kubernetes/manifests/pharos-proxy.yaml"]}, "pharos"),
        ({"api_server_flags": {"etcd-cafile": "/etc/pharos/pki/ca.pem"}}, "pharos"),
    ],
)
def test_one_node_is_enough_to_tell(facts, expected):
    installer = detect([NodeFacts(**PLAIN), NodeFacts(**PLAIN | facts)])
    assert (installer and installer.name) == expected


def test_the_nodes_table_names_only_known_installers():
    assert set(INSTALLER_FILES) <= {installer.name for installer in INSTALLERS}
