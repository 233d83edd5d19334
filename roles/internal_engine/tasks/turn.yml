---
- name: Visit the nodes, round by round
  ansible.builtin.include_tasks: round.yml
  loop: "{{ _internal_engine_run.rounds }}"
  loop_control:
    loop_var: internal_engine_round
    label: "{{ internal_engine_round.title }}"

- name: Go on from there
  ansible.builtin.import_tasks: decide.yml
