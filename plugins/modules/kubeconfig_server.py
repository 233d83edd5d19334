"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: kubeconfig_server
short_description: Point a kubeconfig on a host at another address
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Changes one C(server) value. Comments, order, other keys, mode, owner, SELinux label and symlinks stay.
  - Refuses an address that does not verify from this host against the kubeconfig's own CA, unless forced.
  - Restarts nothing. A running process keeps the old address until it restarts, so notify a handler.
options:
  path:
    description: The kubeconfig's absolute path on the host.
    type: str
    required: true
  server:
    description: The address, as a URL or C(host:port). The port defaults to 443.
    type: str
    required: true
  context:
    description: The context whose cluster entry changes. Defaults to the current context.
    type: str
seealso:
  - module: apiwire.k8s.configmap_server
  - module: apiwire.k8s.node_wiring_info
extends_documentation_fragment:
  - apiwire.k8s._common
  - apiwire.k8s._common.writes
"""

EXAMPLES = r"""
- name: Point the kubelet at the load balancer
  apiwire.k8s.kubeconfig_server:
    path: /etc/kubernetes/kubelet.conf
    server: https://lb.example.test:8443
  become: true
  notify: Restart the kubelet
"""

RETURN = r"""
previous:
  description: The server as it was written before the task.
  type: str
  returned: success
  sample: https://192.0.2.11:6443
run_id:
  description: The run to give to C(apiwire.k8s.rollback) as C(apiwire_run_id).
  type: str
  returned: changed, except in check mode
  sample: 20260301T101500Z-4f2a9c
"""
