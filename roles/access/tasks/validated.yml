---
# Written by `PYTHONPATH=tests python -m role_docs` from tests/role_docs.
- name: Do the job
  ansible.builtin.import_tasks: main.yml
