---
DOCUMENTATION:
  name: server_url
  short_description: An API server's URL from a host and a port
  version_added: 1.0.0
  author: The apiwire.k8s contributors
  description:
    - Builds an https URL in canonical form, with brackets around an IPv6 address.
  positional: port
  options:
    _input:
      description: A DNS name or IP address, with or without a port, or an https URL.
      type: str
      required: true
    port:
      description: The port. Required unless the input has one or is a URL.
      type: int

EXAMPLES: |
  - name: Show https://[2001:db8::10]:6443
    ansible.builtin.debug:
      msg: "{{ '2001:db8::10' | apiwire.k8s.server_url(6443) }}"

RETURN:
  _value:
    description: The URL, always with its port.
    type: str
