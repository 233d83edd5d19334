---
- name: Check the operator's kubeconfig, and repair or export it
  block:
    # A failure is left to the job, which then writes its report.
    - name: Read admin.conf
      ansible.builtin.slurp:
        src: "{{ apiwire_kubernetes_dir | default(apiwire_root | default('') ~ '/etc/kubernetes', true) }}/admin.conf"
      when: inventory_hostname == apiwire_access_from | default('')
      register: _access_admin_conf
      no_log: true
      failed_when: false
      ignore_unreachable: true

    - name: Run the job
      ansible.builtin.import_role:
        name: apiwire.k8s.internal_engine
        rolespec_validate: false
      vars:
        internal_engine_job: access
  always:
    - name: Forget admin.conf
      ansible.builtin.set_fact:
        _access_admin_conf: {}
      when: inventory_hostname == apiwire_access_from | default('')
