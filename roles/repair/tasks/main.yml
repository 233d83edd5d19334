---
- name: Repair the paths to and from the API server
  ansible.builtin.import_role:
    name: apiwire.k8s.internal_engine
    rolespec_validate: false
  vars:
    internal_engine_job: repair
