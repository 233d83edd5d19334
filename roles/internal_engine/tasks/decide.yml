---
- name: Decide what comes next # noqa: run-once[task]
  apiwire.k8s.internal_decide:
    directory: "{{ _internal_engine_start.directory }}"
  run_once: true
  register: _internal_engine_run

- name: Take another turn
  ansible.builtin.include_tasks: turn.yml
  when: not _internal_engine_run.ended
