---
- name: Undo a repair or a move
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.rollback
