---
- name: Undo a repair or a move
  ansible.builtin.import_role:
    name: apiwire.k8s.internal_engine
    rolespec_validate: false
  vars:
    internal_engine_job: rollback
