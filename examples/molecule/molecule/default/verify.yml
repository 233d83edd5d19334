---
- name: Check the cluster
  hosts: kube_control_plane[0]
  gather_facts: false
  become: true
  tasks:
    - name: Read the shared copies of the endpoint
      apiwire.k8s.cluster_wiring_info:
      register: cluster

    - name: Check that kube-proxy goes through the load balancer again
      ansible.builtin.assert:
        that: cluster.kube_proxy_server == 'https://' ~ cluster.control_plane_endpoint
