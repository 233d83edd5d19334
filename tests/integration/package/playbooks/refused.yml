---
- name: Repair under the free strategy
  hosts: all
  gather_facts: false
  strategy: free
  vars:
    apiwire_report_dir: "{{ reports }}/free"
  tasks:
    - name: Go on after the refusal
      block:
        - name: Repair
          ansible.builtin.include_role:
            name: apiwire.k8s.repair
      rescue:
        - name: See that the host was told why
          ansible.builtin.assert:
            that: "'strategy' in ansible_failed_result.msg"

- name: Repair in batches
  hosts: all
  gather_facts: false
  serial: 3
  vars:
    apiwire_report_dir: "{{ reports }}/serial"
  roles:
    - apiwire.k8s.repair
