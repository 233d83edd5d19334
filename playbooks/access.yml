---
- name: Check the operator's kubeconfig, and repair or export it
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  vars:
    _internal_engine_own_play: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: apiwire.k8s.access
        rolespec_validate: false
