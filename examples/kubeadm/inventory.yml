---
all:
  vars:
    apiwire_endpoint: lb.example.test:8443
    apiwire_external_endpoints: [k8s.example.test:443]
  children:
    kube_control_plane:
      hosts:
        cp1: {ansible_host: 192.0.2.11}
        cp2: {ansible_host: 192.0.2.12}
        cp3: {ansible_host: 192.0.2.13}
      vars:
        apiwire_node_address: "{{ ansible_host }}"
        apiwire_node_name: "{{ inventory_hostname }}"
        # For load-balancer.yml. lb.example.test resolves to this address.
        vip_address: 192.0.2.100
        vip_interface: eth0
    kube_node:
      hosts:
        w1: {ansible_host: 192.0.2.21}
