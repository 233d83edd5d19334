"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: endpoint_probe
short_description: Check that an address leads from a host to the cluster's API server
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Connects from the task's host, and checks the certificate's CA, SANs and dates as a Kubernetes client would.
  - It makes 12 connections to each of the name's addresses, since one connection meets one backend of a load balancer.
    The worst of them decides.
  - It fails unless the status is V(ok). Use C(until) to wait, or C(failed_when) to only read the result.
  - It presents no credential, and ignores proxy variables.
options:
  server:
    description: The address, as a URL or C(host:port). The port defaults to 443.
    type: str
    required: true
  ca_path:
    description:
      - The absolute path, on the host, of the cluster's CA certificate.
      - Defaults to the CA that the node's kubeconfigs trust, which needs C(become).
    type: str
  tls_server_name:
    description: The name to ask for and to check, if it is not the host in O(server).
    type: str
extends_documentation_fragment:
  - apiwire.k8s._common
  - apiwire.k8s._common.reads
"""

EXAMPLES = r"""
- name: Wait until the new load balancer works from this node
  apiwire.k8s.endpoint_probe:
    server: lb.example.test:8443
  become: true
  register: probe
  until: probe is succeeded
  retries: 12

- name: See whether the certificate has the public name
  apiwire.k8s.endpoint_probe:
    server: 192.0.2.11:6443
    tls_server_name: api.example.test
    ca_path: /etc/kubernetes/pki/ca.crt
  register: probe
  failed_when: probe.status not in ['ok', 'wrong-name']
"""

RETURN = r"""
status:
  description:
    - How far the worst connection got. In order, V(unresolved), V(no-route), V(refused), V(timeout), V(no-tls),
      V(other-ca), V(expired), V(wrong-name), V(unhealthy) or V(ok).
    - For any but V(ok), C(msg) gives the cause.
  type: str
  returned: when a connection was tried
addresses:
  description: The IP addresses that the name has on this host.
  type: list
  elements: str
  returned: when a connection was tried
certificates:
  description: Each distinct certificate that was served.
  type: list
  elements: dict
  returned: when a connection was tried
  contains:
    subject:
      description: Its common name.
      type: str
    issuer:
      description: Its issuer's common name.
      type: str
    sans:
      description: The names and IP addresses that it is valid for.
      type: list
      elements: str
    not_before:
      description: The start of its validity, in UTC.
      type: str
    not_after:
      description: The end of its validity, in UTC.
      type: str
      sample: "2027-03-01T10:15:00Z"
    fingerprint:
      description: Its SHA-256 hash, in hexadecimal.
      type: str
"""
