---
# ansible-playbook -i inventory.yml load-balancer.yml
# The control-plane nodes need haproxy, keepalived and curl. This replaces the first two's configurations;
# reload both afterwards.
- name: Configure a virtual address and a load balancer on the control-plane nodes
  hosts: kube_control_plane
  gather_facts: false
  become: true
  vars:
    haproxy_config_path: /etc/haproxy/haproxy.cfg
    keepalived_config_path: /etc/keepalived/keepalived.conf
  tasks:
    - name: Compute the plan # noqa: run-once[task]
      ansible.builtin.set_fact:
        plan: "{{ hostvars | apiwire.k8s.endpoint_plan(groups, 'kubeadm') }}"
      run_once: true

    - name: Check that haproxy has a port of its own
      ansible.builtin.assert:
        that: plan | apiwire.k8s.lb_port not in [none] + plan.api_servers | map(attribute='port') | list
        fail_msg: haproxy shares the nodes with the API servers. Give apiwire_endpoint another port than theirs.
        quiet: true

    - name: Write the configurations
      ansible.builtin.template:
        src: "{{ item.template }}"
        dest: "{{ item.path }}"
        mode: "0644"
        backup: true
        validate: "{{ item.check }}"
      loop:
        - template: haproxy.cfg.j2
          path: "{{ haproxy_config_path }}"
          check: /usr/sbin/haproxy -c -f %s
        - template: keepalived.conf.j2
          path: "{{ keepalived_config_path }}"
          check: /usr/sbin/keepalived --config-test --use-file %s
      loop_control:
        label: "{{ item.path }}"
