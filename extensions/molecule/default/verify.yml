---
- name: Check the cluster
  hosts: k8s_cluster
  gather_facts: false
  vars:
    apiwire_report_dir: "{{ molecule_ephemeral_directory }}/report"
  roles:
    - role: apiwire.k8s.verify
    - role: apiwire.k8s.access
      vars:
        apiwire_kubeconfig: "{{ lab_kubeconfig }}"
  tasks:
    - name: Ask kubectl
      ansible.builtin.import_tasks: ../lab/tasks/read.yml
      vars:
        expected: "{{ apiwire_endpoint }}"
      when: inventory_hostname == 'w1'
