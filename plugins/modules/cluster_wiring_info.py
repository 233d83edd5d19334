"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_wiring_info
short_description: Read the API server's address from the cluster's ConfigMaps
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Reads the copies of the endpoint that all nodes share, in the kubeadm-config, kube-proxy and cluster-info
    ConfigMaps, and the list of nodes.
  - A ConfigMap that does not exist gives V(null). One that cannot be read or understood fails the task.
  - The result is the same on every host, so use C(run_once).
seealso:
  - module: apiwire.k8s.configmap_server
  - module: apiwire.k8s.node_wiring_info
extends_documentation_fragment:
  - apiwire.k8s._common
  - apiwire.k8s._common.operator
  - apiwire.k8s._common.reads
"""

EXAMPLES = r"""
- name: Read the cluster through a control-plane node
  apiwire.k8s.cluster_wiring_info:
  delegate_to: "{{ groups.kube_control_plane | first }}"
  become: true
  run_once: true
  register: cluster

- name: Read the cluster with the operator's kubeconfig
  apiwire.k8s.cluster_wiring_info:
    kubeconfig: ~/.kube/config
    context: staging
  run_once: true
  register: cluster
"""

RETURN = r"""
control_plane_endpoint:
  description: C(controlPlaneEndpoint) in kubeadm-config, as written. It may lack a port.
  type: str
  returned: success
  sample: lb.example.test:8443
cert_sans:
  description: C(apiServer.certSANs) in kubeadm-config.
  type: list
  elements: str
  returned: success
kube_proxy_server:
  description: The server that kube-proxy connects to after its next start.
  type: str
  returned: success
  sample: https://lb.example.test:8443
cluster_info_server:
  description: The server that cluster-info gives to joining nodes.
  type: str
  returned: success
  sample: https://lb.example.test:8443
nodes:
  description: By name, each Node's C(role) (V(control_plane) or V(worker)) and C(addresses).
  type: dict
  returned: success
  sample:
    cp1:
      role: control_plane
      addresses: [192.0.2.11, cp1]
api:
  description: How the API was reached.
  type: dict
  returned: success
  contains:
    server:
      description: The server that answered.
      type: str
      sample: https://127.0.0.1:6443
    identity:
      description: The credential that was used.
      type: str
      sample: /etc/kubernetes/admin.conf
"""
