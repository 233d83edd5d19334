---
DOCUMENTATION:
  name: api_servers
  short_description: The API servers' addresses in a plan
  version_added: 1.1.0
  author: The apiwire.k8s contributors
  description:
    - Gives the backends of a load balancer, one for each control-plane node, in the inventory's order.
    - Fails if the plan has an error or lacks an address, so that no file is written from it.
  options:
    _input:
      description: A plan from P(apiwire.k8s.endpoint_plan#filter).
      type: dict
      required: true

EXAMPLES: |
  - name: Show each API server's URL
    ansible.builtin.debug:
      msg: "{{ item.host }} is at {{ item.address | apiwire.k8s.server_url(item.port) }}"
    loop: "{{ plan | apiwire.k8s.api_servers }}"

RETURN:
  _value:
    description: The API servers.
    type: list
    elements: dict
    contains:
      host:
        description: The node's inventory name.
        type: str
      address:
        description: Where other nodes reach it. An IPv6 address has no brackets.
        type: str
      port:
        description: The API server's own port.
        type: int
