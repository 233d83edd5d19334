---
- name: Check the operator's kubeconfig, and mend or export it
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.access
