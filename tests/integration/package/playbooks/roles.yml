---
# Run with --tags wiring, on a cluster whose kube-proxy is wrong. Each step leaves its report in `reports`.
- name: Use the roles as a kubespray-style playbook does
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  roles:
    - kubespray_defaults
  tasks:
    - name: Find the fault
      tags: [wiring]
      block:
        - name: Import a role
          ansible.builtin.import_role:
            name: apiwire.k8s.verify
          vars:
            apiwire_report_dir: "{{ reports }}/found"
      rescue:
        - name: See that every host has the result
          ansible.builtin.assert:
            that: not apiwire_result.passed

    - name: Leave out a role whose tag was not asked for
      ansible.builtin.import_role:
        name: apiwire.k8s.migrate
      vars:
        apiwire_report_dir: "{{ reports }}/left-out"
      tags: [move]

    - name: Include a role
      ansible.builtin.include_role:
        name: apiwire.k8s.repair
        apply:
          tags: [wiring]
      vars:
        apiwire_report_dir: "{{ reports }}/repaired"
      tags: [wiring]

    - name: Use the first role again, through its other entry point
      ansible.builtin.import_role:
        name: apiwire.k8s.verify
        tasks_from: validated
      vars:
        apiwire_report_dir: "{{ reports }}/passed"
        apiwire_extra_sans: kubernetes,kubernetes.default
        apiwire_timeout: "20"
      tags: [wiring]

    - name: See that the result is the last role's
      ansible.builtin.assert:
        that: apiwire_result.passed
      tags: [wiring]
