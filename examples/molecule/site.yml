---
# Stands for the repository's own playbook.
- name: Keep the cluster's wiring right
  hosts: kube_control_plane:kube_node
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.repair
