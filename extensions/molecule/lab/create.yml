---
- name: Start the light lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start etcd, the API server and the load balancer
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab.light, up, "{{ molecule_ephemeral_directory }}/inventory/lab.json"]
        chdir: "{{ playbook_dir }}/../../../tests"
      changed_when: true
