---
# ansible-playbook -i inventory.yml configure.yml
- name: Write kubeadm's configuration
  hosts: kube_control_plane
  gather_facts: false
  become: true
  vars:
    kubernetes_version: "1.34.3"
    kubeadm_config_path: /etc/kubernetes/kubeadm-config.yaml
  tasks:
    - name: Compute the plan # noqa: run-once[task]
      ansible.builtin.set_fact:
        plan: "{{ hostvars | apiwire.k8s.endpoint_plan(groups, 'kubeadm', kubernetes_version) }}"
      run_once: true

    - name: Write the file
      ansible.builtin.template:
        src: kubeadm-config.yaml.j2
        dest: "{{ kubeadm_config_path }}"
        mode: "0600"
