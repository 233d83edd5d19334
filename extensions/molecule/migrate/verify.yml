---
- name: Check that the cluster is back
  hosts: w1
  gather_facts: false
  tasks:
    - name: Ask kubectl
      ansible.builtin.import_tasks: ../lab/tasks/read.yml
      vars:
        expected: "{{ apiwire_endpoint }}"
