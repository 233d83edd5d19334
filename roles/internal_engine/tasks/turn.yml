---
- name: Visit the nodes
  ansible.builtin.import_tasks: round.yml
  vars:
    internal_engine_round: "{{ _internal_engine_run.rounds[0] }}"

- name: Visit the nodes, round by round
  ansible.builtin.include_tasks: round.yml
  loop: "{{ _internal_engine_run.rounds[1:] }}"
  loop_control:
    loop_var: internal_engine_round
    label: "{{ internal_engine_round.title }}"

- name: Decide what comes next # noqa: run-once[task]
  apiwire.k8s.internal_decide:
    directory: "{{ _internal_engine_run.directory }}"
  run_once: true
  register: _internal_engine_run

- name: Take the next turn
  ansible.builtin.include_tasks: turn.yml
  when: _internal_engine_run.rounds | length > 0
