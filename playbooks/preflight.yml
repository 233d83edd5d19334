---
- name: Try a topology before a cluster is built on it or moved to it
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.preflight
