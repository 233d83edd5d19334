---
DOCUMENTATION:
  name: kube_proxy_server
  short_description: The server that kube-proxy connects to in a plan
  version_added: 1.0.0
  author: The apiwire.k8s contributors
  description:
    - Gives the one URL that works for kube-proxy on every node.
    - Fails if the plan has an error, so that no file is written from it.
  options:
    _input:
      description: A plan from P(apiwire.k8s.endpoint_plan#filter).
      type: dict
      required: true

EXAMPLES: |
  - name: Show the server
    ansible.builtin.debug:
      msg: "{{ plan | apiwire.k8s.kube_proxy_server }}"

RETURN:
  _value:
    description: The URL, or V(null) if kube-proxy is not deployed.
    type: str
