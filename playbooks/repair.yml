---
- name: Mend the paths to and from the API server
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.repair
