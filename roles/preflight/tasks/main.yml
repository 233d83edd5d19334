---
# Installers take a node's address and names from these facts. A node that gives none becomes a finding later.
- name: Gather the facts that the plan needs
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", network, platform]
  ignore_unreachable: true
  failed_when: false
  when:
    - inventory_hostname in groups.all
    - ansible_facts.default_ipv4 is not defined
    - group_names | intersect(['kube_node', 'kube-node']) | length == 0
      or group_names | intersect(['kube_control_plane', 'kube-master']) | length > 0

- name: Try a topology before a cluster is built on it or moved to it
  ansible.builtin.import_role:
    name: apiwire.k8s.internal_engine
    rolespec_validate: false
  vars:
    internal_engine_job: preflight
