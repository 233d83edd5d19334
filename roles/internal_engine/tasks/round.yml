---
- name: "{{ internal_engine_round.name }}"
  apiwire.k8s.internal_visit:
    directory: "{{ _internal_engine_start.directory }}"
    key: "{{ internal_engine_round.key }}"
  throttle: 0
