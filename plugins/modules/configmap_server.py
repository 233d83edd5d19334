"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: configmap_server
short_description: Point kube-proxy, cluster-info or kubeadm-config at another address
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Changes the API server's address in one ConfigMap, and nothing else in it.
  - Unless forced, refuses an address that does not verify against the cluster's CA from where the task reaches the API.
    It also refuses loopback, which works on a control-plane node and may be dead on every worker.
  - Every node uses these values, and this module checks from one place. Run M(apiwire.k8s.endpoint_probe) on all nodes
    first, or use the role C(apiwire.k8s.repair), which does.
  - Restarts nothing. Each kube-proxy pod keeps the old address until it is replaced. On a control-plane node, a change
    to cluster-info waits up to three minutes for the controller manager to sign it.
  - Use C(run_once).
options:
  name:
    description: The ConfigMap.
    type: str
    required: true
    choices:
      kube-proxy: The server in its C(kubeconfig.conf).
      cluster-info: The server in its C(kubeconfig), which joining nodes take.
      kubeadm-config: C(controlPlaneEndpoint), which the next join or upgrade writes everywhere.
  server:
    description: The address, as a URL or C(host:port). The port defaults to 443, and is always written.
    type: str
    required: true
notes:
  - With O(kubeconfig) or O(context) the journal is on the controller, in C(~/.local/state/apiwire).
seealso:
  - module: apiwire.k8s.cluster_wiring_info
  - module: apiwire.k8s.kubeconfig_server
extends_documentation_fragment:
  - apiwire.k8s._common
  - apiwire.k8s._common.operator
  - apiwire.k8s._common.writes
"""

EXAMPLES = r"""
- name: Check the load balancer from every node
  apiwire.k8s.endpoint_probe:
    server: lb.example.test:8443
  become: true
  any_errors_fatal: true

- name: Point kube-proxy at it
  apiwire.k8s.configmap_server:
    name: kube-proxy
    server: lb.example.test:8443
  delegate_to: "{{ groups.kube_control_plane | first }}"
  become: true
  run_once: true
  notify: Restart kube-proxy
"""

RETURN = r"""
previous:
  description: The address as it was written before the task. V(null) if kubeadm-config had none.
  type: str
  returned: success
  sample: https://127.0.0.1:6443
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
run_id:
  description: The run to give to C(apiwire.k8s.rollback) as C(apiwire_run_id).
  type: str
  returned: changed, except in check mode
  sample: 20260301T101500Z-4f2a9c
"""
