---
# Shared by the scenarios. docs/molecule.md says how to run them.
prerun: false
ansible:
  cfg:
    connection:
      pipelining: true
  playbooks:
    create: ../lab/create.yml
    destroy: ../lab/destroy.yml
