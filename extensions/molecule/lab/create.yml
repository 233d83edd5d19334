---
- name: Provide a lab
  hosts: localhost
  gather_facts: false
  vars:
    running: "{{ lookup('ansible.builtin.env', 'APIWIRE_LAB_INVENTORY') }}"
  tasks:
    - name: Use the lab that is running
      ansible.builtin.copy:
        src: "{{ running }}"
        dest: "{{ molecule_ephemeral_directory }}/inventory/lab.json"
        mode: "0600"
      when: running != ''

    - name: Start etcd, the API server and the load balancer
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab.light, up, "{{ molecule_ephemeral_directory }}/inventory/lab.json"]
        chdir: "{{ playbook_dir }}/../../../tests"
      changed_when: true
      when: running == ''
