---
# A host includes only the rounds in which it has work. Ansible runs includes in the order in which they reach it, so
# the first host, which includes all, must finish before the others begin.
- name: Visit the nodes
  throttle: 1
  block:
    - name: Give each node its rounds
      ansible.builtin.include_tasks: round.yml
      loop: "{{ query('apiwire.k8s.internal_rounds', _internal_engine_start.directory) }}"
      loop_control:
        loop_var: internal_engine_round
        label: "{{ internal_engine_round.key }}"

- name: Go on from there
  ansible.builtin.import_tasks: decide.yml
