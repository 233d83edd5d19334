---
DOCUMENTATION:
  name: lb_port
  short_description: The load balancer's port in a plan
  version_added: 1.0.0
  author: The apiwire.k8s contributors
  description:
    - Gives the port on which the shared load balancer must listen.
    - Fails if the plan has an error, so that no file is written from it.
  options:
    _input:
      description: A plan from P(apiwire.k8s.endpoint_plan#filter).
      type: dict
      required: true

EXAMPLES: |
  - name: Show the port
    ansible.builtin.debug:
      msg: "{{ plan | apiwire.k8s.lb_port }}"

RETURN:
  _value:
    description: The port, or V(null) without a shared load balancer.
    type: int
