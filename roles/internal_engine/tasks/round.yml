---
- name: "{{ internal_engine_round.title }}"
  apiwire.k8s.internal_visit:
    directory: "{{ _internal_engine_start.directory }}"
    key: "{{ internal_engine_round.key }}"
    driver: "{{ _internal_engine_start.driver }}"
