"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: node_wiring_info
short_description: Read which server each client on a node connects to
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Reads a node's kubeconfigs, its API server's certificate and its node-local proxy, and probes the servers that its
    Kubernetes components use.
  - It reports what is there, and does not judge whether that is what was meant. For that, use the role
    C(apiwire.k8s.verify).
  - No key or token leaves the node. The files are root's, so use C(become).
seealso:
  - module: apiwire.k8s.cluster_wiring_info
  - module: apiwire.k8s.kubeconfig_server
extends_documentation_fragment:
  - apiwire.k8s._common
  - apiwire.k8s._common.reads
"""

EXAMPLES = r"""
- name: Read the node
  apiwire.k8s.node_wiring_info:
  become: true
  register: node

- name: Show the kubelet's server
  ansible.builtin.debug:
    msg: "{{ node.kubeconfigs.kubelet.server }} is {{ node.kubeconfigs.kubelet.status }}"
"""

RETURN = r"""
role:
  description: V(control_plane) or V(worker), as the files show. V(null) on a host that is not a node.
  type: str
  returned: success
kubeconfigs:
  description:
    - By client, such as C(kubelet), C(admin), C(controller_manager) and C(scheduler).
    - Each has its C(path), its C(server) as written, a C(status), the C(cause) of a status other than V(ok), and its
      client C(certificate) or V(null).
    - The status is as in M(apiwire.k8s.endpoint_probe), or V(unauthorized) if the server refuses the client, or
      V(unchecked) if the server was not probed.
  type: dict
  returned: success
  sample:
    kubelet:
      path: /etc/kubernetes/kubelet.conf
      server: https://lb.example.test:6443
      status: refused
      cause: Nothing listens on lb.example.test:6443
      certificate: null
api_server:
  description: This node's API server. V(null) on a worker.
  type: dict
  returned: success
  contains:
    address:
      description: The address that it advertises, as C(host:port).
      type: str
    certificate_path:
      description: The file of its serving certificate.
      type: str
    certificate:
      description: The certificate in that file, in the form of RV(apiwire.k8s.endpoint_probe#module:certificates).
      type: dict
local_proxies:
  description: What nginx or haproxy forwards. Each has a C(path), and C(listen) and C(upstreams) addresses.
  type: list
  elements: dict
  returned: success
unreadable:
  description: By path, why a file could not be read or understood. Such a file is missing from the other values.
  type: dict
  returned: success
"""
