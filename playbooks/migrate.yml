---
- name: Move the cluster to a new endpoint
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.migrate
