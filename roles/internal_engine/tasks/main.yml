---
# kubespray makes this group at run time, and until then its variables are not loaded.
- name: Find the nodes that are not yet in k8s_cluster # noqa: run-once[task]
  apiwire.k8s.internal_decide:
    ungrouped: true
  run_once: true
  register: _internal_engine_ungrouped

# An include, since the free strategy stops at the sight of add_host, before the role can say why it refuses.
- name: Put them into it # noqa: run-once[task]
  ansible.builtin.include_tasks: groups.yml
  run_once: true
  when: _internal_engine_ungrouped.hosts | length > 0

# Its result has a name of its own: under the free strategy a slow host's would replace a quick host's refusal.
- name: Read the variables # noqa: run-once[task]
  apiwire.k8s.internal_decide:
    job: "{{ internal_engine_job }}"
  run_once: true
  register: _internal_engine_start

- name: Make the first round, which is all that a healthy cluster needs
  ansible.builtin.import_tasks: round.yml
  vars:
    internal_engine_round: "{{ _internal_engine_start.round }}"

- name: Go on from there
  ansible.builtin.import_tasks: decide.yml

- name: Publish apiwire_summary # noqa: run-once[task]
  ansible.builtin.set_stats:
    data:
      apiwire_summary: "{{ _internal_engine_run.stats }}"
    aggregate: false
  run_once: true

# The report comes last, so that nothing that Ansible prints for a failure pushes it off the screen.
- name: End the run
  block:
    # After a failure under run_once, `rescue` puts only the first host back into the play, so each host fails by
    # itself. The collection's playbooks have no `rescue`.
    - name: Give the verdict # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ _internal_engine_run.summary }}"
      run_once: "{{ _internal_engine_own_play | default(false) }}"
      when: not _internal_engine_run.passed
  always:
    - name: Show the report # noqa: run-once[task]
      apiwire.k8s.internal_decide:
        directory: "{{ _internal_engine_start.directory }}"
        show: true
      run_once: true
      register: _internal_engine_end

    - name: Set apiwire_result # noqa: run-once[task] var-naming[no-role-prefix]
      ansible.builtin.set_fact:
        apiwire_result: "{{ _internal_engine_end.report }}"
      run_once: true
