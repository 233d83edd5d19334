---
- name: Repair the paths to and from the API server
  hosts: "{{ query('apiwire.k8s.internal_hosts') }}"
  gather_facts: false
  become: true
  vars:
    _internal_engine_own_play: true
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: apiwire.k8s.repair
        rolespec_validate: false
