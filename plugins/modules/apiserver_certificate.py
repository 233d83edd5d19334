"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: apiserver_certificate
short_description: Add SANs to an API server's certificate, or renew it, with no restart
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Signs the certificate of the host's API server again, with the same key. Every SAN, extension and usage stays, and
    it never outlives its CA. RSA and ECDSA both work, and no private key leaves the host.
  - Checks the result before it is installed. If the API server is running, waits until it serves the new certificate,
    and otherwise puts the old one back, unless that has expired.
  - Where the host does not have the CA's key, writes C(apiserver.csr) beside the certificate and fails, saying what to
    do. Save the CA's answer as C(apiserver-signed.pem) there, and the next run checks and installs it.
  - Never drops a SAN, since one host cannot tell who still uses it. The role C(apiwire.k8s.repair) can, with
    C(apiwire_retire_sans).
options:
  sans:
    description: DNS names, wildcards and IP addresses for which the certificate must be valid.
    type: list
    elements: str
    default: []
  renew:
    description: Give the certificate another year if it has expired, or will within 30 days.
    type: bool
    default: false
  record:
    description:
      - Also put O(sans) into C(certSANs), in the kubeadm-config ConfigMap and in kubeadm's files on the host, so that
        a control-plane node that joins later gets them.
      - Turn it off for a SAN that is this host's alone, or while the API is down.
    type: bool
    default: true
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: Nothing is signed.
  diff_mode:
    description: Shows what changes.
    support: full
    details: The difference is the list of SANs, and never PEM.
notes:
  - The host needs the C(openssl) program.
  - Each change is a run of its own in the host's journal, which the role C(apiwire.k8s.rollback) can undo. The module
    refuses to write while another run holds the lock.
seealso:
  - module: apiwire.k8s.endpoint_probe
  - module: apiwire.k8s.node_wiring_info
extends_documentation_fragment:
  - apiwire.k8s._common
"""

EXAMPLES = r"""
- name: Let external clients verify the API server
  apiwire.k8s.apiserver_certificate:
    sans:
      - api.example.test
      - 192.0.2.10
  become: true

- name: Renew the certificate in its last month
  apiwire.k8s.apiserver_certificate:
    renew: true
  become: true
"""

RETURN = r"""
path:
  description: The certificate's file on the host.
  type: str
  returned: success
  sample: /etc/kubernetes/pki/apiserver.crt
added:
  description: The SANs that the certificate lacked.
  type: list
  elements: str
  returned: success
  sample: [api.example.test]
renewed:
  description: Whether it was given new dates.
  type: bool
  returned: success
certificate:
  description: The certificate that is in the file after the task. In check mode that is the old one.
  type: dict
  returned: success
  sample:
    subject: kube-apiserver
    issuer: kubernetes
    sans: [cp1, kubernetes, api.example.test]
    not_before: "2026-03-01T10:10:00Z"
    not_after: "2027-03-01T10:15:00Z"
    fingerprint: 6f1c0d9a
run_id:
  description: The run to give to C(apiwire.k8s.rollback) as C(apiwire_run_id).
  type: str
  returned: changed, except in check mode
  sample: 20260301T101500Z-4f2a9c
"""
