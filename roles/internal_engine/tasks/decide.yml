---
- name: Decide what comes next # noqa: run-once[task]
  apiwire.k8s.internal_decide:
    directory: "{{ _internal_engine_start.directory }}"
  run_once: true
  register: _internal_engine_run

# A host includes only the rounds in which it has work, and then this file again. Ansible runs includes in the order in
# which they reach it, so the first host, which includes all, must finish before the others begin.
- name: Take another turn
  throttle: "{{ 0 if _internal_engine_run.ended or (_internal_engine_start.directory ~ '/second') is exists else 1 }}"
  block:
    - name: Give each node its rounds
      ansible.builtin.include_tasks: "{{ internal_engine_round.file }}"
      vars:
        internal_engine_round: "{{ lookup('ansible.builtin.vars', ansible_loop_var) }}"
      loop: "{{ query('apiwire.k8s.internal_rounds', _internal_engine_start.directory) }}"
      loop_control:
        # Each turn is nested in the last, and Ansible warns of a loop variable that is in use.
        loop_var: "internal_engine_{{ _internal_engine_run.turn }}"
        label: "{{ internal_engine_round.key }}"
