---
# Written by `python tools/generate_docs.py` from plugins/plugin_utils/_base/variables.yml.
- name: Do the job
  ansible.builtin.import_tasks: main.yml
