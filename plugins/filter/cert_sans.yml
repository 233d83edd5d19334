---
DOCUMENTATION:
  name: cert_sans
  short_description: The names that an API server's certificate needs in a plan
  version_added: 1.0.0
  author: The apiwire.k8s contributors
  description:
    - Without a host, gives kubeadm's C(apiServer.certSANs), which all control-plane nodes share. kubeadm adds each
      node's own name and address, and those of the C(kubernetes) Service.
    - With a host, gives every subject alternative name in that node's certificate.
    - Fails if the plan has an error, so that no file is written from it.
  positional: host
  options:
    _input:
      description: A plan from P(apiwire.k8s.endpoint_plan#filter).
      type: dict
      required: true
    host:
      description: The node's inventory name.
      type: str

EXAMPLES: |
  - name: Show the cluster's certSANs
    ansible.builtin.debug:
      msg: "{{ plan | apiwire.k8s.cert_sans }}"

  - name: Show the names in this node's certificate
    ansible.builtin.debug:
      msg: "{{ plan | apiwire.k8s.cert_sans(inventory_hostname) }}"

RETURN:
  _value:
    description: DNS names and IP addresses. Empty for a worker.
    type: list
    elements: str
