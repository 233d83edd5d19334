---
# group_by would fork for each host.
- name: Load the variables of kubespray's k8s_cluster group
  ansible.builtin.add_host:
    name: "{{ internal_engine_host }}"
    groups: k8s_cluster
  loop: "{{ _internal_engine_ungrouped.hosts }}"
  loop_control:
    loop_var: internal_engine_host
  changed_when: false
