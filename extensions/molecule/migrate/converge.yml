---
- name: Move the cluster
  hosts: k8s_cluster
  gather_facts: false
  vars:
    apiwire_report_dir: "{{ molecule_ephemeral_directory }}/report"
    apiwire_endpoint: "{{ lab_other_endpoint }}"
  roles:
    - role: apiwire.k8s.preflight
      tags: [molecule-idempotence-notest]
    - role: apiwire.k8s.migrate
  tasks:
    - name: Ask kubectl
      ansible.builtin.import_tasks: ../lab/tasks/read.yml
      vars:
        expected: "{{ lab_other_endpoint }}"
      when: inventory_hostname == 'w1'
      tags: [molecule-idempotence-notest]
