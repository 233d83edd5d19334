---
- name: Break the cluster
  hosts: kube_control_plane[0]
  gather_facts: false
  become: true
  tasks:
    - name: Find this node's API server
      apiwire.k8s.node_wiring_info:
      register: node

    - name: Point kube-proxy at it, past the load balancer
      apiwire.k8s.configmap_server:
        name: kube-proxy
        server: "{{ node.api_server.address }}"
      register: broken
      failed_when: broken is failed or broken is not changed
