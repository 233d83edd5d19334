---
DOCUMENTATION:
  name: client_server
  short_description: The server that a node's client connects to in a plan
  version_added: 1.0.0
  author: The apiwire.k8s contributors
  description:
    - Gives the C(server) for one kubeconfig on one node.
    - Fails if the plan has an error, so that no file is written from it.
  positional: host, client
  options:
    _input:
      description: A plan from P(apiwire.k8s.endpoint_plan#filter).
      type: dict
      required: true
    host:
      description: The node's inventory name.
      type: str
      required: true
    client:
      description: Whose kubeconfig. A worker has only a kubelet.
      type: str
      default: kubelet
      choices: [kubelet, admin, controller_manager, scheduler]

EXAMPLES: |
  - name: Show the scheduler's server
    ansible.builtin.debug:
      msg: "{{ plan | apiwire.k8s.client_server(inventory_hostname, 'scheduler') }}"

RETURN:
  _value:
    description: The URL.
    type: str
