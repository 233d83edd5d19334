---
- name: Mend the cluster
  hosts: k8s_cluster
  gather_facts: false
  vars:
    apiwire_report_dir: "{{ molecule_ephemeral_directory }}/report"
  roles:
    - apiwire.k8s.repair
