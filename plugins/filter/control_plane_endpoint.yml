---
DOCUMENTATION:
  name: control_plane_endpoint
  short_description: The controlPlaneEndpoint of a plan
  version_added: 1.0.0
  author: The apiwire.k8s contributors
  description:
    - Gives the value for kubeadm's C(controlPlaneEndpoint).
    - Fails if the plan has an error, so that no file is written from it.
  options:
    _input:
      description: A plan from P(apiwire.k8s.endpoint_plan#filter).
      type: dict
      required: true

EXAMPLES: |
  - name: Show the endpoint
    ansible.builtin.debug:
      msg: "{{ plan | apiwire.k8s.control_plane_endpoint }}"

RETURN:
  _value:
    description: C(host:port), with brackets around an IPv6 address.
    type: str
